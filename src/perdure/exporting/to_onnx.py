"""The ONNX export, which is handed over only once it has given perdure's answers."""

from typing import NamedTuple

from perdure import progress
from perdure.core.net import Head, Net
from perdure.data.probe import Probe
from perdure.errors import PerdureError
from perdure.exporting import graph, trial
from perdure.exporting.tokenizer import standalone
from perdure.nets.text import TextBackbone
from perdure.store.records import Version
from perdure.store.store import Store

CHECKED, CHECKED_INT8, FEWEST_INT8 = 16, 256, 10
CLOSE = 0.05
"""In probability. Two libraries' resizing can differ by a grey level, and a wrong graph differs by far more."""
LEAST_AGREEMENT = 0.97
OTHERWISE = "--format safetensors exports the weights of any model."


class Checked(NamedTuple):
    content: bytes
    tokenizer: str | None
    inputs: int
    """How many of the probe's inputs it answered."""
    agreed: int
    """For how many of those it gave perdure's label."""


def convert(store: Store, version: Version, net: Net, int8: bool, tokenizer_name: str) -> Checked:
    backbone = net.backbone
    if backbone.intake.kind == "text" and not isinstance(backbone, TextBackbone):
        raise PerdureError(
            f"This backbone has no tokenizer to export. ONNX takes text backbones from Hugging Face.\n{OTHERWISE}"
        )
    if backbone.intake.kind == "text" and type(net.head).read is not Head.read:
        raise PerdureError(
            f"A model of texts with the recipe {version.recipe['method']} cannot be exported to ONNX.\n{OTHERWISE}"
        )
    items = _probe(store, version, net, int8)
    tokenizer = standalone(backbone) if isinstance(backbone, TextBackbone) else None
    try:
        content = graph.build(net, int8, {"tokenizer": tokenizer_name} if tokenizer else {}).SerializeToString()
        ours, exported = trial.run(content, tokenizer, net, items or trial.made_up_inputs(net))
    except PerdureError:
        raise
    except Exception as error:  # torch, onnx and onnxruntime each have their own
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise PerdureError(
            f"This model ({version.recipe['method']}) cannot be exported to ONNX: {cause}\n{OTHERWISE}"
        ) from error
    agreed, gap = int((ours.argmax(1) == exported.argmax(1)).sum()), abs(ours - exported).max()
    if int8 and agreed < LEAST_AGREEMENT * len(items):
        raise PerdureError(
            f"With int8 weights, {len(items) - agreed} of {len(items)} probe inputs get another label, and at most "
            f"{1 - LEAST_AGREEMENT:.0%} may. Nothing was written. Export without --int8."
        )
    if not int8 and not gap <= CLOSE:
        raise PerdureError(f"The export's probabilities differ from the model's by {gap:.2f}, so it was not written.")
    return Checked(content, tokenizer.to_str() if tokenizer else None, len(items), agreed if items else 0)


def _probe(store: Store, version: Version, net: Net, int8: bool) -> list[object]:
    items = []
    try:
        items = trial.probe_inputs(store, Probe.load(store, version.files), net, CHECKED_INT8 if int8 else CHECKED)
    except PerdureError as error:
        progress.note(f"The probe cannot be read. {error}")
    if int8 and len(items) < FEWEST_INT8:
        raise PerdureError(
            f"--int8 is checked on the probe, which has {len(items)} inputs and needs {FEWEST_INT8}. Leave it out."
        )
    return items
