"""Made-up images and texts whose classes can be told apart. A class looks the same whatever the seed."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

PHOTO = (4000, 3000)
GRAIN = 12
"""In grey levels. It makes a photo's file as large as a phone's, and so as slow to decode."""
WORDS = """
    account address answer balance bank bill book box branch call card cash change charge check city coat code colour
    cost country date day delivery door error fee form friend garden gift help holiday home hotel hour key letter limit
    list loan machine market message money month morning name night number offer office order paper parcel payment
    phone picture place plan price problem question rate reason receipt refund report road room school screen service
    shop size station street table tax ticket time train transfer travel trip value water week window work year
"""


def write_images(
    folder: Path, count: int, classes: range = range(10), size: tuple[int, int] = (256, 256), seed: int = 0
) -> Path:
    """Distinct JPEGs in class folders: a pattern for each class, under noise."""
    chance = np.random.default_rng([seed, classes.start])
    grain = chance.integers(GRAIN, size=(*size[::-1], 3), dtype=np.uint8) if size == PHOTO else 0
    for index in range(count):
        label = classes[index % len(classes)]
        pattern = np.random.default_rng(label).integers(160, size=(8, 8, 3), dtype=np.uint8)
        image = Image.fromarray(pattern + chance.integers(64, size=(8, 8, 3), dtype=np.uint8)).resize(size)
        (place := folder / f"{label:04}").mkdir(exist_ok=True, parents=True)
        Image.fromarray(np.asarray(image).clip(max=255 - GRAIN) + grain).save(place / f"{index:06}.jpg", quality=90)
    return folder


def write_texts(file: Path, count: int, classes: range = range(10), words: int = 12, seed: int = 0) -> Path:
    """A CSV file of texts of about so many words, half of which are their class's own few."""
    chance, vocabulary, rows = np.random.default_rng([seed, classes.start]), np.array(WORDS.split()), []
    for index in range(count):
        label, length = classes[index % len(classes)], chance.integers(words // 2, 3 * words // 2 + 1)
        own = chance.choice(np.random.default_rng(label).choice(vocabulary, 4), length)
        text = np.where(chance.random(length) < 0.5, own, chance.choice(vocabulary, length))
        rows.append((" ".join(text), f"{label:04}"))
    with file.open("w", newline="", encoding="utf-8") as table:
        csv.writer(table).writerows([("text", "label"), *rows])
    return file
