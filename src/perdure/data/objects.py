"""The data sets of torch and of Hugging Face, told apart without importing either: their owner already has."""

import sys
from typing import Any

from perdure.data.columns import Wanted
from perdure.data.source import Source


def is_data_set(data: Any) -> bool:
    return _of_hugging_face(data) or _is(data, "torch.utils.data", "Dataset", "DataLoader")


def read_data_set(data: Any, split: str | None, wanted: Wanted) -> Source:
    """`split` is the one to take, if there are several."""
    if _of_hugging_face(data):
        from perdure.data import hub_sets

        return hub_sets.read(data, split, wanted)
    from perdure.data import torch_sets

    return torch_sets.read(data, wanted)


def _of_hugging_face(data: Any) -> bool:
    return _is(data, "datasets", "Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")


def _is(data: Any, library: str, *names: str) -> bool:
    return any(isinstance(data, getattr(sys.modules.get(library), name, ())) for name in names)
