"""Net: a backbone, and a head that grows by class name."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure import progress
from perdure.core import ranks
from perdure.core.regrouping import Regrouping
from perdure.core.state import Shelf, assign
from perdure.core.task import Examples, Task, contest
from perdure.errors import DivergedError, PerdureError
from perdure.ops.kernels import PackedLinear, autocast, fast_dtype
from perdure.settings.spec import Intake, Precision

Encoder = Callable[[Tensor], Tensor]
BLOCK = 2048
"""How many examples' features are worked on at a time."""
ENOUGH_EXAMPLES, ENOUGH_CLASSES = 20, 5
"""Held-out examples that can stand for all of a model's classes."""
BatchNorm = nn.modules.batchnorm._BatchNorm
NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


class Backbone(nn.Module, ABC):
    """Turns a batch of inputs into (batch, width) features."""

    intake: Intake
    width: int
    pretrained = True
    mixed_precision = True
    """Whether bfloat16 is both safe and faster for this network."""
    plain_layers = False
    """Every weight belongs to a linear, convolution or BatchNorm layer that is called once, with a row an input."""
    chunk = 16
    """How many inputs to encode at a time."""

    @property
    def batch_statistics(self) -> bool:
        """An input's features depend on the others in its batch, even when nothing is being trained."""
        return any(isinstance(layer, BatchNorm) and layer.running_mean is None for layer in self.modules())

    @property
    def reach(self) -> str:
        """How much of a text it reads, in words."""
        return f"{self.intake.size:,} characters"

    def cuts(self, texts: Sequence[str]) -> int:
        """How many of these texts, which the intake has left whole, it would not read to the end."""
        return 0

    def last(self, blocks: int) -> list[str] | None:
        """The names of the tensors that act after all but its last blocks. None if it cannot be divided so."""
        return None

    @abstractmethod
    def collate(self, items: Sequence[Any]) -> Tensor:
        """Stack inputs, as the intake leaves them, into the tensor that `forward` takes."""


class Head(nn.Module, ABC):
    """Turns (batch, width) features into (batch, classes) scores."""

    @abstractmethod
    def grow(self, classes: int) -> None:
        """Make room for this many classes in all. Existing ones keep their place."""

    def regroup(self, regrouping: Regrouping) -> None:
        """Keep a row for each of the new classes alone."""
        raise PerdureError(f"The head {type(self).__name__} cannot merge or drop classes: it defines no `regroup`.")

    def regrouped(
        self, tensors: Mapping[str, Tensor], regrouping: Regrouping, prefix: str = "head."
    ) -> dict[str, Tensor]:
        """Those of the tensors that are named and shaped as its own, as `regroup` would leave them."""
        shapes = {name: tensor.shape for name, tensor in self.state_dict(prefix=prefix).items()}
        alike, twin = [name for name, x in tensors.items() if shapes.get(name) == x.shape], copy.deepcopy(self)
        assign(twin, {name.removeprefix(prefix): tensors[name] for name in alike})
        twin.regroup(regrouping)
        after = twin.state_dict(prefix=prefix)
        return {name: after[name] for name in alike}

    def views(self) -> list[int]:
        """The ways in which it reads the backbone. To predict, it takes their features side by side."""
        return [0]

    def read(self, backbone: nn.Module, inputs: Tensor, view: int | None = None) -> Tensor:
        """The features in one view, or in the one that is being trained."""
        return backbone(inputs)


