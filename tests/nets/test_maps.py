import pytest
import torch
from parts.nets import make_net

from perdure.core.net import Net
from perdure.nets.heads import Linear
from perdure.nets.library_vision import Timm, TimmSpec
from perdure.nets.maps import as_map, collecting, taps
from perdure.nets.transformer import BlockSpec
from perdure.nets.vision import Pixels, Vit, VitSpec

PIXELS = Pixels(size=32, resize=32)


def shapes(backbone):
    maps, net = {}, Net(backbone, Linear(backbone.width)).eval()
    with collecting(backbone, taps(net), maps):
        net.features(torch.zeros(2, 3, 32, 32, dtype=torch.uint8))
    assert not any(layer._forward_hooks for layer in net.modules())
    return {name: tuple(as_map(backbone, x).shape[1:3]) for name, x in maps.items()}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet32", {6: (16, 32), 11: (32, 16), 16: (64, 8)}),
        ("resnet32-signed", {6: (16, 32), 11: (32, 16), 15: (64, 8), 16: (64, 8)}),
        ("convnet", {1: (32, 16), 5: (64, 8), 7: (128, 4)}),
        ("grey-mlp", {}),
    ],
)
def test_the_taps_end_each_resolution(name, expected):
    found = shapes(make_net(name, kind="image", size=32).backbone)
    assert found == {f"layers.{place}": shape for place, shape in expected.items()}


def test_so_they_do_in_a_library_network():
    found = shapes(Timm(TimmSpec(pixels=PIXELS, width=512, architecture="resnet10t", arguments={})))
    assert list(found)[1:] == ["model.layer1", "model.layer2", "model.layer3"]


def test_a_vit_gives_its_patches_as_maps():
    block = BlockSpec(width=6, heads=2, hidden=4, eps=1e-6, norm_first=True)
    found = shapes(Vit(VitSpec(pixels=PIXELS, block=block, depth=12, patch=8, prefix=2, norm_in=False)))
    assert found == {f"blocks.{index}": (6, 4) for index in (1, 4, 7, 10)}
