"""A net as one ONNX graph: the resizing, the backbone and the head, made apart and joined."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
import onnx
import torch
from onnx import ModelProto, compose, helper, numpy_helper
from torch import Tensor, nn

from perdure.core.net import Net
from perdure.exporting.modules import Features, Probabilities, TextFeatures
from perdure.nets.text import TextBackbone
from perdure.nets.vision import ImageBackbone, Pixels

OPSET, IR_VERSION = 18, 10
SMALLEST_ROUNDED = 1024
"""Smaller tensors stay float32."""


def build(net: Net, int8: bool, metadata: dict[str, str]) -> ModelProto:
    backbone, batch = net.backbone, {0: "batch"}
    pieces = []
    if isinstance(backbone, TextBackbone):
        ids = torch.ones(3, min(5, backbone.tokens.most - 1), dtype=torch.long)
        inputs = {"input_ids": ids, "attention_mask": ids.clone()}
        pieces.append(_traced(TextFeatures(backbone), inputs, batch | {1: "length"}, "features"))
    elif isinstance(backbone, ImageBackbone):
        pixels = torch.zeros(3, 3, backbone.pixels.size, backbone.pixels.size, dtype=torch.uint8)
        pieces += [_resizing(backbone.pixels), _traced(Features(net), {"pixels": pixels}, batch, "features")]
    else:
        pieces.append(_traced(Features(net), {"vectors": torch.zeros(3, backbone.intake.size)}, batch, "features"))
    if int8:
        _round_weights(pieces[-1])
    features = torch.ones(3, backbone.width * len(net.head.views()))
    model = reduce(_joined, [*pieces, _traced(Probabilities(net), {"encoded": features}, batch, "probabilities")])
    model.producer_name, model.producer_version, model.doc_string, model.graph.doc_string = "perdure", "", "", ""
    helper.set_model_props(model, {"classes": json.dumps(net.classes, ensure_ascii=False)} | metadata)
    return model


def _traced(module: nn.Module, inputs: dict[str, Tensor], free: dict[int, str], output: str) -> ModelProto:
    # With oneDNN off, the fast kernels give way to operators that ONNX has.
    with _quiet(), torch.no_grad(), torch.backends.mkldnn.flags(enabled=False):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=[output],
            dynamic_shapes=[free] * len(inputs),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # torch notes where each node came from, with this machine's paths.
    described: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for each in described:
        each.ClearField("metadata_props")
        each.ClearField("doc_string")
    graph.ClearField("value_info")
    model.ir_version = IR_VERSION
    return compose.add_prefix(model, f"{output}/", rename_inputs=False, rename_outputs=False)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are about torch's own workings, and a failure is reported by whoever asked."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _joined(first: ModelProto, second: ModelProto) -> ModelProto:
    return compose.merge_models(
        first, second, [(first.graph.output[0].name, second.graph.input[0].name)], name="perdure"
    )


def _resizing(pixels: Pixels) -> ModelProto:
    """What reading an image does: the central square, Pillow's bicubic filter, and the central crop of that."""
    # Resize is given all four sizes, because ONNX Runtime's optimiser mishandles its `axes`.
    size, resize = pixels.size, pixels.resize
    start = round((resize - size) / 2)
    return onnx.parser.parse_model(f"""
        <ir_version: {IR_VERSION}, opset_import: ["" : {OPSET}]>
        resizing (uint8[batch, height, width, 3] images) => (uint8[batch, 3, {size}, {size}] resized)
        <float half = {{0.5}}, float black = {{0}}, float white = {{255}}, int64[2] plane = {{1, 2}},
         int64[2] last = {{2, 3}}, int64[2] target = {{{resize}, {resize}}}, int64[2] low = {{{start}, {start}}},
         int64[2] high = {{{start + size}, {start + size}}}> {{
            sides = Shape <start = 1, end = 3> (images)
            side = ReduceMin (sides)
            spare = Sub (sides, side)
            spare_float = CastLike (spare, half)
            margins = Mul (spare_float, half)
            whole_margins = Round (margins)
            starts = CastLike (whole_margins, sides)
            ends = Add (starts, side)
            square = Slice (images, starts, ends, plane)
            planes = Transpose <perm = [0, 3, 1, 2]> (square)
            values = CastLike (planes, half)
            leading = Shape <end = 2> (values)
            sizes = Concat <axis = 0> (leading, target)
            scaled = Resize <mode = "cubic", antialias = 1, cubic_coeff_a = -0.5, exclude_outside = 1>
                (values, , , sizes)
            centre = Slice (scaled, low, high, last)
            rounded = Round (centre)
            clipped = Clip (rounded, black, white)
            resized = CastLike (clipped, images)
        }}
    """)


def _round_weights(model: ModelProto) -> None:
    """Each large tensor becomes int8 with a scale a row. Activations stay float32, so a batch sways no answer."""
    graph = model.graph
    for tensor in list(graph.initializer):
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        if weights.dtype != np.float32 or weights.ndim < 2 or weights.size < SMALLEST_ROUNDED:
            continue
        scales = np.abs(weights).max(tuple(range(1, weights.ndim)), keepdims=True).clip(min=1e-30) / np.float32(127)
        tensor.CopyFrom(numpy_helper.from_array((weights / scales).round().astype(np.int8), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}/scales"))
        graph.node.insert(0, helper.make_node("Mul", [f"{name}/whole", f"{name}/scales"], [name]))
        graph.node.insert(0, helper.make_node("Cast", [f"{name}/int8"], [f"{name}/whole"], to=onnx.TensorProto.FLOAT))
