"""Reading a model folder. Stored files never change, so a reader needs no lock."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from perdure.errors import PerdureError, numbers
from perdure.files.atomic import explained
from perdure.settings.spec import Spec
from perdure.store.records import FILE_NAME, FORMAT, Decision, Index, Version

INDEX, OBJECTS, PROBE, INCOMING, LOCK = "perdure.json", "objects", "probe", "incoming", "writer.lock"
CHECKSUM = "checksum"


class OvertakenError(PerdureError):
    """A file is gone because the model was pruned after its index was read."""


class Store:
    def __init__(self, path: Path, index: Index | None = None) -> None:
        self.path = path
        self.index = index or read_index(path)

    def read(self, name: str) -> bytes:
        """A stored file, checked against the hash that names it."""
        with self._reading(name) as path:
            content = path.read_bytes()
        _check_hash(path, hashlib.sha256(content).hexdigest())
        return content

    def verify(self, name: str) -> None:
        """The same check, without holding the file in memory."""
        with self._reading(name) as path, path.open("rb") as file:
            _check_hash(path, hashlib.file_digest(file, "sha256").hexdigest())

    def version(self, number: int | None = None) -> Version:
        """The version with this number, or the current one."""
        number = self.index.current if number is None else number
        if number not in self.index.versions:
            raise PerdureError(
                f"{self.path} has no version {number}. Its versions are 1 to {max(self.index.versions)}."
            )
        version = self._record(self.index.versions[number], Version)
        if version.number != number:
            raise PerdureError(f"{self.path / INDEX} is damaged. Restore it from a backup.")
        return version

    def decision(self, name: str) -> Decision:
        return self._record(name, Decision)

    def lineage(self, number: int | None = None) -> Iterator[Version]:
        """This version or the current one, its parent, and so on back to the first."""
        number = self.index.current if number is None else number
        while number is not None:
            version = self.version(number)
            yield version
            number = version.parent

    def owns(self, path: Path) -> bool:
        """Whether writing there could harm the model."""
        parts = (INDEX, OBJECTS, PROBE, INCOMING, LOCK)
        return any(Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.path / part)) for part in parts)

    def needed(self) -> set[str]:
        """The names of the files that some version or decision is made of."""
        names = {event.decision for event in self.index.events} | set(self.index.versions.values())
        for number in self.index.versions:
            files = self.version(number).files
            names |= {files.ledger, files.answers, files.update}
            if number not in self.index.pruned:
                names |= {
                    files.backbone,
                    files.top,
                    files.head,
                    files.method,
                    files.probe,
                    *files.probe_inputs.values(),
                }
        return {name for name in names if name}

    def unneeded(self) -> list[Path]:
        needed = self.needed()
        return [path for name, path in self._stored().items() if name not in needed]

    def size(self) -> int:
        return sum(path.stat().st_size for path in self._stored().values())

    def whole(self, number: int | None = None) -> Version:
        """As `version`, for one whose weights are wanted."""
        if number in self.index.pruned:
            left = numbers(each for each in self.index.versions if each not in self.index.pruned)
            raise PerdureError(f"Version {number} of {self.path} was pruned. The versions that are left are {left}.")
        return self.version(number)

    def check(self, version: Version) -> None:
        """Raise unless all that serves and goes on from a version is intact, its probe aside."""
        files = version.files
        for name in filter(None, (files.backbone, files.top, files.head, files.method, files.ledger, files.answers)):
            self.verify(name)

    def steadily[Result](self, read: Callable[[Store], Result]) -> Result:
        """What `read` makes of the model. If a prune overtakes it, it starts again on the model as it is then."""
        try:
            return read(self)
        except OvertakenError:
            return Store(self.path).steadily(read)

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        path = self.path / name
        with explained(f"read {path}", "Restore that file from a backup, or check its permissions."):
            try:
                yield path
            except FileNotFoundError as error:
                if self._is_behind():
                    raise OvertakenError(f"{self.path} was pruned while it was being read. Try again.") from error
                raise

    def _is_behind(self) -> bool:
        return read_index(self.path) != self.index

    def _stored(self) -> dict[str, Path]:
        paths = (*self.path.glob(f"{OBJECTS}/*"), *self.path.glob(f"{PROBE}/*"))
        return {name: path for path in paths if re.match(FILE_NAME, name := f"{path.parent.name}/{path.name}")}

    def _record[Record: Spec](self, name: str, kind: type[Record]) -> Record:
        try:
            return kind.model_validate_json(self.read(name))
        except ValidationError as error:
            raise PerdureError(f"{self.path / name} is not a valid record: {error.errors()[0]['msg']}.") from error


def _check_hash(path: Path, found: str) -> None:
    if found != path.stem:
        raise PerdureError(f"{path} is damaged: its content has changed. Restore it from a backup.")


def read_index(model: Path) -> Index:
    path = model / INDEX
    with explained(f"read {path}"):
        if not model.exists():
            raise PerdureError(f"There is no model at {model}. Check the path, or create one with `learn --new`.")
        if not model.is_dir():
            raise PerdureError(f"{model} is a file, and a perdure model is a folder. Check the path.")
        if not path.is_file():
            raise PerdureError(f"{model} is not a perdure model: it holds no {INDEX}. Check the path.")
        content = path.read_bytes()
    try:
        fields = json.loads(content)
        if (found := fields["format"]) > FORMAT:
            raise PerdureError(f"{path} has format {found}, and this perdure reads up to {FORMAT}. Upgrade perdure.")
        stated = fields.pop(CHECKSUM, None)
        index = Index.model_validate(fields)
        if index.current not in index.versions or index.current in index.pruned:
            raise ValueError("no current version")
        if any((event.decision is None) != (event.action == "rolled back") for event in index.events):
            raise ValueError("an update with no decision")
    except (ValueError, KeyError, TypeError) as error:
        raise PerdureError(f"{path} is damaged. Restore it from a backup.") from error
    if stated not in (None, _checksum(fields)):
        raise PerdureError(
            f"{path} is damaged: its content has changed. Restore it from a backup. If you have none, check it, and "
            f'delete its line "{CHECKSUM}" to use it as it is.'
        )
    return index


def dump_index(index: Index) -> bytes:
    """No hash names the index, so it carries its own. One changed digit could otherwise serve the wrong version."""
    fields = index.model_dump(mode="json")
    return json.dumps({CHECKSUM: _checksum(fields)} | fields, indent=1).encode()


def _checksum(fields: dict[str, object]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
