"""What every backbone must do, and inputs to try it on."""

import json
import socket
from contextlib import contextmanager
from unittest import mock

import numpy as np
import safetensors.torch
import torch
from torch.nn import functional as F

from perdure.core.net import Head, Net
from perdure.core.state import dump
from perdure.nets.backbones import create, rebuild

TEXTS = ["the card is lost", "", "Where is my CARD", "pay", "my card is late", "the fee " * 40]


class NoHead(Head):
    def grow(self, classes):
        pass


def pictures(side, count=3):
    return list(np.random.default_rng(0).integers(0, 256, (count, side, side, 3), dtype=np.uint8))


@contextmanager
def offline():
    """Blocks the network, and fails even if a library swallows the error."""
    with (
        mock.patch.object(socket.socket, "connect", side_effect=AssertionError("connected")) as connect,
        mock.patch.object(socket, "getaddrinfo", side_effect=AssertionError("looked up a host")) as look_up,
    ):
        try:
            yield
        finally:
            assert not connect.called and not look_up.called


def reopened(name, kind, size=None, module=None):
    """A new backbone's description, and the backbone as it comes back from the store."""
    description, backbone = create(name, kind, size)
    text = json.dumps(description)
    assert "/" not in text
    with offline():
        again = rebuild(json.loads(text), safetensors.torch.load(dump(backbone)), module)
    assert dump(again) == dump(backbone)
    return description, again


def check(backbone, items, expected):
    """Every way of computing features gives `expected`, and training reaches every weight."""
    inputs, state = backbone.collate(items), dump(backbone)
    exact, fast = Net(backbone, NoHead(), precision="float32"), Net(backbone, NoHead())
    close = {"rtol": 1e-3, "atol": 1e-4 * expected.abs().max().item()}
    assert backbone.width == expected.shape[1]
    encode = exact.encoder()
    torch.testing.assert_close(encode(inputs), expected, **close)
    alone = torch.cat([encode(backbone.collate([item])) for item in items])
    assert torch.allclose(alone, expected, **close) != backbone.batch_statistics
    assert F.cosine_similarity(fast.encoder()(inputs), expected).min() > 0.99
    assert dump(backbone) == state
    assert all(module.training for module in backbone.modules())
    torch.testing.assert_close(exact.eval().features(inputs), expected, **close)
    if parameters := list(backbone.parameters()):
        gradients = torch.autograd.grad((fast.train().features(inputs) * torch.randn_like(expected)).sum(), parameters)
        assert all(gradient.isfinite().all() for gradient in gradients)
        assert any(gradient.any() for gradient in gradients)


@torch.no_grad()
def jittered(model):
    """New networks have zero biases and unit scales, which would hide a weight that is dropped or swapped."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.add_(0.05 * torch.randn_like(parameter))
    return model.eval()


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
