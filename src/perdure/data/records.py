"""What the readers share in building a `Source`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from perdure.data.labels import class_names
from perdure.data.source import Record, Source
from perdure.errors import PerdureError
from perdure.settings.limits import LONGEST_TEXT
from perdure.settings.spec import Kind


def is_unicode(text: str) -> bool:
    """False for half of a surrogate pair, which neither a tokenizer nor a UTF-8 file accepts."""
    return text.isascii() or text.encode(errors="replace").decode() == text


def text_problem(text: str) -> str | None:
    if not text.strip():
        return "the text is empty"
    if len(text) > LONGEST_TEXT:
        return f"the text has {len(text):,} characters, and the limit is {LONGEST_TEXT:,}"
    return None if is_unicode(text) else "the text is not valid Unicode"


def labelled(record: Record, label: str) -> Record:
    """The record with its cleaned label, or marked as lacking one."""
    if label and is_unicode(label):
        return record._replace(label=label)
    return record._replace(problem=record.problem or ("the label is not valid Unicode" if label else "it has no label"))


def listed(kind: Kind, records: Sequence[Record], notes: Iterable[str] = ()) -> Source:
    """A source over records that are small enough to keep."""
    classes = class_names(record.label for record in records)
    return Source(kind, len(records), lambda: iter(records), classes, tuple(notes))


def joined(sources: Sequence[Source]) -> Source:
    """Sources of one kind, end to end."""
    return Source(
        sources[0].kind,
        sum(source.count for source in sources),
        lambda: (record for source in sources for record in source.records()),
        class_names(name for source in sources for name in source.classes),
        tuple(dict.fromkeys(note for source in sources for note in source.notes)),
    )


def noted(source: Source, notes: Iterable[str]) -> Source:
    return replace(source, notes=(*notes, *source.notes))


def check_kind(found: Kind, wanted: Kind | None, where: object) -> None:
    if wanted not in (None, found):
        advice = "Pass an array of shape (N, D) from Python" if wanted == "vector" else f"Give it {wanted}s"
        raise PerdureError(f"{where} holds {found}s, but the model takes {wanted}s. {advice}, or use another model.")
