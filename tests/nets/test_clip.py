import sys
from unittest import mock

import open_clip
import pytest
import torch
from nets.tiny_clip import images, learner
from torch.nn import functional as F
from torch.testing import assert_close

from perdure import PerdureError
from perdure.nets import backbones, clip_import, prefix
from perdure.nets.clip import PROMPTS
from perdure.nets.prefix import Prefixed
from perdure.nets.vision import Vit, VitSpec


@pytest.mark.parametrize("size", [None, 24])
@torch.no_grad()
def test_both_towers_and_the_text_head_equal_open_clips(clip, size):
    theirs = open_clip.create_model(f"local-dir:{clip}", force_image_size=size).eval()
    made = learner(clip, image_size=size)
    made.method.meet(made.net, ["pickup_truck", "zebra"])
    prompts = [open_clip.tokenize([x.format(name) for x in PROMPTS], 20) for name in ("pickup truck", "zebra")]
    rows = F.normalize(torch.stack([theirs.encode_text(ids, normalize=True).mean(0) for ids in prompts]))
    batch = images(3, size=size or 16)
    expected = theirs.logit_scale.exp() * theirs.encode_image((batch / 255 - 0.5) / 0.25, normalize=True) @ rows.T
    assert_close(made.net(batch), expected, rtol=1e-4, atol=1e-4)
    assert len(set(PROMPTS)) == 18 and "a low contrast photo of the {}." in PROMPTS


def test_without_open_clip_the_message_gives_the_install_command(clip):
    clip_import._converted.cache_clear()
    with mock.patch.dict(sys.modules, {"open_clip": None}), pytest.raises(PerdureError, match=r"perdure\[clip\]"):
        backbones.create(str(clip), "image", None)


@pytest.mark.parametrize("patch_mean", [False, True])
@pytest.mark.parametrize("start", range(4))
def test_going_on_from_any_blocks_tokens_gives_the_same_features_and_gradients(clip, start, patch_mean):
    description = {key: x for key, x in learner(clip).backbone.items() if key in VitSpec.model_fields}
    block = description["block"] | {"layer_scale": patch_mean, "quick_gelu": not patch_mean}
    vit = Vit(VitSpec(**description | {"family": "vit", "patch_mean": patch_mean, "block": block}))
    torch.manual_seed(0)
    for weight in vit.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    whole, resumed = vit(images(3)), vit(tokens := vit.tokens(images(3), start).detach(), start)
    assert_close(resumed, whole, rtol=1e-4, atol=1e-5)
    assert tokens.shape[1:] == vit.token_shape(start)
    resumed.square().sum().backward()
    reached = {name: weight for name, weight in vit.named_parameters() if weight.grad is not None}
    assert list(reached) == vit.weights_from(start)
    expected = torch.autograd.grad(whole.square().sum(), list(reached.values()))
    assert_close([weight.grad for weight in reached.values()], expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("place", ["memory", "disk", "nowhere"])
def test_a_prefix_is_computed_once_where_there_is_room(clip, tmp_path, monkeypatch, disk, place):
    net, rows = learner(clip).net, torch.tensor([3, 0, 3])
    expected = net.backbone.tokens(images(5)[rows], 2).detach()
    if place == "nowhere":
        monkeypatch.setattr(prefix, "MOST_IN_MEMORY", 0)
        disk.free = 0
    monkeypatch.setattr(Vit, "tokens", spy := mock.create_autospec(Vit.tokens, side_effect=Vit.tokens))
    cached = Prefixed(images(5), net, 2, None if place == "memory" else tmp_path)
    assert_close(cached[rows], expected)
    assert_close((Prefixed(images(5), net, 2, tmp_path) if place == "disk" else cached)[rows], expected)
    assert spy.call_count == (6 if place == "nowhere" else 2)


@pytest.mark.parametrize(
    ("total", "free", "kept"), [(4000, 100, True), (250, 6, True), (250, 4, False), (20, 3, True), (20, 1, False)]
)
def test_the_cache_leaves_five_gigabytes_free_or_a_tenth_of_a_small_disk(clip, tmp_path, disk, total, free, kept):
    disk.total, disk.free = total * 2**30, free * 2**30
    Prefixed(images(1), learner(clip).net, 2, tmp_path)[torch.tensor([0])]
    assert len(list(tmp_path.rglob("*.tokens"))) == kept


def test_a_cut_file_or_other_weights_are_never_taken_from_the_cache(clip, tmp_path):
    net, rows = learner(clip).net, torch.tensor([0])
    first = Prefixed(images(1), net, 2, tmp_path)[rows]
    next(tmp_path.rglob("*.tokens")).write_bytes(b"cut")
    assert torch.equal(Prefixed(images(1), net, 2, tmp_path)[rows], first)
    net.backbone.prefix.detach().neg_()
    assert not torch.allclose(Prefixed(images(1), net, 2, tmp_path)[rows], first)
