"""Joining models that were taught different classes from one backbone."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from perdure import progress
from perdure.auditing.merged import Merged
from perdure.core.state import assign
from perdure.data.spool import Spool
from perdure.engine.joining import weights
from perdure.engine.joining.held_out import HeldOut, Past
from perdure.engine.joining.members import Member, all_classes, check_alike
from perdure.engine.unknown import upkeep
from perdure.errors import PerdureError
from perdure.methods.adaptive.auto import Auto
from perdure.methods.frozen.closed_form import ClosedForm
from perdure.settings.limits import check_class_count
from perdure.settings.spec import General
from perdure.store.marks import Marks
from perdure.store.writer import Writer


def join(
    writer: Writer,
    members: Sequence[Member],
    rule: str | None,
    scale: float | None,
    module: nn.Module | None,
    device: torch.device,
) -> Merged:
    first, opened = members[0], partial(Member.open, module=module, device=device)
    for other in members[1:]:
        check_alike(first, other)
    classes, result = all_classes(members), opened(first)
    check_class_count(classes, "Merge fewer models.")
    result.check_servable()
    # What two copies of one model both learned before they parted counts once.
    shared = [member.shared_with(members[:place]) for place, member in enumerate(members)]
    signed = [(member, 1) for member in members] + [(member, -1) for member in shared if member and member.classes]
    past = _past(members, shared, classes)
    result.net.grow(classes)

    def places(member: Member) -> torch.Tensor:
        return torch.from_numpy(member.places(classes))

    with closing(Spool(writer.scratch, result.net.backbone)) as spool:
        if isinstance(result.method, ClosedForm):
            if rule or scale:
                raise PerdureError("These models' statistics add up exactly, so they take no --rule and no --scale.")
            assign(result.net.backbone, top := weights.common_top(members))
            held, parts = HeldOut(members, result, spool), list[Any]()
            for member, sign in signed:
                learner = opened(member)
                if top and isinstance(learner.method, Auto):
                    upkeep.carry(learner.net, *learner.method.move(learner.net, top))
                learner.net.backbone = result.net.backbone
                parts.append((learner.method, learner.net, places(member), sign))
            result.method.join(result.net, parts, held.examples)
            return held.commit(
                writer, past, f"the summed statistics of {len(members)} models", [part[1:] for part in parts]
            )

        rule = rule or weights.usual_rule(result)
        if scale and rule not in weights.ON_VECTORS:
            raise PerdureError(f"The rule {rule} takes no --scale. Those that do are {', '.join(weights.ON_VECTORS)}.")
        common = [first.shared_with([other]) for other in members[1:]]
        base = min(filter(None, common), key=lambda each: each.version.number) if all(common) else None
        seeds = {member.version.recipe["seed"] for member in members}
        if not (result.net.backbone.pretrained or base) and len(seeds) > 1:
            raise PerdureError(
                f"The models started from different random weights, since they have the seeds {sorted(seeds)}. "
                f"Create them with one seed, or with a pretrained backbone in place of "
                f"{result.method.recipe[General].backbone}."
            )
        result, learners = weights.successor(result), [opened(member) for member in members]
        how = weights.join_backbones(
            result,
            learners,
            opened(replace(base, regrouping=None)) if base and rule in weights.ON_VECTORS else None,
            rule,
            scale,
        )
        weights.join_heads(result, learners, [places(member) for member in members])
        nets = [(learner.net, places(member), 1) for learner, member in zip(learners, members, strict=True)]
        return HeldOut(members, result, spool).commit(writer, past, f"{len(members)} models merged by {how}", nets)


def _past(members: Sequence[Member], shared: Sequence[Member | None], classes: Sequence[str]) -> Past:
    examples, tasks, ledgers = np.zeros(len(classes), np.int64), [], list[Marks]()
    for member, ancestor in zip(members, shared, strict=True):
        places, ledger = member.places(classes), member.learned(classes)
        examples[places] += member.examples
        own = member.tasks()
        if ancestor:
            examples[ancestor.places(classes)] -= ancestor.examples
            own = own[len(ancestor.tasks()) :]
            ledger = ledger[~np.isin(ledger.pairs(), ancestor.learned(classes).pairs())]
        tasks += [tuple(places[list(task)].tolist()) for task in own]
        if twice := np.isin(ledger.fingerprints, Marks.joined(ledgers).fingerprints).sum():
            progress.note(
                f"{twice:,} examples of {member.store.path} are in an earlier model too, and may count twice."
            )
        ledgers.append(ledger)
    return Past(None, Marks.joined(ledgers), examples, tuple(tasks))
