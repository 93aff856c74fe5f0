"""What the sections share: a size, a folder, and the models that several of them need."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from generated import write_images, write_texts

import perdure

CLASSES = range(4)
"""Those of the shared models."""
Kind = Literal["image", "text"]


@dataclass(frozen=True)
class Bench:
    folder: Path
    size: Literal["tiny", "quick", "full"]

    def sized[Value](self, tiny: Value, quick: Value, full: Value) -> Value:
        return {"tiny": tiny, "quick": quick, "full": full}[self.size]

    def fresh(self, name: str = "unnamed") -> Path:
        """A path where nothing is yet."""
        return Path(tempfile.mkdtemp(dir=self.folder), name)

    def inputs(self, kind: Kind, count: int, classes: range = CLASSES, **shape: object) -> Path:
        if kind == "text":
            return write_texts(self.fresh("texts.csv"), count, classes, **shape)
        return write_images(self.fresh(), count, classes, **shape)

    def training(self, kind: Kind) -> Path:
        """What the shared model of this kind learned."""
        return self.inputs(kind, 40 if kind == "text" else self.sized(8, 24, 80), seed=1)

    def model(self, kind: Kind) -> Path:
        """The default recipe and backbone, left frozen, so that a peer can compute the same features."""
        if not (path := self.folder / kind).exists():
            settings = {"auto.adapts": False} | ({"focus": 0} if kind == "image" else {})
            perdure.learn(path, self.training(kind), new=True, settings=settings, force=True)
        return path
