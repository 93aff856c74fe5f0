"""Where a run stands, and the state that it needs to go on from there."""

from collections import defaultdict
from pathlib import Path

from torch import Tensor, nn

from perdure.auditing.runs import Epoch, Inside
from perdure.core import state
from perdure.errors import PerdureError
from perdure.files import atomic
from perdure.settings.spec import Spec

Optimiser = dict[int, dict[str, Tensor]]


class Position(Spec):
    task: int = 0
    stage: str | None = None
    """None before the task has begun."""
    epoch: int = 0
    classes: tuple[str, ...] = ()
    seconds: float = 0.0
    peak_bytes: int = 0
    epochs: tuple[Epoch, ...] = ()
    """Like the two costs, those of this task so far."""
    inside: Inside | None = None
    choices: tuple[str, ...] = ()


def save(path: Path, module: nn.Module, position: Position, optimiser: Optimiser) -> None:
    """Only the owner can read it, since a method's memory may hold inputs."""
    more = {f"optimiser.{index}.{name}": x for index, slots in optimiser.items() for name, x in slots.items()}
    content = state.dump(module, position=state.as_tensor(position.model_dump_json().encode()), **more)
    atomic.write(path, content, private=True)


def load(path: Path, module: nn.Module) -> tuple[Position, Optimiser]:
    content = path.read_bytes()
    try:
        tensors = state.load(content)
        position = Position.model_validate_json(state.as_bytes(tensors.pop("position")))
    except Exception as error:  # safetensors has its own
        raise PerdureError(f"{path} is damaged. Delete it, and the run starts again from its first task.") from error
    optimiser: Optimiser = defaultdict(dict)
    for key in [key for key in tensors if key.startswith("optimiser.")]:
        _, index, name = key.split(".")
        optimiser[int(index)][name] = tensors.pop(key)
    state.restore(module, tensors)
    return position, dict(optimiser)