class Net(nn.Module):
    temperature: Tensor
    """Scores divided by this are calibrated logits."""
    tuned_on: Tensor
    """How many held-out examples set the temperature."""
    familiar: Tensor
    """What marks an input unknown. It is packed as bytes, so that no merge of weights takes it for one."""

    def __init__(
        self, backbone: Backbone, head: Head, classes: Sequence[str] = (), precision: Precision = "auto"
    ) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head
        self.classes = list(classes)
        self.precision: Precision = precision if backbone.mixed_precision else "float32"
        self.register_buffer("temperature", torch.ones(()))
        self.register_buffer("tuned_on", torch.zeros((), dtype=torch.long))
        self.register_buffer("familiar", torch.empty(0, dtype=torch.uint8))

    @property
    def device(self) -> torch.device:
        return self.temperature.device

    def grow(self, names: Iterable[str]) -> None:
        self.classes = list(dict.fromkeys([*self.classes, *names]))
        self.head.grow(len(self.classes))

    def regroup_copy(self, shelf: Shelf, regrouping: Regrouping, prefix: str = "head.") -> None:
        """Regroup the head's part of a shelf that has a value for each of the net's weights."""
        shelf.put(self.head.regrouped(shelf.tensors(), regrouping, prefix))

    def seen(self, task: Task) -> int:
        """How many classes have had examples, once the task has. A head may already have outputs for later ones."""
        names = set(task.classes)
        return max([task.known, *(place for place, name in enumerate(self.classes, 1) if name in names)])

    def can_tune_on(self, held_out: Examples) -> bool:
        """Whether these examples should replace the earlier choice of settings. A few of one class must not."""
        covered = len(held_out.labels.unique()) >= min(ENOUGH_CLASSES, len(self.classes))
        return (covered and len(held_out) >= ENOUGH_EXAMPLES) or len(held_out) > int(self.tuned_on)

    def features(self, inputs: Tensor) -> Tensor:
        """The backbone's features in float32, with a gradient."""
        with autocast(self.device, fast_dtype(self.device, self.precision)):
            return self.head.read(self.backbone, inputs).float()

    def forward(self, inputs: Tensor) -> Tensor:
        """Scores as training sees them. `scores` gives those that are served."""
        return self.head(self.features(inputs))

    def norm_weights(self) -> set[str]:
        """The names of the scales and shifts of the backbone's normalisation layers."""
        layers = self.backbone.named_modules(prefix="backbone")
        return {name for path, each in layers if isinstance(each, NORMS) for name, _ in each.named_parameters(path)}

    def chunks(self, count: int) -> tuple[Tensor, ...]:
        """So many rows, in nearly equal batches that suit the backbone."""
        return torch.arange(count).tensor_split(math.ceil(count / self.backbone.chunk)) if count else ()

    @contextmanager
    def measuring(self, dropout: bool = False) -> Iterator[None]:
        """Inside, a forward pass changes no running statistic."""
        modes = {module: module.training for module in self.modules()}
        for module in modes:
            module.training = dropout and not isinstance(module, NORMS)
        try:
            yield
        finally:
            for module, mode in modes.items():
                module.training = mode

    def fast_backbone(self) -> Backbone:
        """A twin for inference, valid until the weights next change. Using it alters no mode and no buffer."""
        dtype = fast_dtype(self.device, self.precision)
        twins: dict[int, Any] = {id(weight): weight for weight in self.backbone.parameters()}
        if self.backbone.mixed_precision:
            twins |= {id(m): PackedLinear(m, dtype) for m in self.backbone.modules() if type(m) is nn.Linear}
        return copy.deepcopy(self.backbone, twins).eval()

    def encoder(self, checked: bool = True) -> Encoder:
        """Features from the fast backbone. To check that they are finite, the host must wait for a GPU."""
        device, dtype = self.device, fast_dtype(self.device, self.precision)
        twin, views = self.fast_backbone(), self.head.views()

        def encode(inputs: Tensor) -> Tensor:
            with torch.no_grad(), autocast(device, dtype):
                inputs = inputs.to(device)
                features = torch.cat([self.head.read(twin, inputs, view).float() for view in views], 1)
            if checked and not features.isfinite().all():
                raise DivergedError(
                    "The backbone gave features that are not finite numbers. "
                    "Check its weights, or lower train.lr if it was trained."
                )
            return features

        return encode

    def encode(self, examples: Examples, rows: int = BLOCK) -> Iterator[tuple[Tensor, Tensor]]:
        """Features and labels, at most `rows` at a time, so that memory does not grow with the examples."""
        if not len(examples):
            return
        blocks = torch.arange(len(examples)).split(rows)
        if examples.encoded:
            for block in blocks:
                yield examples.inputs[block].to(self.device), examples.labels[block].to(self.device)
            return
        encode, width = self.encoder(), self.backbone.width * len(self.head.views())
        with progress.bar("Encoding", len(examples)) as advance:
            for block in blocks:
                features = torch.zeros(len(block), width, device=self.device)
                for place, chunk in enumerate(block.split(self.backbone.chunk)):
                    if ranks.is_mine(place):
                        features[chunk - block[0]] = encode(examples.inputs[chunk])
                    advance(len(chunk))
                ranks.add_up_(features)
                if examples.listener:
                    examples.listener(block, features)
                yield features, examples.labels[block].to(self.device)

    def all_features(self, examples: Examples) -> Tensor:
        """(examples, width) features, on the CPU."""
        blocks = [features.cpu() for features, _ in self.encode(examples)]
        return torch.cat([torch.empty(0, self.backbone.width * len(self.head.views())), *blocks])

    def encoded(self, examples: Examples) -> Examples:
        """The examples as features, which hold until the backbone next changes."""
        return examples if examples.encoded else Examples(self.all_features(examples), examples.labels, encoded=True)

    @torch.no_grad()
    def scores(self, examples: Examples) -> Tensor:
        """Uncalibrated (examples, classes) scores, on the CPU."""
        order = None
        if self.backbone.batch_statistics:
            # Examples come sorted by class, and the statistics of one class would erase what marks it out.
            order = torch.randperm(len(examples), generator=torch.Generator().manual_seed(0))
            examples = examples.take(order)
        with self.measuring():
            blocks = [self.head(features).cpu() for features, _ in self.encode(examples)]
        scores = torch.cat([torch.empty(0, len(self.classes)), *blocks])
        return scores if order is None else scores[order.argsort()]

    def loss(self, examples: Examples, heads: Tensor | None) -> float:
        """The mean cross-entropy. `heads` is the task's."""
        scores = contest(self.scores(examples), examples.labels, None if heads is None else heads.cpu())
        return float(F.cross_entropy(scores, examples.labels))
