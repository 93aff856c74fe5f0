"""Counting the texts that are longer than the backbone reads."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import batched

from perdure import progress
from perdure.core.net import Backbone
from perdure.data.intake import reduce
from perdure.data.source import Record, Source

COUNTED_AT_ONCE = 256


class Cuts:
    """Stands in front of a source, and says how many of its texts were cut once they have all been read."""

    def __init__(self, source: Source, backbone: Backbone, what: str = "texts") -> None:
        self._records, self._backbone, self._what = source.records, backbone, what
        self.source = replace(source, records=self._counting) if source.kind == "text" else source
        """To read in place of the other."""
        self.count = 0

    def _counting(self) -> Iterator[Record]:
        intake, total, self.count = self._backbone.intake, 0, 0
        for records in batched(self._records(), COUNTED_AT_ONCE, strict=False):
            texts = [str(record.content).strip() for record in records if not record.problem]
            whole = [reduce(text, intake).decode() for text in texts if len(text) <= intake.size]
            total, self.count = total + len(texts), self.count + len(texts) - len(whole) + self._backbone.cuts(whole)
            yield from records
        if self.count:
            progress.note(
                f"Cut {self.count:,} of {total:,} {self._what} to the backbone's length, {self._backbone.reach}. "
                "The rest of each is not read."
            )
