"""What the merging methods share: train an expert for each task under a fixed head, then merge it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.auditing.experts import Coefficients, Expert
from perdure.core.method import Method
from perdure.core.net import Head, Net
from perdure.core.part import Part
from perdure.core.stage import Do, Fit, Phase, Stage
from perdure.core.state import as_bytes, as_tensor
from perdure.core.task import Examples, Task
from perdure.errors import PerdureError
from perdure.nets.adapted import Adapted, joined
from perdure.nets.clip import Clip
from perdure.nets.prefix import Prefixed
from perdure.nets.vision import is_tokens
from perdure.ops.merging import Weights
from perdure.parts.experts import Clipped, DecayToZero, WarmUp, adapted, features_under
from perdure.parts.fisher import FisherSpec, fisher
from perdure.parts.rivals import Among
from perdure.settings.recipe import Recipe
from perdure.settings.spec import FIXED, General, Numbers, Section, TrainSpec

MEANS_SCALE = 16.0


class ExpertSpec(Section):
    section = "experts"
    linearized: bool = Field(
        default=True, description="Train the backbone's first-order expansion in its weights.", json_schema_extra=FIXED
    )
    blocks: int | None = Field(
        default=1,
        ge=0,
        description="Train the last so many blocks of a ViT, and what follows them. 0 trains the last one's "
        "feed-forward half; unset, all the weights. Other backbones train whole.",
        json_schema_extra=FIXED,
    )
    rows: Literal["auto", "names", "means"] = Field(
        default="auto",
        description="What the fixed head is made of: CLIP's reading of the class names, or the mean pretrained feature "
        "of each class's first batch. auto takes the names if the backbone can read them.",
        json_schema_extra=FIXED,
    )
    rivals: Literal["task", "all"] = Field(
        default="task", description="The classes in the loss: the task's own, or all that the head has."
    )
    clip: float | None = Field(default=1.0, gt=0, description="The gradient's greatest norm; unset, no limit.")
    warm_up: int = Field(default=0, ge=0, description="Steps in which the rate rises, at the start of each task.")
    budgets: Numbers[Annotated[int, Field(ge=0)]] | None = Field(
        default=None,
        description="Epochs that the tasks get in turn, in place of train.epochs. The seed rotates the list, so that "
        "over as many seeds each task gets each budget. 0 trains nothing, which leaves the zero-shot model.",
    )


class Experts(Method):
    """A subclass says where an expert starts, what joins its training, and how it is merged."""

    sections: ClassVar[tuple[type[Section], ...]] = (TrainSpec, ExpertSpec)
    independent = False
    """Every expert starts from the pretrained weights."""
    previous: Tensor
    """While a task is learned, the moves of the model before it."""
    record: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.spec = recipe[ExpertSpec]
        self.examine: Callable[[int], float] | None = None
        """An experiment's measure of the net's accuracy on a task. It steers nothing."""
        self.register_buffer("previous", torch.zeros(0))
        self.register_buffer("record", torch.zeros(0, dtype=torch.uint8))

    def head(self, width: int) -> Head:
        return Adapted(width, self.spec.blocks, self.spec.linearized)

    def reads_names(self, net: Net) -> bool:
        return self.spec.rows != "means" and isinstance(net.backbone, Clip)

    def grow(self, net: Net, task: Task) -> None:
        self.meet(net, task.classes)

    def meet(self, net: Net, classes: Sequence[str]) -> None:
        """Give the net these classes. One whose name can be read needs no example."""
        head, backbone, known = adapted(net), net.backbone, len(net.classes)
        if self.spec.rows == "names" and not isinstance(backbone, Clip):
            raise PerdureError("experts.rows=names needs a CLIP backbone, and this one cannot read. Choose means.")
        if not (origin := head.origin(backbone)):
            raise PerdureError(f"{self.recipe[General].method} trains the backbone, and this one has no weights.")
        if not len(head.moves):
            head.moves = nn.Parameter(torch.zeros_like(joined(origin)))
            head.scale.fill_(backbone.scale if self.reads_names(net) else MEANS_SCALE)  # type: ignore[arg-type]
        net.grow(classes)
        if isinstance(backbone, Clip) and self.reads_names(net) and net.classes[known:]:
            head.rows[known:] = backbone.name_features(net.classes[known:])

    def plan(self, net: Net, task: Task) -> list[Stage]:
        task = replace(task, train=self._past_the_prefix(net, task.train))

        def do(name: str, phase: Phase, action: Callable[[Net, Task], None]) -> Do:
            return Do(name, phase, lambda net, _: action(net, task))

        training = [self.fit(net, task)] if self.epochs(task) else []
        return [
            do("start", "prepare", self._start),
            *training,
            do("merge", "refine", self._merge),
            *(self.refinement(net, task) if training else ()),
            do("finish", "consolidate", self.finish),
        ]

    def epochs(self, task: Task) -> int:
        budgets = self.spec.budgets or [self.recipe[TrainSpec].for_task(task.index).epochs]
        return budgets[(task.index + self.recipe[General].seed) % len(budgets)]

    def fit(self, net: Net, task: Task) -> Fit:
        spec, train, classes = self.spec, self.recipe[TrainSpec].for_task(task.index), task.train.labels.unique()
        changes: dict[str, Any] = {"epochs": self.epochs(task), "head_lr": train.rates(net.backbone.pretrained)[0]}
        parts = [*self.parts(net, task), *([Clipped(spec.clip)] if spec.clip else [])]
        # A class alone has nothing to be told from.
        parts += [Among(net, classes)] if spec.rivals == "task" and len(classes) > 1 else []
        parts += [DecayToZero()] if train.weight_decay else []
        if spec.warm_up:
            cosine, total = (
                train.schedule == "cosine",
                changes["epochs"] * math.ceil(len(task.train) / train.batch_size),
            )
            parts.append(WarmUp(spec.warm_up, total, cosine))
            changes["schedule"] = "constant" if cosine else train.schedule
        train = train.model_copy(update=changes | {"decay_head": True})
        return Fit("expert", "learn", train, tuple(parts), task.train, head_only=True)

    def parts(self, net: Net, task: Task) -> list[Part]:
        return []

    def begin(self, net: Net) -> None:
        """Put the net where the expert starts."""
        if self.independent:
            adapted(net).moves.detach().zero_()

    @abstractmethod
    def merge(self, net: Net, task: Task) -> Coefficients | None:
        """Turn the net, which is the expert, into the merged model."""

    def refinement(self, net: Net, task: Task) -> list[Stage]:
        return []

    def finish(self, net: Net, task: Task) -> None:
        # The record waits in a buffer, because a run may have been resumed since the merge.
        self.inside.expert = Expert.model_validate_json(as_bytes(self.record))
        if task.index and (found := self.inside.expert.coefficients):
            self.choices = [f"a share of {found.nominal:.0%} for this batch, which acted as {found.effective:.0%}"]
        self.previous, self.record = self.previous.new_zeros(0), self.record.new_zeros(0)

    def adopt(self, net: Net, sources: Sequence[Any]) -> None:
        """Get ready to go on from the net, which `perdure merge` has made of models with these methods."""

    def vector(self, net: Net, flat: Tensor | None = None) -> dict[str, Tensor]:
        """By the weights' names, the net's moves or anything laid out as they are. What is still empty is zero."""
        head = adapted(net)
        flat = head.moves.detach() if flat is None else flat
        return head.named(net.backbone, flat if len(flat) else torch.zeros_like(head.moves))

    def serve(self, net: Net, vector: Weights) -> None:
        adapted(net).moves.detach().copy_(joined(vector))

    def fisher(self, net: Net, task: Task) -> Tensor:
        how, batch = self.recipe[FisherSpec], self.recipe[TrainSpec].batch_size
        # Each class gets a head's number: 1 for those of this task, which alone compete as they did in training.
        own = torch.zeros(len(net.classes), dtype=torch.long).index_fill_(0, task.train.labels, 1).to(net.device)
        heads = own if self.spec.rivals == "task" and own.sum() > 1 else task.heads
        return fisher(net, task.train.sample(how.examples), how.estimator, batch, heads, only=[adapted(net).moves])

    def cached_from(self, net: Net) -> int | None:
        """The block whose inputs never change, if there is one."""
        return adapted(net).start(net.backbone) if self.recipe[TrainSpec].augment == "none" else None

    def _past_the_prefix(self, net: Net, examples: Examples) -> Examples:
        start = self.cached_from(net)
        if start is None or not len(examples) or is_tokens(examples.inputs[torch.tensor([0])]):
            return examples
        return Examples(Prefixed(examples.inputs, net, start), examples.labels)

    def _start(self, net: Net, task: Task) -> None:
        head = adapted(net)
        self.previous = head.moves.detach().clone()
        unset = task.train.take((~head.rows.any(1).cpu())[task.train.labels].nonzero()[:, 0])
        if len(unset):
            sums, still = torch.zeros_like(head.rows), torch.zeros_like(self.previous)
            with net.measuring():
                for rows in net.chunks(len(unset)):
                    features = features_under(net, unset.inputs[rows].to(net.device), still)
                    sums.index_add_(0, unset.labels[rows].to(net.device), F.normalize(features))
            head.rows += F.normalize(sums)
        self.begin(net)

    def _merge(self, net: Net, task: Task) -> None:
        accuracy = self.examine(task.index) if self.examine else None
        expert = Expert(epochs=self.epochs(task), accuracy=accuracy, coefficients=self.merge(net, task))
        self.record = as_tensor(expert.model_dump_json().encode())
