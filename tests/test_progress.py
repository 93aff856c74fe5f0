from perdure import progress


def test_a_log_gets_lines_for_slow_work_and_none_for_quick(caplog, monkeypatch):
    for seconds in (1000, 0):
        monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", seconds)
        with progress.bar("Reading", 2000) as advance:
            advance(1500)
    assert caplog.messages == ["Reading: 1,500 of 2,000"]
