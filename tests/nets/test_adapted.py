import pytest
import torch
from api.journeys import texts
from nets.tiny_clip import images, learner
from torch import nn
from torch.func import functional_call, jvp
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

import perdure
from perdure.core.task import Examples
from perdure.nets.adapted import Adapted


def moved_net(clip, size=0.02, **settings):
    made = learner(clip, **settings)
    made.method.meet(made.net, ["cat", "dog"])
    torch.manual_seed(0)
    made.net.head.moves.detach().normal_(std=size)
    return made.net


@pytest.mark.parametrize("blocks", [0, 1, 2, None])
def test_features_and_gradients_equal_a_plain_jvp_through_the_whole_network(clip, blocks, monkeypatch):
    net, batch = moved_net(clip, blocks=blocks), images(5)
    monkeypatch.setattr(Adapted, "chunk", lambda *_: 2)
    head, origin = net.head, net.head.origin(net.backbone)
    with sdpa_kernel(SDPBackend.MATH):
        parts = jvp(
            lambda w: functional_call(net.backbone, w, batch), (origin,), (head.named(net.backbone, head.moves),)
        )
    found, expected = net.features(batch), sum(parts)
    assert_close(found, expected, rtol=1e-4, atol=1e-5)
    slopes = [torch.autograd.grad(each.sin().sum(), head.moves) for each in (found, expected)]
    assert_close(*slopes, rtol=1e-3, atol=1e-4)
    assert not any(name.startswith("text.") for name in origin)


@pytest.mark.parametrize("linearized", [True, False])
@pytest.mark.parametrize("blocks", [0, 2, None])
def test_the_packed_path_that_serves_keeps_the_moves(clip, blocks, linearized):
    net = moved_net(clip, blocks=blocks, linearized=linearized, precision="float32")
    served = net.scores(Examples(images(5), torch.zeros(5)))
    assert_close(served, net(images(5)), rtol=1e-4, atol=1e-4)
    assert not torch.allclose(served, net.head(net.backbone(images(5))), atol=1e-2)


def test_bfloat16_gives_nearly_the_same_features_and_gradient(clip):
    net, found = moved_net(clip, blocks=2, precision="float32"), []
    for mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            features = net.head.read(net.backbone, images(4))
        found.append((features, *torch.autograd.grad(features.square().sum(), net.head.moves)))
    assert all(0 < (exact - rough).norm() < 0.05 * exact.norm() for exact, rough in zip(*found, strict=True))


@torch.no_grad()
def test_it_starts_at_the_network_is_affine_and_its_gap_is_of_second_order(clip):
    net = moved_net(clip, 1e-4, blocks=2).double()
    tokens, moves = torch.randn(3, 17, 16, dtype=torch.float64), net.head.moves

    def features(moves, linearized=True):
        return Adapted(12, 2, linearized).moved(net.backbone, tokens, moves)

    assert_close(features(0 * moves), net.backbone(tokens, 1))
    other = torch.randn_like(moves)
    assert_close(features(moves + other), features(moves) + features(other) - features(0 * moves))
    whole, half = ((features(x) - features(x, linearized=False)).norm() for x in (moves, moves / 2))
    assert float(whole / half) == pytest.approx(4, rel=0.02)


def test_a_linear_network_has_no_gap():
    layer, inputs, moves = nn.Linear(3, 2), torch.randn(4, 3), torch.randn(8)
    layer.chunk = 4
    assert_close(*(Adapted(2, None, linearized).moved(layer, inputs, moves) for linearized in (True, False)))


def test_a_backbone_with_no_forward_derivative_is_refused_with_the_way_out(tmp_path):
    options = {"new": True, "recipe": "cmm", "backbone": "ngrams"}
    with pytest.raises(perdure.PerdureError, match=r"experts\.linearized=false"):
        perdure.learn(tmp_path / "model", *texts("ab", 6), **options)
    assert not list(tmp_path.iterdir())


def test_the_differences_that_an_export_takes_give_the_same_features(clip, monkeypatch):
    net = moved_net(clip, blocks=1, precision="float32")
    exact = net.features(images(5))
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    assert 0 < (net.features(images(5)) - exact).norm() < 1e-4 * exact.norm()
