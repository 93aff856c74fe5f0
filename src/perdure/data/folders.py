"""Folders of images: one subfolder per class, or unlabelled at any depth."""

from collections.abc import Iterator
from pathlib import Path

from perdure.data.files import children, is_image, walk
from perdure.data.labels import class_names, clean
from perdure.data.records import is_unicode
from perdure.data.source import Record, Source
from perdure.errors import PerdureError, listing


def read_classes(root: Path) -> Source:
    """The images under each subfolder, labelled with its name."""
    folders, loose = children(root)
    images: list[tuple[str, str | None]] = []
    empty, others = [], []
    for folder in folders:
        found, rest = _sort_out(folder)
        label = clean(folder.name)
        if found and not (label and is_unicode(label)):
            raise PerdureError(f"The name of the class folder {str(folder)!r} is blank or not valid text. Rename it.")
        images += [(path, label) for path in found]
        others += rest
        if not found:
            empty.append(folder.name)
    if not images:
        raise PerdureError(_why_no_examples(root, loose, others))
    notes = [
        *_ignored("class folders that hold no images", empty),
        *_ignored("files that are not images", others),
        *_ignored("files that lie beside the class folders, in no class", [str(path) for path in loose]),
    ]
    if len(folders) - len(empty) == 1 and not any(Path(path).parent.parent == root for path, _ in images):
        notes.append(
            f"Read all of {root} as the one class {images[0][1]!r}. If that folder's subfolders are the classes, "
            "name it instead."
        )
    return _source(images, notes)


def read_images(root: Path) -> Source:
    """The images at any depth, without labels."""
    found, others = _sort_out(root)
    if not found:
        raise PerdureError(f"{root} holds no images. Name image files, a folder that holds some, or a table.")
    return _source([(path, None) for path in found], _ignored("files that are not images", others))


def _sort_out(folder: Path) -> tuple[list[str], list[str]]:
    images: list[str] = []
    others: list[str] = []
    for path in walk(folder):
        (images if is_image(path) else others).append(str(path))
    return images, others


def _source(images: list[tuple[str, str | None]], notes: list[str]) -> Source:
    def records() -> Iterator[Record]:
        return (Record(Path(path), label, path, path) for path, label in images)

    return Source("image", len(images), records, class_names(label for _, label in images), tuple(notes))


def _ignored(what: str, names: list[str]) -> list[str]:
    return [f"Ignored {what}: {listing(names)}."] if names else []


def _why_no_examples(root: Path, loose: list[Path], others: list[str]) -> str:
    if any(is_image(path) for path in loose):
        return (
            f"{root} holds images but no class folders with images, so they have no labels. Put each image in a "
            "subfolder named after its class; if this folder is itself one class, name the folder that holds it."
        )
    files = [*map(str, loose), *others]
    found = f" It holds only {listing(files)}." if files else ""
    return f"{root} holds no examples.{found} Give a folder with one subfolder of images per class, or a table."
