from api.journeys import run

import perdure


def test_the_demo_learns_refuses_rolls_back_and_reports_without_overwriting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "perdure-demo").mkdir()
    ran = run("demo")
    out = tmp_path / "perdure-demo-2"
    actions = [event.action for event in perdure.log(out / "model").events]
    assert ran.status == 0
    assert actions == ["accepted", "accepted", "refused", "accepted", "rolled back", "accepted"]
    assert float(ran.out.rpartition("scores ")[2].partition("%")[0]) > 95
    assert "seven" in (out / "report.html").read_text()
    again = run("demo", "--out", out)
    assert again.status == 2 and "already exists" in again.err
