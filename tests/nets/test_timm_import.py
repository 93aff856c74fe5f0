import json

import pytest
import timm
import torch
from nets.backbone_checks import check, jittered, offline, pictures, reopened
from PIL import Image
from safetensors.torch import save_file

from perdure.errors import PerdureError
from perdure.nets.backbones import create, rebuild

VIT = "vit_tiny_patch16_224"
TINY_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}
TINY_RESNET = {"channels": [8, 8, 8, 8]}


def save(folder, architecture, arguments):
    model = jittered(timm.create_model(architecture, num_classes=3, **arguments))
    published = {
        "input_size": [3, 32, 32],
        "fixed_input_size": "img_size" in arguments,
        "interpolation": "bicubic",
        "crop_pct": 0.9,
        "mean": [0.4, 0.5, 0.6],
        "std": [0.2, 0.3, 0.25],
        "num_classes": 3,
        "classifier": model.pretrained_cfg["classifier"],
    }
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": published}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "model.safetensors")
    return str(folder)


@torch.no_grad()
def timm_features(name, images, size, **arguments):
    model = timm.create_model(name, pretrained=True, num_classes=0, **arguments).eval()
    settings = timm.data.resolve_model_data_config(model) | {"input_size": (3, size, size)}
    transform = timm.data.create_transform(**settings)
    return model(torch.stack([transform(Image.fromarray(image)) for image in images]))


@pytest.mark.parametrize(
    ("architecture", "arguments", "family"),
    [
        (VIT, TINY_VIT, "vit"),
        (VIT, TINY_VIT | {"init_values": 0.5, "reg_tokens": 2, "no_embed_class": True}, "vit"),
        (VIT, TINY_VIT | {"pre_norm": True}, "vit"),
        (VIT, TINY_VIT | {"act_layer": "relu"}, "timm"),
        (VIT, TINY_VIT | {"global_pool": "avg"}, "timm"),
        (VIT, TINY_VIT | {"qk_norm": True}, "timm"),
        ("resnet10t", TINY_RESNET, "timm"),
        ("convnext_atto", {"dims": [8, 8, 8, 8], "depths": [1, 1, 1, 1]}, "timm"),
    ],
)
def test_features_are_timms(tmp_path, architecture, arguments, family):
    folder, images = save(tmp_path, architecture, arguments), pictures(50)
    description, backbone = reopened(folder, "image")
    assert description["family"] == family
    check(backbone, images, timm_features(f"local-dir:{folder}", images, 32))


@pytest.mark.parametrize("size", [16, 44])
def test_another_size_resamples_the_positions(tmp_path, size):
    name, images = f"local-dir:{save(tmp_path, VIT, TINY_VIT)}", pictures(50)
    check(reopened(name, "image", size)[1], images, timm_features(name, images, size, img_size=size))


def test_a_size_below_one_patch_is_named(tmp_path):
    with pytest.raises(PerdureError, match="image_size"):
        create(save(tmp_path, VIT, TINY_VIT), "image", 4)


@pytest.mark.parametrize(
    ("name", "message"), [("resnt18.a1_in1k", "Did you mean 'resnet18.a1_in1k'"), ("resnet18.nope", "a1_in1k")]
)
def test_a_wrong_name_gets_the_right_ones(name, message):
    with offline(), pytest.raises(PerdureError, match=message):
        create(name, "image", None)


@pytest.mark.parametrize(
    "change",
    [
        {"architecture": "hf-hub:someone/model"},
        {"architecture": "local-dir:weights"},
        {"arguments": {"checkpoint_path": "weights"}},
        {"arguments": {"pretrained_cfg_overlay": {"file": "weights"}}},
        {"arguments": {"block_args": {"pretrained": True}}},
        {"arguments": {"anything": ["/some/file"]}},
    ],
)
def test_a_stored_description_cannot_make_timm_load_anything(tmp_path, monkeypatch, change):
    description, backbone = create(save(tmp_path, "resnet10t", TINY_RESNET), "image", None)
    calls = []
    monkeypatch.setattr(timm, "create_model", lambda *args, **kwargs: calls.append(args))
    with offline(), pytest.raises(PerdureError, match=next(iter(change))):
        rebuild(description | change, backbone.state_dict())
    assert not calls


@pytest.mark.hub
def test_a_published_vit_gives_timms_features():
    name, images = "vit_tiny_patch16_224.augreg_in21k_ft_in1k", pictures(260, 2)
    description, backbone = reopened(f"hf-hub:timm/{name}", "image")
    assert description == create(name, "image", None)[0]
    check(backbone, images, timm_features(name, images, 224))


def test_dinov2_joins_the_mean_patch_token_before_the_last_block_to_timms_feature(tmp_path):
    folder = save(tmp_path, "vit_small_patch14_reg4_dinov2", TINY_VIT)
    _, backbone = reopened(folder, "image")
    images = backbone.collate(pictures(50))
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    (patches,) = model.get_intermediate_layers(backbone.normalise(images), [0], norm=True)
    expected = torch.cat([model(backbone.normalise(images)), patches.mean(1)], dim=1)
    assert backbone.width == 32
    torch.testing.assert_close(backbone(images), expected, atol=1e-4, rtol=1e-4)
