"""Merging a model's classes, and dropping some."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import torch
from torch import nn

from perdure.auditing.merged import Merged
from perdure.core.net import Net
from perdure.core.regrouping import DROPPED, Regrouping
from perdure.core.task import Examples
from perdure.data.spool import Spool
from perdure.engine.joining.held_out import HeldOut, Past
from perdure.engine.joining.members import Member
from perdure.errors import listing
from perdure.methods.frozen.closed_form import ClosedForm
from perdure.ops.calibration import calibrate
from perdure.store.marks import Marks
from perdure.store.writer import Writer

GAINS, LIFTS = (1.5, 1.0, 2.0), (0, 1, 2, 4, 6, 8)
"""Those that are tried for a merged class's trained weights, the lifts in calibrated logits. The first pair serves
where the probe lacks the class."""


def edit(
    writer: Writer, merged: Mapping[str, str], dropped: Sequence[str], module: nn.Module | None, device: torch.device
) -> Merged:
    """`merged` leads from classes to those that take them in. The classes that stay keep their order."""
    version = writer.version()
    classes = tuple(name for name in version.classes if name not in merged and name not in dropped)
    positions = {name: place for place, name in enumerate(classes)}
    places = tuple(positions.get(merged.get(name, name), DROPPED) for name in version.classes)
    regrouping, learner = Regrouping(classes, torch.tensor(places)), Member(writer, version).open(module, device)
    learner.check_servable()
    member, net, method = Member(writer, version, regrouping), learner.net, learner.method
    with closing(Spool(writer.scratch, net.backbone)) as spool:
        held = HeldOut([member], learner, spool)
        if isinstance(method, ClosedForm):
            learner.regroup(regrouping)
            method.join(net, [(method, net, torch.arange(len(classes)), 1)], held.examples)
        else:
            learner.regroup(_tuned(regrouping, net, held.examples))
        past = Past(version.number, Marks.joined([]), member.examples, (), places, dict(merged), tuple(dropped))
        done = [f"merged {name!r} into {into!r}" for name, into in merged.items()]
        return held.commit(writer, past, ", ".join([*done, *([f"dropped {listing(dropped)}"] if dropped else [])]))


def _tuned(regrouping: Regrouping, net: Net, held_out: Examples) -> Regrouping:
    """With the gain and the lift that have the least log loss on the held-out examples."""
    trials = [replace(regrouping, gain=gain, lift=lift * float(net.temperature)) for gain in GAINS for lift in LIFTS]
    if not regrouping.merged.keys() & {*held_out.labels.tolist()}:
        return trials[0]
    losses = []
    for trial in trials:
        twin = Net(net.backbone, copy.deepcopy(net.head), trial.classes, net.precision).to(net.device)
        twin.head.regroup(trial)
        held_out = twin.encoded(held_out)
        losses.append(calibrate(twin.scores(held_out), held_out.labels).loss)
    return trials[losses.index(min(losses))]
