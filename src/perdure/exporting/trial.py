"""Running an export before it is written, beside the net that it was made from."""

from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from tokenizers import Tokenizer

from perdure import progress
from perdure.core.net import Net
from perdure.core.task import Examples
from perdure.data.intake import expand
from perdure.data.probe import Probe
from perdure.store.store import Store

MADE_UP = ("Hello", "Where is the card that I ordered two weeks ago?", "It does not work.", "Thank you very much")
AT_ONCE = 4


class Trial(NamedTuple):
    """(examples, classes) probabilities."""

    ours: np.ndarray
    exported: np.ndarray


def probe_inputs(store: Store, probe: Probe, net: Net, most: int) -> list[Any]:
    """At most so many, evenly spaced over the classes."""
    marks, found = probe.marks, []
    chosen = marks[np.linspace(0, len(marks) - 1, min(most, len(marks)) if probe.files else 0).astype(int)]
    for label in np.unique(chosen.classes).tolist():
        inputs = probe.inputs(store, label)
        found += [inputs[key] for key in chosen.fingerprints[chosen.classes == label].tolist()]
    return [expand(item, net.backbone.intake) for item in found]


def made_up_inputs(net: Net) -> list[Any]:
    intake, chance = net.backbone.intake, np.random.default_rng(0)
    if intake.kind == "text":
        return list(MADE_UP)
    if intake.kind == "vector":
        return list(chance.normal(size=(AT_ONCE, intake.size)).astype(np.float32))
    return list(chance.integers(256, size=(AT_ONCE, intake.size, intake.size, 3), dtype=np.uint8))


def run(content: bytes, tokenizer: Tokenizer | None, net: Net, items: list[Any]) -> Trial:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    names, exported = [each.name for each in session.get_inputs()], []
    with progress.bar("Checking", len(items)) as advance:
        for start in range(0, len(items), AT_ONCE):
            batch = items[start : start + AT_ONCE]
            if tokenizer:
                encodings = tokenizer.encode_batch(batch)
                feeds = [[np.array([getattr(x, field) for x in encodings]) for field in ("ids", "attention_mask")]]
            else:
                alike = len({item.shape for item in batch}) == 1
                feeds = [[np.stack(batch)]] if alike else [[item[None]] for item in batch]
            exported += [session.run(None, dict(zip(names, feed, strict=True)))[0] for feed in feeds]
            advance(len(batch))
    scores = net.scores(Examples(net.backbone.collate(items), torch.zeros(len(items))))
    return Trial((scores / net.temperature).softmax(1).numpy(), np.concatenate(exported))
