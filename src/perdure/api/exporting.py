"""export: the current version as files to ship."""

import os
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import nn

from perdure.api.arguments import as_model, check_flags, check_names
from perdure.api.outputs import writable, write
from perdure.engine.learner import Learner
from perdure.errors import PerdureError
from perdure.exporting import to_safetensors
from perdure.methods import registry
from perdure.reports.story import read_story
from perdure.settings.spec import Spec
from perdure.store.store import Store

FORMATS = ("onnx", "safetensors")


class Exported(Spec):
    version: int
    files: list[Path]
    checked: int = 0
    """How many of the probe's inputs the export was run on."""
    agreed: int = 0
    """For how many of them it gave the model's own label."""


def export(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    format: str | None = None,
    int8: bool = False,
    backbone: nn.Module | None = None,
) -> Exported:
    """Write the file `out`, with a tokenizer or a model card beside it. Its suffix picks the format."""
    check_flags(int8=int8)
    check_names(format=format)
    store = Store(as_model(model))
    place = writable(out, store.path, "the export", "model.onnx")
    named = place.suffix.lower().removeprefix(".")
    format = format or (named if named in FORMATS else "onnx")
    if format not in FORMATS or named in {*FORMATS} - {format}:
        raise PerdureError(f"--format is onnx or safetensors, and must fit the name {place.name}, unlike {format!r}.")
    if int8 and format != "onnx":
        raise PerdureError("--int8 applies to the format onnx.")
    if format == "onnx" and not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise PerdureError("The ONNX export needs an extra: pip install 'perdure[export]'")
    version = store.version()
    recipe = registry.resolve(version.recipe | {"precision": "float32"})
    learner = Learner.open(store, version, recipe, backbone, torch.device("cpu"))
    learner.check_servable()
    files, counts = {}, {}
    if format == "onnx":
        from perdure.exporting.to_onnx import convert

        beside = place.with_name(f"{place.stem}.tokenizer.json")
        checked = convert(store, version, learner.net, int8, beside.name)
        files = {place: checked.content} | ({beside: checked.tokenizer.encode()} if checked.tokenizer else {})
        counts = {"checked": checked.inputs, "agreed": checked.agreed}
    else:
        story = read_story(store)
        card = to_safetensors.card(version, story.lineage, learner.net.backbone.intake.kind)
        files[place] = to_safetensors.weights(version, story.current, learner.net)
        files[place.with_name(f"{place.stem}.card.md")] = card.encode(errors="replace")
    # The main file comes last, so that whoever finds it finds the rest.
    for path in reversed([writable(path, store.path, "the export", "model.onnx") for path in files]):
        write(path, files[path])
    return Exported(version=version.number, files=list(files), **counts)
