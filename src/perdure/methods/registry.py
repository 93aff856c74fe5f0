"""Methods by name. A recipe can name nothing else, so opening one never imports a stranger's code."""

import re
from collections.abc import Iterable
from importlib.metadata import entry_points

from perdure.core.method import Method, Wrapper
from perdure.errors import PerdureError, listing, suggestion
from perdure.methods.adaptive.auto import Auto
from perdure.methods.adaptive.ranpac import Ranpac
from perdure.methods.bayesian.coreset import CoresetOnly, VclCoreset
from perdure.methods.bayesian.slca import Cofima, Slca
from perdure.methods.bayesian.variational import Hybrid, Vcl, Vgr
from perdure.methods.ewc import Ewc
from perdure.methods.finetune import Finetune
from perdure.methods.frozen.adopt import Adopt
from perdure.methods.frozen.class_means import ClassMeans
from perdure.methods.frozen.fecam import Fecam
from perdure.methods.frozen.lda import Lda
from perdure.methods.frozen.ridge import Ridge
from perdure.methods.incremental.afc import Afc
from perdure.methods.incremental.bound import Bound
from perdure.methods.incremental.foster import Foster
from perdure.methods.incremental.il2a import Il2a
from perdure.methods.incremental.podnet import Podnet
from perdure.methods.joint import Joint
from perdure.methods.lwf import Lwf
from perdure.methods.merging.anchors import CmmEwc, CmmJoint, CmmNaive
from perdure.methods.merging.baselines import Dare, FisherMerge, MagMax, RegMean, TaskArithmetic, Ties
from perdure.methods.merging.cmm import Cmm
from perdure.methods.projection.adam_nscl import AdamNscl
from perdure.methods.projection.became import Became
from perdure.methods.projection.connector import Connector
from perdure.methods.projection.gpcns import Gpcns
from perdure.methods.projection.gpm import Gpm, Sgp
from perdure.methods.projection.imm import MeanImm, ModeImm
from perdure.methods.projection.owm import Owm
from perdure.methods.projection.trgp import Trgp
from perdure.methods.replay.agem import Agem
from perdure.methods.replay.der import Der
from perdure.methods.replay.er import Er
from perdure.methods.replay.er_ace import ErAce
from perdure.methods.replay.icarl import Icarl
from perdure.methods.replay.steered import TrendSampling, Weighted
from perdure.methods.si import Si
from perdure.settings.recipe import Recipe, Values
from perdure.settings.spec import General, ProbeSpec, Section

METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "class-means": ClassMeans,
    "lda": Lda,
    "fecam": Fecam,
    "ridge": Ridge,
    "ranpac": Ranpac,
    "adopt": Adopt,
    "finetune": Finetune,
    "joint": Joint,
    "ewc": Ewc,
    "si": Si,
    "lwf": Lwf,
    "er": Er,
    "a-gem": Agem,
    "der++": Der,
    "er-ace": ErAce,
    "icarl": Icarl,
    "gpm": Gpm,
    "sgp": Sgp,
    "trgp": Trgp,
    "gpcns": Gpcns,
    "adam-nscl": AdamNscl,
    "owm": Owm,
    "connector": Connector,
    "mean-imm": MeanImm,
    "mode-imm": ModeImm,
    "podnet": Podnet,
    "afc": Afc,
    "foster": Foster,
    "il2a": Il2a,
    "cmm": Cmm,
    "cmm-naive": CmmNaive,
    "cmm-joint": CmmJoint,
    "cmm-ewc": CmmEwc,
    "magmax": MagMax,
    "task-arithmetic": TaskArithmetic,
    "ties": Ties,
    "dare": Dare,
    "fisher-merge": FisherMerge,
    "regmean": RegMean,
    "vcl": Vcl,
    "vcl-coreset": VclCoreset,
    "coreset-only": CoresetOnly,
    "vgr": Vgr,
    "vcl-vgr": Hybrid,
    "slca": Slca,
    "cofima": Cofima,
}
WRAPPERS: dict[str, type[Wrapper]] = {"weighted": Weighted, "trend": TrendSampling, "became": Became, "bound": Bound}
OTHER_NAMES = {"naive": "finetune"}
PLUGINS = "perdure.methods"
"""The group of entry points through which an installed package adds methods."""


