"""Giving a model classes of which it has no example."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
import torch

from perdure.auditing.merged import Merged
from perdure.data.labels import check_case
from perdure.data.spool import Spool
from perdure.engine.joining.held_out import HeldOut, Past
from perdure.engine.joining.members import Member
from perdure.errors import PerdureError, listing
from perdure.methods.merging.experts import Experts
from perdure.settings.limits import check_class_count
from perdure.store.marks import Marks
from perdure.store.writer import Writer


def name_classes(writer: Writer, names: Sequence[str], device: torch.device) -> Merged:
    member = Member(writer, version := writer.version())
    check_class_count((*names, *version.classes), "Add fewer.")
    learner = member.open(None, device) if version.backbone["family"] == "clip" else None
    if not (learner and isinstance(learner.method, Experts) and learner.method.reads_names(learner.net)):
        raise PerdureError(
            f"{writer.path} cannot read class names. That takes a CLIP backbone, a merging recipe such as cmm, and "
            "experts.rows other than means. Teach it the classes with `learn`."
        )
    check_case(names, version.classes)
    if known := [name for name in names if name in version.classes]:
        raise PerdureError(f"The model already has {listing(known)}.")
    learner.method.meet(learner.net, names)
    past = Past(version.number, Marks.joined([]), np.pad(version.examples, (0, len(names))), ())
    with closing(Spool(writer.scratch, learner.net.backbone)) as spool:
        return HeldOut([member], learner, spool).commit(writer, past, f"{listing(names)} from their names alone")
