"""The models that are joined, and the check that they can be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from perdure.core.regrouping import Regrouping
from perdure.data.labels import check_case
from perdure.engine.learner import Learner
from perdure.errors import PerdureError
from perdure.methods import registry
from perdure.methods.adaptive.auto import Auto
from perdure.methods.merging.experts import Experts
from perdure.settings.recipe import flattened
from perdure.store import ancestry
from perdure.store.marks import UNKNOWN, Marks, moved
from perdure.store.records import Version
from perdure.store.store import Store

MOST_DIFFERENCES = 5
WORDS = {"pixels": "preprocessing", "tokens": "preprocessing", "size": "input size"}


@dataclass(frozen=True)
class Member:
    """One version of a stored model."""

    store: Store
    version: Version
    regrouping: Regrouping | None = None
    """What became of its classes afterwards, if some were merged or dropped. It is opened and read in those terms."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.regrouping.classes if self.regrouping else self.version.classes

    @property
    def examples(self) -> np.ndarray:
        counts = torch.tensor(self.version.examples)
        return (self.regrouping.reduced(counts, "sum") if self.regrouping else counts).numpy()

    def open(self, module: nn.Module | None, device: torch.device) -> Learner:
        if self.pruned:
            raise PerdureError(
                f"The models went on from one version, {self.version.number} of {self.store.path}, and each has pruned "
                "it. Without it, what they both learned would count twice. Merge copies from before the pruning."
            )
        learner = Learner.open(self.store, self.version, registry.resolve(self.version.recipe), module, device)
        learner.recall(self.store, self.version)
        if self.regrouping:
            learner.regroup(self.regrouping)
        return learner

    def places(self, classes: Sequence[str]) -> np.ndarray:
        """Of its classes, among those."""
        positions = {name: place for place, name in enumerate(classes)}
        return np.array([positions[name] for name in self.classes], np.int64)

    def stored_places(self, classes: Sequence[str]) -> np.ndarray:
        """Of the classes as its files number them, among those. A dropped one has UNKNOWN."""
        places = self.places(classes)
        return moved(self.regrouping.places.numpy(), places) if self.regrouping else places

    def tasks(self) -> list[tuple[int, ...]]:
        return ancestry.tasks(self.store, self.version)

    def learned(self, classes: Sequence[str]) -> Marks:
        return ancestry.learned(self.store, self.version).moved(self.stored_places(classes))

    def shared_with(self, others: Sequence[Member]) -> Member | None:
        """Its latest version that one of the others also comes from, as copies of one model do."""
        theirs = dict(pair for other in others for pair in other._ancestors())
        for key, ours in self._ancestors():
            if key in theirs:
                _check_names(ours, theirs[key])
                return theirs[key] if ours.pruned else ours
        return None

    @property
    def pruned(self) -> bool:
        return self.version.number in self.store.index.pruned

    def _ancestors(self) -> Iterator[tuple[object, Member]]:
        """Each under the names that its classes have now, and with a key that its copies share."""
        for version, places in ancestry.ancestry(self.store, self.version):
            left = np.unique(places[places != UNKNOWN])
            classes = tuple(self.classes[place] for place in left)
            if len(left) == len(places):
                member = Member(self.store, version.model_copy(update={"classes": classes}))
            else:
                among_left = np.where(places == UNKNOWN, UNKNOWN, left.searchsorted(places))
                member = Member(self.store, version, Regrouping(classes, torch.from_numpy(among_left)))
            yield (version.files.backbone, version.files.head, version.files.ledger, version.classes), member


def _check_names(ours: Member, theirs: Member) -> None:
    names = ([(*each.classes, None)[place] for place in each.stored_places(each.classes)] for each in (ours, theirs))
    for mine, other in zip(*names, strict=True):
        if mine == other:
            continue
        copies = f"{ours.store.path} and {theirs.store.path} are copies of one model"
        if None in (mine, other):
            raise PerdureError(
                f"{copies}, and only {(ours if mine else theirs).store.path} has kept its class {mine or other!r}. "
                "Drop it there too with `perdure classes --drop`, or roll the other back, and merge again."
            )
        raise PerdureError(
            f"{copies}, and now call one of its classes {mine!r} and {other!r}. Give it one name with "
            "`perdure classes --rename` or `--merge`, and merge again."
        )


def all_classes(members: Sequence[Member]) -> tuple[str, ...]:
    classes: tuple[str, ...] = ()
    for member in members:
        check_case(member.classes, classes)
        classes = tuple(dict.fromkeys(classes + member.classes))
    return classes


def check_alike(first: Member, other: Member) -> None:
    if found := _differences(first.version, other.version):
        more = f"; and {len(found) - MOST_DIFFERENCES} more" if len(found) > MOST_DIFFERENCES else ""
        raise PerdureError(
            f"{first.store.path} and {other.store.path} cannot be merged, because they differ in "
            f"{'; '.join(found[:MOST_DIFFERENCES])}{more}. Create both with one recipe, backbone and seed."
        )


def _differences(ours: Version, theirs: Version) -> list[str]:
    def against(what: str, mine: object, other: object) -> list[str]:
        return [f"{what} ({mine!r} against {other!r})"] if mine != other else []

    def setting(key: str) -> list[str]:
        return against(f"the setting {key}", ours.recipe.get(key), theirs.recipe.get(key))

    recipe, same_weights = registry.resolve(ours.recipe), ours.files.backbone == theirs.files.backbone
    # One backbone may have been named in two ways.
    found = [] if same_weights else against("their backbones", ours.recipe["backbone"], theirs.recipe["backbone"])
    mine, other = dict(flattened(ours.backbone)), dict(flattened(theirs.backbone))
    for key in sorted(mine.keys() & other.keys(), key=lambda key: (key.partition(".")[0] not in WORDS, key)):
        found += against(f"the {WORDS.get(key.partition('.')[0], "backbone's")} {key}", mine[key], other[key])
    if found := found + setting("method"):
        return found
    fixed = [key for key in recipe.fields if recipe.is_fixed(key) and key not in ("backbone", "image_size")]
    found, method = [each for key in fixed for each in setting(key)], registry.find(ours.recipe["method"])
    if (method.frozen or issubclass(method, Experts)) and not same_weights:
        found += ["the backbone's weights", *setting("seed")]
    elif method.frozen and ours.files.top != theirs.files.top and not (method is Auto and Auto.carries(recipe)):
        found += ["their last blocks, which each trained on its first batch and has no way to move its classes from"]
    if "ridge.features" in recipe.fields:
        found += against("the seed of the random features", ours.recipe["seed"], theirs.recipe["seed"])
    return found
