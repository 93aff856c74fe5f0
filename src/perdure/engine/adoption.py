"""A first version that is a checkpoint, and gives its answers."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import torch

from perdure import progress
from perdure.core.net import Net
from perdure.data.labels import as_text, clean
from perdure.data.spool import Spool
from perdure.engine.joining.held_out import HeldOut, Past
from perdure.engine.learner import Learner
from perdure.errors import PerdureError, listing
from perdure.methods import registry
from perdure.methods.frozen.adopt import Adopt
from perdure.nets import checkpoints
from perdure.settings.recipe import Values
from perdure.settings.spec import General
from perdure.store.marks import Marks
from perdure.store.writer import Writer


def adopt(writer: Writer, name: str, values: Values, device: torch.device) -> None:
    """`values` are the user's settings."""
    recipe = registry.resolve({**values, "backbone": name})
    method = registry.build(recipe)
    if not isinstance(method, Adopt):
        raise PerdureError("--from needs the recipe adopt, which keeps the checkpoint's head. Leave --recipe out.")
    if values.get("backbone") or recipe[General].image_size:
        raise PerdureError("With --from, the checkpoint settles the backbone and the image_size. Leave them out.")
    found = checkpoints.read(name)
    names = _class_names(found.names)
    net = Net(found.backbone, method.head(found.backbone.width), precision=recipe[General].precision).to(device).eval()
    method.to(device).take_over(net, names, found.weight, found.bias)
    past = Past(None, Marks.joined([]), np.zeros(len(names), np.int64), (tuple(range(len(names))),))
    with closing(Spool(writer.scratch, net.backbone)) as spool:
        HeldOut([], Learner(net, method, found.description), spool).commit(writer, past, "the checkpoint as it is")


def _class_names(written: Sequence[object]) -> list[str]:
    """A blank name becomes its output's number, and so does a library's LABEL_7. Names that are alike get it added."""
    names = [clean(as_text(name)) for name in written]
    names = [str(place) if name in ("", f"LABEL_{place}") else name for place, name in enumerate(names)]
    if names == [*map(str, range(len(names)))]:
        progress.note("The checkpoint's classes have numbers for names. `perdure classes --rename` changes those.")
    uses = Counter(name.lower() for name in names)
    distinct = [f"{name} ({place})" if uses[name.lower()] > 1 else name for place, name in enumerate(names)]
    if changed := [new for new, old in zip(distinct, names, strict=True) if new != old]:
        progress.note(
            f"Some of the checkpoint's classes share a name, so their numbers were added: {listing(changed)}."
        )
    return distinct
