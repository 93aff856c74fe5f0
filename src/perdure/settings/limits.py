"""How much data is too much. docs/limits.md states each figure."""

from collections.abc import Collection

from perdure.errors import PerdureError, listing

MOST_CLASSES = 10_000
MOST_PIXELS = 250_000_000
LONGEST_TEXT = 1_000_000
"""In characters. Anything longer is a whole file in one cell."""
MOST_TABLE_BYTES = 2_000_000_000
MOST_PARQUET_ROWS = 20_000_000
"""Parquet is limited by its rows, since it packs texts tightly and its images are streamed."""
WRONG_COLUMN = "If that is the wrong column, name the right one with --label-column."


def check_class_count(names: Collection[str], advice: str) -> None:
    """`names` has the newest first, since a message shows only a few."""
    if (count := len(set(names))) > MOST_CLASSES:
        raise PerdureError(
            f"The model would have {count:,} classes, and the limit is {MOST_CLASSES:,}. The labels begin "
            f"{listing(names, 3)}. {advice}"
        )
