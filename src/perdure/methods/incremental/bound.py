"""Merge-and-Bound."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from torch import Tensor

from perdure.core.method import Method, Wrapper
from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Fit, Stage
from perdure.core.state import Shelf, assign
from perdure.core.task import Task
from perdure.errors import PerdureError
from perdure.methods.finetune import Finetune
from perdure.methods.incremental.bound_spec import BoundSpec
from perdure.methods.replay.rehearsal import Rehearsal
from perdure.ops.augment import augmented
from perdure.ops.ball import length
from perdure.ops.merging import Weights, between, fitted
from perdure.parts.average import Average
from perdure.parts.distillation import COPY_TEACHER
from perdure.parts.radius import Radius
from perdure.parts.rows import absent, rows_by_class
from perdure.parts.statistics import refresh
from perdure.settings.recipe import Recipe
from perdure.settings.spec import General

RIVALS = {"became", "connector", "joint", "mean-imm", "mode-imm"}
"""These load weights of their own before or after training."""


class Bound(Wrapper):
    """Merge-and-Bound: start each task from the mean of all earlier ones, stay near it, and average along the way.

    Kim, Jang and Han, 2025. The model that is served is the latest task's average, and the base is only where the next
    task starts. The authors' code and settings are not published, so the order of the steps, the exact form of the
    bound and the radius that finds itself are this project's own.
    """

    sections, hosts = (BoundSpec,), Finetune

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.spec = recipe[BoundSpec]
        self.base, self.average, self.radius = Shelf(), Average(), Radius()

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        if None not in (recipe[BoundSpec].radius, recipe[BoundSpec].relative_radius):
            raise PerdureError("Set bound.radius or bound.relative_radius, and the other to unset.")
        if rivals := RIVALS & {*recipe[General].method.split("+")}:
            raise PerdureError(f"bound and {min(rivals)} each decide which weights a task has. Choose one of them.")

    def origin(self) -> Weights:
        return self.base.tensors() if self.spec.across else {}

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        net.regroup_copy(self.base, regrouping)

    def edit(self, plan: list[Stage], host: Method, net: Net, task: Task) -> list[Stage]:
        spec, plan = self.spec, list(plan)
        place, fit = [(i, x) for i, x in enumerate(plan) if isinstance(x, Fit) and x.phase == "learn"][-1]
        statistics = partial(self._statistics, host, fit)
        if task.index or spec.average_first_from is not None:
            plan[place : place + 1] = [
                replace(fit, parts=(*fit.parts, _EachEpoch(self._after_epoch))),
                Do("take the average", "learn", self._settle),
                *([Do("refresh the statistics", "learn", statistics)] if spec.within or spec.bounded else []),
            ]
        if task.index:
            names = [stage.name for stage in plan]
            start = names.index(COPY_TEACHER) + 1 if COPY_TEACHER in names and spec.teacher == "previous" else 0
            entry = [Do("start from the base", "prepare", partial(self._start, fit))]
            if spec.across and plan[start].phase == "prepare":
                # The host is about to read the base's features, and the running statistics are the last model's.
                entry.append(Do("fit the base's statistics", "prepare", statistics))
            plan[start:start] = entry
        return [*plan, Do("merge into the base", "consolidate", partial(self._advance, host))]

    def _start(self, fit: Fit, net: Net, task: Task) -> None:
        """The base takes in the new classes' rows, so that it has the net's shapes until the task ends."""
        live = _weights(net)
        if self.spec.across:
            base = self.base.tensors()
            assign(net, {name: fitted(base, name, x, x) for name, x in live.items() if name in base})
        self.base.put(live)
        given = self.spec.radius is not None or self.spec.relative_radius is not None
        effort = fit.train.epochs * fit.batches(task) * fit.train.rates(net.backbone.pretrained)[0]
        self.radius.begin(fit.train.epochs, effort if self.spec.bounded and not given else None)

    def _after_epoch(self, step: Step) -> None:
        spec, epoch, epochs = self.spec, step.epoch + 1, step.train.epochs
        if epoch <= (trial := int(self.radius.trial)):
            self.radius.measure(*self._bounded(step.net, step.task))
        if epoch < trial:
            return
        due = epoch % spec.bound_every == 0 or epoch in (trial, epochs)
        if due and self._enforce(step.net, step.task) and not spec.keep_momentum:
            step.forget_momentum()
        skipped = spec.average_from if step.task.index else spec.average_first_from or 0
        if spec.within and epoch % spec.average_every == 0 and epoch > skipped * epochs:
            self.average.add(step.net)

    def _settle(self, net: Net, task: Task) -> None:
        if not self.average.count and not self.radius.record():
            self._enforce(net, task)  # a plateau ended the stage before its first check
        self.average.hand_over(net)

    def _enforce(self, net: Net, task: Task) -> bool:
        if not (self.spec.bounded and task.index):
            return False
        (weights, centre), radius = self._bounded(net, task), self.spec.radius
        if radius is None:
            share = self.spec.relative_radius
            radius = self.spec.reach * float(self.radius.size) if share is None else share * length(centre)
        return self.radius.enforce(weights, centre, radius)

    def _bounded(self, net: Net, task: Task) -> tuple[list[Tensor], list[Tensor]]:
        """The backbone and the old classes' rows: views of the net's, and of the base's."""
        live, spans = _weights(net), absent(net, task)
        pairs = [(x, self.base[name]) for name, x in live.items() if name.startswith("backbone.")]
        pairs += [(live[name][span], self.base[name][span]) for name in _rows(net) for span in spans]
        return [weight for weight, _ in pairs], [middle for _, middle in pairs]

    def _statistics(self, host: Method, fit: Fit, net: Net, task: Task) -> None:
        batches = self._balanced(host, fit, task) if self.spec.statistics_balanced else fit.inputs(net, task)
        changed = (
            augmented(x.to(net.device), fit.train.augment) for x in islice(batches, self.spec.statistics_batches)
        )
        refresh(net, fit.trained_norms(net), changed, self.spec.statistics)

    def _balanced(self, host: Method, fit: Fit, task: Task) -> Iterator[Tensor]:
        examples = host.memory.beside(task.train) if isinstance(host, Rehearsal) else task.train
        drawn = (1 / examples.labels.bincount()[examples.labels]).multinomial(len(examples), replacement=True)
        return (examples.inputs[rows] for rows in drawn.split(fit.train.batch_size))

    def _advance(self, host: Method, net: Net, task: Task) -> None:
        spec, base, live, rows = self.spec, self.base.tensors(), _weights(net), _rows(net)
        host.inside.bound = self.radius.record()
        merged = {name: weight.clone() for name, weight in live.items()}
        if task.index and spec.across:
            share = spec.moving or max(1 / (task.index + 1), spec.least_share)
            shared = [name for name in live if name.startswith("backbone.") or spec.scale == "merged"]
            merged |= between(base, {name: live[name] for name in shared if name not in rows}, share)
            for span in absent(net, task) if spec.old_rows == "base" else ():
                for name in rows:
                    merged[name][span] = base[name][span]
        self.base.clear()
        self.base.put(merged)


class _EachEpoch(Part):
    def __init__(self, action: Callable[[Step], None]) -> None:
        super().__init__()
        self.action = action

    def epoch_end(self, step: Step) -> None:
        self.action(step)


def _weights(net: Net) -> dict[str, Tensor]:
    """The trained weights, without any that a host adds to the head for one task."""
    rows = _rows(net)
    return {
        name: weight.detach()
        for name, weight in net.named_parameters()
        if weight.requires_grad and (name.startswith("backbone.") or name in rows or not weight.ndim)
    }


def _rows(net: Net) -> list[str]:
    return [f"head.{name}" for name in rows_by_class(net.head)]
