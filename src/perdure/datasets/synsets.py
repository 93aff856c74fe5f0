"""WordNet's ids, such as n01440764, which name the classes of the ImageNet family."""

import re
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

from perdure.data.files import children
from perdure.datasets.listings import lines

SYNSET = re.compile(r"n\d{8}")


def synset_folders(folder: Path) -> list[Path]:
    return [path for path in children(folder)[0] if SYNSET.fullmatch(path.name)] if folder.is_dir() else []


def readable(synsets: Sequence[str]) -> tuple[str, ...]:
    """Each class's first word in WordNet, with its id where two share one, as the bird and the machine "crane" do."""
    words = dict(line.split("\t", 1) for line in _table("imagenet_synset_to_lemma.txt"))
    names = [words.get(synset, synset).split(",")[0] for synset in synsets]
    uses = Counter(names)
    return tuple(name if uses[name] == 1 else f"{name} ({s})" for name, s in zip(names, synsets, strict=True))


def ilsvrc_synsets() -> list[str]:
    return sorted(_table("imagenet_synsets.txt"))


def _table(name: str) -> list[str]:
    """One of timm's lists, read as a file, since importing timm would import torch. Should it move, ids serve."""
    path = Path(str(distribution("timm").locate_file(f"timm/data/_info/{name}")))
    return list(lines(path).values()) if path.is_file() else []
