"""The processes that share one run. Each holds the whole state and draws the same random numbers, and they divide the
passes through the backbone. In a process that is alone, all of this does nothing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, cast

import torch
from torch import Tensor, distributed

from perdure.core.streams import stream

rank, count = 0, 1


@contextmanager
def joined() -> Iterator[None]:
    """Inside, work is divided among torch's default group. Outside, a caller's own group is none of perdure's."""
    global rank, count
    rank, count = distributed.get_rank(), distributed.get_world_size()
    try:
        yield
    finally:
        rank, count = 0, 1


def is_mine(place: int) -> bool:
    """Whether this process takes the batch at this place of a pass."""
    return place % count == rank


def own_chance(*place: int | str) -> AbstractContextManager[None]:
    """For dropout on a process's own rows, which must leave the stream that all share where it was."""
    return nullcontext() if count == 1 else stream(torch.initial_seed(), rank, *place)


def add_up_(tensor: Tensor) -> Tensor:
    """In place, the sum over the processes."""
    if count > 1:
        distributed.all_reduce(tensor)
    return tensor


def added_up(tensors: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """The sums by name. A process that had no batch has no names."""
    if count == 1:
        return tensors
    kinds = gathered({name: (x.shape, x.dtype) for name, x in tensors.items()})
    zeros = {name: torch.zeros(shape, dtype=dtype) for each in kinds for name, (shape, dtype) in each.items()}
    return {name: add_up_(tensors.get(name, zero).to(device).contiguous()) for name, zero in zeros.items()}


def gathered[T](value: T) -> list[T]:
    """Every process's value, by rank. It returns once all have come this far."""
    values: list[Any] = [value] * count
    if count > 1:
        distributed.all_gather_object(values, value)
    return cast(list[T], values)
