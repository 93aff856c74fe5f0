import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from perdure.data.encoding import read_text
from perdure.errors import PerdureError

TEXT = "text,label\nCrème “brûlée” €5,café\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_encoding_gives_the_same_text_and_a_guess_is_noted(tmp_path, encoding, newline):
    path = tmp_path / "a.csv"
    path.write_text(TEXT, encoding, newline=newline)
    text, notes = read_text(path)
    assert text == TEXT
    assert ["Windows-1252" in note for note in notes] == ([True] if encoding == "cp1252" else [])


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example("\x91")
def test_valid_utf8_is_never_taken_for_anything_else(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "utf8.csv"
    path.write_bytes(text.encode())
    assert read_text(path) == (text, [])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file_counts(tmp_path, encoding):
    text = "plain words,label\n" * 20_000 + "café,x\n"
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.csv")[0] == text


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"text\n\x81\x8d\xff", r"a\.csv is not text.*Save it as UTF-8"), (b"text\na\nb\0\n", "line 3, holds a NUL")],
)
def test_what_is_not_text_is_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(PerdureError, match=message):
        read_text(tmp_path / "a.csv")