def register(name: str, method: type[Method]) -> None:
    """Make a method of your own a recipe, in this process."""
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise PerdureError(f"A method is a subclass of perdure's Method, and {method!r} is not.")
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9-]*", name):
        raise PerdureError(f"A recipe's name has lower-case letters, digits and hyphens, unlike {name!r}.")
    if name in WRAPPERS | OTHER_NAMES or METHODS.get(name, method).__module__ != method.__module__:
        raise PerdureError(f"There is already a recipe {name!r}. Choose another name.")
    METHODS[name] = method


def load_plugins() -> None:
    for entry in entry_points(group=PLUGINS):
        register(entry.name, entry.load())


def names(recipe: str) -> list[str]:
    """The host's name, then its wrappers'. The signs that end `der++` belong to it."""
    host, *wrappers = re.split(r"\+(?=[a-z])", recipe)
    return [OTHER_NAMES.get(host, host), *wrappers]


def find(recipe: str) -> type[Method]:
    """The host."""
    name = names(recipe)[0]
    if name in WRAPPERS:
        raise PerdureError(f"{name} wraps a method, so it follows one's name: er+{name}.")
    if name not in METHODS:
        load_plugins()
    if name not in METHODS:
        raise PerdureError(f"There is no recipe {name!r}.{suggestion(name, METHODS)} `perdure list` shows them all.")
    return METHODS[name]


def wrappers(recipe: str) -> dict[str, type[Wrapper]]:
    method, (host, *wanted) = find(recipe), names(recipe)
    for name in wanted:
        if name not in WRAPPERS:
            raise PerdureError(f"There is no wrapper {name!r}. There are {listing(WRAPPERS)}.")
        if wanted.count(name) > 1:
            raise PerdureError(f"The recipe {recipe!r} names {name} twice.")
        if not issubclass(method, WRAPPERS[name].hosts):
            fitting = [each for each, kind in METHODS.items() if issubclass(kind, WRAPPERS[name].hosts)]
            raise PerdureError(f"{name} cannot wrap {host}. It fits {listing(fitting)}.")
    return {name: WRAPPERS[name] for name in wanted}


def sections(recipe: str) -> list[type[Section]]:
    return [*find(recipe).sections, *(section for kind in wrappers(recipe).values() for section in kind.sections)]


def resolve(values: Values, more: Iterable[type[Section]] = ()) -> Recipe:
    """A whole recipe from some of its values. An unknown key or an impossible pairing is refused."""
    name = "+".join(names(str(values.get("method", "auto"))))
    method = find(name)
    recipe = Recipe([*sections(name), *more], {**method.defaults, **values, "method": name})
    method.check(recipe)
    for wrapper in wrappers(name).values():
        wrapper.check(recipe)
    if method.keeps_inputs and recipe[ProbeSpec].keep != "inputs":
        raise PerdureError(
            f"{name} stores examples to replay, which probe.keep={recipe[ProbeSpec].keep} forbids. "
            "Choose a recipe with no memory, such as auto."
        )
    if recipe[ProbeSpec].keep == "features" and not method.frozen:
        raise PerdureError(
            f"probe.keep=features needs a frozen backbone, and {name} trains it, which makes stored features stale. "
            "Keep the inputs, or keep nothing and give each update a --holdout."
        )
    return recipe


def build(recipe: Recipe) -> Method:
    name = recipe[General].method
    method = find(name)(recipe)
    method.wrappers.update({key: kind(recipe) for key, kind in wrappers(name).items()})
    return method
