"""Settings under which any recipe runs on small generated images."""

from typing import Any

from perdure.methods import registry
from perdure.settings.spec import TrainSpec

SIZE = (32, 32)


def settings(recipe: str) -> dict[str, Any]:
    """`trend` needs three epochs."""
    trained = {"train.epochs": 3} if TrainSpec in registry.sections(recipe) else {}
    return {"backbone": "convnet-slim", "image_size": SIZE[0], "benchmark.watched": 0} | trained
