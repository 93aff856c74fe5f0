"""From a reader's records to the few bytes of each input that a backbone needs."""

import hashlib
import math
import os
import unicodedata
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from perdure import progress
from perdure.data.images import decode
from perdure.data.source import Content, Record, Source
from perdure.errors import PerdureError
from perdure.settings.spec import Intake

DECODED_AT_ONCE = 64
MOST_THREADS = 8
"""Each holds one full-size photo."""


def reduced(source: Source, intake: Intake, skip_bad: bool) -> Iterator[tuple[Record, bytes]]:
    """Each usable record, in order. Unless bad ones are skipped, the first ends the output, and all are then listed."""
    faults = []
    records = source.records()
    with ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1)) as pool:
        apply = pool.map if intake.kind == "image" else map
        while chunk := list(islice(records, DECODED_AT_ONCE)):
            for record, result in zip(chunk, apply(partial(_attempt, intake), chunk), strict=True):
                if isinstance(result, str):
                    faults.append(f"  {record.place}: {result}")
                elif skip_bad or not faults:
                    yield record, result
    if not faults:
        return
    share, places = f"{len(faults):,} of {source.count:,} inputs", "\n".join(faults)
    if len(faults) == source.count:
        raise PerdureError(f"No input can be used:\n{places}")
    if not skip_bad:
        raise PerdureError(f"{share} cannot be used:\n{places}\nMend or remove them, or add --skip-bad.")
    progress.note(f"Skipped {share}:\n{places}")


def _attempt(intake: Intake, record: Record) -> bytes | str:
    try:
        return record.problem or reduce(record.content, intake)
    except PerdureError as error:
        return str(error)


def reduce(content: Content, intake: Intake) -> bytes:
    """A text as UTF-8, a vector as float32, or an image as the RGB pixels of its central square, without metadata."""
    if intake.kind == "text":
        return unicodedata.normalize("NFC", str(content).strip()[: intake.size]).encode()
    if intake.kind == "vector":
        vector = np.asarray(content, "<f4")
        if len(vector) != intake.size:
            raise PerdureError(f"the vector has {len(vector)} numbers, and the model takes {intake.size}")
        return vector.tobytes()
    image = decode(content, least_side=intake.size)
    side = min(image.size)
    left, top = round((image.width - side) / 2), round((image.height - side) / 2)
    box = (left, top, left + side, top + side)
    # A small image stays small until it is batched.
    if side <= intake.size:
        return image.crop(box).tobytes()
    return image.resize((intake.size, intake.size), Image.Resampling.BICUBIC, box, reducing_gap=3).tobytes()


def expand(item: bytes, intake: Intake) -> Any:
    """What `reduce` made, as a backbone's `collate` takes it."""
    if intake.kind == "text":
        return item.decode()
    if intake.kind == "vector":
        return np.frombuffer(item, "<f4")
    side = math.isqrt(len(item) // 3)
    return np.frombuffer(item, np.uint8).reshape(side, side, 3)


def fingerprint(item: bytes, intake: Intake) -> int:
    """64 bits that are equal for duplicates: the same pixels or numbers, or the same words in any case and spacing."""
    if intake.kind == "text":
        item = " ".join(item.decode().casefold().split()).encode()
    return int.from_bytes(hashlib.sha256(item).digest()[:8])
