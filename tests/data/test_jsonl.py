import pytest

from perdure.data.read import read_labelled
from perdure.errors import PerdureError


def read(folder, *lines):
    (folder / "a.jsonl").write_text("\n".join(lines), "utf-8")
    return list(read_labelled(folder / "a.jsonl", split="train").records())


def test_bare_values_stay_as_written(tmp_path):
    labels = ["1", "1.0", "1e3", "true"]
    records = read(tmp_path, *(f'{{"label": {label}, "text": "a\u2028b"}}' for label in labels))
    assert [(record.content, record.label) for record in records] == [("a\u2028b", label) for label in labels]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('{"text": "a"}', "it has no label"),
        ('{"text": "a", "label": NaN}', "it has no label"),
        ('{"text": "a", "label": ["x", "y"]}', "a list or an object"),
        (r'{"text": "cut \ud83d", "label": "x"}', "not valid Unicode"),
    ],
)
def test_a_bad_line_is_kept_with_its_cause_and_place(tmp_path, line, problem):
    _, bad = read(tmp_path, '{"text": "a", "label": "x"}', "", line)
    assert problem in bad.problem
    assert bad.place.endswith("a.jsonl, line 3")


@pytest.mark.parametrize(
    ("line", "message"),
    [('{"text": oops}', "line 2, column 10, is not valid JSON"), ("[1]", "line 2 is not a JSON object"), ("", "empty")],
)
def test_a_broken_file_names_the_line(tmp_path, line, message):
    with pytest.raises(PerdureError, match=message):
        read(tmp_path, "", line)
