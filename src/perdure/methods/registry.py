"""Methods by name. A recipe can name nothing else, so opening one never imports a stranger's code."""

from perdure.core.method import Method
from perdure.errors import PerdureError, suggestion
from perdure.methods.auto import Auto
from perdure.methods.class_means import ClassMeans
from perdure.methods.fecam import Fecam
from perdure.methods.finetune import Finetune
from perdure.methods.lda import Lda
from perdure.methods.ridge import Ridge
from perdure.settings.recipe import Recipe, Values
from perdure.settings.spec import ProbeSpec

METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "class-means": ClassMeans,
    "lda": Lda,
    "fecam": Fecam,
    "ridge": Ridge,
    "finetune": Finetune,
}


def find(name: str) -> type[Method]:
    if name not in METHODS:
        raise PerdureError(f"There is no recipe {name!r}.{suggestion(name, METHODS)} `perdure list` shows them all.")
    return METHODS[name]


def resolve(values: Values) -> Recipe:
    """A whole recipe from some of its values. An unknown key or an impossible pairing is refused."""
    name = str(values.get("method", "auto"))
    method = find(name)
    recipe = Recipe(method.sections, values)
    if recipe[ProbeSpec].keep == "features" and not method.frozen:
        raise PerdureError(
            f"probe.keep=features needs a frozen backbone, and {name} trains it, which makes stored features stale. "
            "Keep the inputs, or keep nothing and give each update a --holdout."
        )
    return recipe
