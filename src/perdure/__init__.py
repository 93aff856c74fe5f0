"""Teach a deployed classifier new classes without forgetting the old ones, and prove it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from perdure.errors import PerdureError

if TYPE_CHECKING:
    from perdure.api.audits import audit, compare
    from perdure.api.catalogue import backbones, describe, recipes, register
    from perdure.api.demonstration import demo
    from perdure.api.editing import drop_classes, merge_classes
    from perdure.api.estimator import Classifier
    from perdure.api.experiments import grid, run
    from perdure.api.exporting import export
    from perdure.api.history import classes, log, rename_class, rollback
    from perdure.api.learning import learn
    from perdure.api.merging import add_classes, merge
    from perdure.api.pruning import prune
    from perdure.api.reporting import report
    from perdure.api.serving import Model, evaluate, load, predict

__all__ = [
    "Classifier",
    "Model",
    "PerdureError",
    "add_classes",
    "audit",
    "backbones",
    "classes",
    "compare",
    "demo",
    "describe",
    "drop_classes",
    "evaluate",
    "export",
    "grid",
    "learn",
    "load",
    "log",
    "merge",
    "merge_classes",
    "predict",
    "prune",
    "recipes",
    "register",
    "rename_class",
    "report",
    "rollback",
    "run",
]
_HOMES = {
    "audits": ("audit", "compare"),
    "catalogue": ("backbones", "describe", "recipes", "register"),
    "demonstration": ("demo",),
    "editing": ("drop_classes", "merge_classes"),
    "estimator": ("Classifier",),
    "experiments": ("grid", "run"),
    "exporting": ("export",),
    "history": ("classes", "log", "rename_class", "rollback"),
    "learning": ("learn",),
    "merging": ("add_classes", "merge"),
    "pruning": ("prune",),
    "reporting": ("report",),
    "serving": ("Model", "evaluate", "load", "predict"),
}


def __getattr__(name: str) -> Any:
    """Each verb is imported on first use, so that those which need no torch never wait for it."""
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"perdure.api.{home}"), name)
    raise AttributeError(f"module 'perdure' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
