"""The data sets by name, and where each is looked for."""

from pathlib import Path

from perdure.data.files import existing
from perdure.datasets.cache import cache_folder
from perdure.datasets.cifar import CIFAR10, CIFAR100
from perdure.datasets.dataset import Dataset
from perdure.datasets.downloads import fetch
from perdure.datasets.five import combined
from perdure.datasets.imagenet import IMAGENET100, IMAGENET1000
from perdure.datasets.mini_imagenet import MINI_IMAGENET
from perdure.datasets.mnist import FASHION_MNIST, MNIST
from perdure.datasets.notmnist import NOTMNIST
from perdure.datasets.publication import Publication
from perdure.datasets.svhn import SVHN
from perdure.datasets.tiny_imagenet import TINY_IMAGENET
from perdure.errors import PerdureError, listing, suggestion
from perdure.files.atomic import explained
from perdure.progress import note

SYSTEM_FOLDER = Path("/usr/share/datasets")
_PUBLISHED = {
    "cifar10": CIFAR10,
    "cifar100": CIFAR100,
    "mnist": MNIST,
    "fashion-mnist": FASHION_MNIST,
    "mini-imagenet": MINI_IMAGENET,
    "tiny-imagenet": TINY_IMAGENET,
    "imagenet100": IMAGENET100,
    "imagenet1000": IMAGENET1000,
}
_FIVE = (CIFAR10, MNIST, SVHN, FASHION_MNIST, NOTMNIST)
NAMES = (*_PUBLISHED, "5-datasets")


def load(name: str, folder: Path | None) -> Dataset:
    """Read a set from its own folder, a folder of several sets, or an archive.

    Only with no folder is anything downloaded, and only if neither the cache nor the system holds the set.
    """
    if name not in NAMES:
        raise PerdureError(
            f"There is no data set {name!r}.{suggestion(name, NAMES)} The sets are {listing(NAMES, len(NAMES))}."
        )
    with explained(f"read {name} from {folder or cache_folder()}", "Check the path and its permissions."):
        if name in _PUBLISHED:
            return _read(_PUBLISHED[name], _locate(_PUBLISHED[name], folder))
        places = {published: _locate(published, folder) for published in _FIVE}
        if places[MNIST] == places[FASHION_MNIST]:
            raise PerdureError(
                f"The files in {places[MNIST]} cannot be both MNIST and Fashion-MNIST. Put the two sets in folders "
                "named mnist and fashion-mnist."
            )
        return combined({published.title: _read(published, place) for published, place in places.items()})


def _locate(published: Publication, folder: Path | None) -> Path:
    wanted = f"Looked for {published.layouts}. Get it from {published.home}"
    if folder is None:
        for place in (cache_folder(), SYSTEM_FOLDER):
            if found := published.find(place):
                return found
        if not published.downloads:
            raise PerdureError(
                f"{published.title} is not in {cache_folder()}, and its terms allow no automatic download. {wanted}, "
                "and name its folder."
            )
        folder = cache_folder() / "downloads" / published.title.lower()
        fetch(published.downloads, folder)
    elif published.downloads:
        wanted += ", or name no folder to have it downloaded"
    try:
        folder = existing(folder)
    except PerdureError as error:
        raise PerdureError(f"{error} {published.title} was expected there. {wanted}.") from error
    if found := published.find(folder):
        return found
    rival = ", whose name is that of another set with the same layout" if published.is_rival(folder) else ""
    raise PerdureError(f"{published.title} is not in {folder}{rival}. {wanted}.")


def _read(published: Publication, folder: Path) -> Dataset:
    dataset = published.read(folder)
    sizes = (len(dataset.classes), len(dataset.train.labels), len(dataset.test.labels))
    if published.sizes and sizes != published.sizes:
        counted = "{:,} classes, {:,} training and {:,} test images".format
        note(f"{folder} holds {counted(*sizes)}. The published {published.title} has {counted(*published.sizes)}.")
    return dataset
