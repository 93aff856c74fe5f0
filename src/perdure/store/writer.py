"""Changing a model folder: one writer at a time, and each change whole or not at all."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from perdure.errors import PerdureError
from perdure.files import atomic
from perdure.settings.spec import Spec
from perdure.store.records import Decision, Event, Index, Version
from perdure.store.store import INCOMING, INDEX, LOCK, OBJECTS, PROBE, Store, dump_index, read_index

SWEEP = "sweep"
"""In `incoming/`: files that no version needs may be left, and the next writer deletes them."""


class Writer(Store):
    """New files wait in `incoming/` until the change that needs them is committed."""

    def __init__(self, path: Path, index: Index | None = None) -> None:
        super().__init__(path, index)
        self.scratch = path / INCOMING
        self._staged: set[str] = set()

    def put(self, content: bytes, *, private: bool = False, suffix: str = "safetensors") -> str:
        """Stage a file and return its name. A private one goes to the folder that only the owner can read."""
        name = f"{PROBE if private else OBJECTS}/{hashlib.sha256(content).hexdigest()}.{suffix}"
        if name not in self._staged and not self._holds(name):
            atomic.write(self.scratch / name.replace("/", "-"), content, private=private)
            self._staged.add(name)
        return name

    def accept(self, version: Version, decision: Decision) -> None:
        event = Event(
            action="forced" if version.forced else "accepted",
            before=self.index.current,
            version=version.number,
            decision=self._put_record(decision),
        )
        self._commit(event, {version.number: self._put_record(version)})

    def refuse(self, decision: Decision) -> None:
        current = self.version().number
        self._commit(Event(action="refused", before=current, version=current, decision=self._put_record(decision)), {})

    def move_to(self, number: int) -> None:
        self._commit(Event(action="rolled back", before=self.index.current, version=number), {})

    def abandon(self) -> None:
        """A model that is being created will not appear, whatever versions it has."""
        self.index = Index()

    def let_go(self, pruned: Sequence[int], rewritten: Sequence[Version]) -> None:
        """Mark versions as pruned, replace others' records, and only then delete the files that nothing needs."""
        self.needed()  # with a record unreadable, nobody could tell which those are
        atomic.write(self.scratch / SWEEP, b"")
        versions = self.index.versions | {version.number: self._put_record(version) for version in rewritten}
        self._replace(self.index.model_copy(update={"versions": versions, "pruned": (*self.index.pruned, *pruned)}))
        with suppress(OSError):
            _sweep(self)

    def _is_behind(self) -> bool:
        """Nobody else can change the model."""
        return False

    def _holds(self, name: str) -> bool:
        """A damaged copy does not count, so that a new version never depends on one."""
        with suppress(PerdureError):
            self.verify(name)
            return True
        return False

    def _put_record(self, record: Spec) -> str:
        return self.put(record.model_dump_json().encode(), suffix="json")

    def _commit(self, event: Event, versions: dict[int, str]) -> None:
        changes = {"versions": self.index.versions | versions, "events": (*self.index.events, event)}
        self._replace(self.index.model_copy(update=changes))

    def _replace(self, index: Index) -> None:
        atomic.write(self.scratch / INDEX, dump_index(index))
        with suppress(OSError):  # there may be no probe, or it may be another user's
            (self.path / PROBE).chmod(0o700)  # a copy of the model may have lost the mode
        for folder in sorted({name.partition("/")[0] for name in self._staged}):
            (self.path / folder).mkdir(0o700 if folder == PROBE else 0o777, exist_ok=True)
            for staged in sorted(self.scratch.glob(f"{folder}-*")):
                staged.replace(self.path / folder / staged.name.partition("-")[2])
            atomic.sync(self.path / folder)
        self._staged.clear()
        (self.scratch / INDEX).replace(self.path / INDEX)
        self.index = index
        with suppress(OSError):  # the change has happened, so it must not be reported as failed
            atomic.sync(self.path)


@contextmanager
def changing(model: Path) -> Iterator[Writer]:
    """A writer for a model that exists."""
    read_index(model)
    with atomic.explained(f"update {model}"), _locked(model, model), _scratch(model):
        yield Writer(model)


@contextmanager
def creating(model: Path) -> Iterator[Writer]:
    """A writer for a new model. It is built beside its place, and appears there only once it has a version."""
    with atomic.explained(f"create {model}"):
        _check_free(model)
        # The lock lies outside the draft, so that it is still held while the draft moves to its place.
        site = model.with_name(f".{model.name}.creating")
        missing_parents = list(takewhile(lambda folder: not folder.exists(), model.parents))
        try:
            atomic.make_folder(site)
            with _locked(site, model):
                try:
                    yield from _drafting(site / "model", model)
                finally:
                    shutil.rmtree(site, ignore_errors=True)
        finally:
            for folder in (site, *missing_parents):
                with suppress(OSError):
                    folder.rmdir()


def _drafting(draft: Path, model: Path) -> Iterator[Writer]:
    _check_free(model)  # the lock's last holder may have just made it
    shutil.rmtree(draft, ignore_errors=True)  # what a killed attempt left
    draft.mkdir()
    (draft / LOCK).touch()
    with _scratch(draft):
        writer = Writer(draft, Index())
        yield writer
    if writer.index.current:
        draft.rename(model)
        with suppress(OSError):
            atomic.sync(model.parent)


def _check_free(model: Path) -> None:
    if os.path.lexists(model / INDEX):
        raise PerdureError(f"{model} already exists. Leave out --new to update it, or choose another path.")
    if os.path.lexists(model) or model.name == "..":
        raise PerdureError(f"{model} already exists, and is not a model. --new needs a path where nothing is yet.")


@contextmanager
def _locked(folder: Path, model: Path) -> Iterator[None]:
    try:
        held = FileLock(folder / LOCK, timeout=0).acquire()
    except Timeout as error:
        raise PerdureError(f"Another process is changing {model}. Try again when it has finished.") from error
    with held:
        yield


@contextmanager
def _scratch(model: Path) -> Iterator[None]:
    """An empty private `incoming/`, removed afterwards."""
    _drop_unfinished(model)
    (model / INCOMING).mkdir(0o700)
    try:
        yield
    finally:
        _drop_unfinished(model)


def _drop_unfinished(model: Path) -> None:
    """Remove what a failed or killed writer left, so that no input stays in the probe without a version."""
    with suppress(OSError, PerdureError):
        # An index that is still waiting shows that a commit began to move files into place, and did not end.
        if any((model / INCOMING / name).exists() for name in (INDEX, SWEEP)):
            _sweep(Store(model))
    shutil.rmtree(model / INCOMING, ignore_errors=True)


def _sweep(store: Store) -> None:
    for path in store.unneeded():
        path.unlink()
    with suppress(OSError):
        (store.path / PROBE).rmdir()  # only if it is empty
