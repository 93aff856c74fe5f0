"""A text file's characters."""

from pathlib import Path

from charset_normalizer import from_bytes

from perdure.errors import PerdureError

# Given every code page to choose from, the detector takes short Western files for Central European or Asian ones.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path) -> tuple[str, list[str]]:
    """The text with plain line feeds, and a note when its encoding had to be guessed."""
    # Its scoring of prose rejects short tables and can rank Windows-1252 above valid UTF-8, so it gets a token sample
    # and no say in the order. The whole file must still decode.
    matches = from_bytes(
        path.read_bytes(), steps=1, chunk_size=4, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None:
        raise PerdureError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    guess = f"Read {path} as Windows-1252 (Western European). If its letters come out wrong, save it as UTF-8."
    text = str(match).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise PerdureError(f"{path}, line {line}, holds a NUL character. Save the file as UTF-8 text without any.")
    return text, [guess] if match.encoding == "cp1252" else []
