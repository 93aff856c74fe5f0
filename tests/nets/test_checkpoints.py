import pytest
import torch
from nets import classifiers
from nets.backbone_checks import TEXTS, edit_json, pictures
from nets.classifiers import NAMES
from nets.test_hub import save_text
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

from perdure.errors import PerdureError
from perdure.nets import checkpoints, headless, hub

VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}


@torch.no_grad()
def check(folder, items, expected):
    found = checkpoints.read(str(folder))
    assert found.names == NAMES
    logits = F.linear(found.backbone(found.backbone.collate(items)), found.weight, found.bias)
    torch.testing.assert_close(logits, expected(found.backbone), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [*((name, {}) for name in hub.TEXT_MODELS), ("modernbert", {"classifier_pooling": "mean"})],
)
def test_a_text_classifier_keeps_its_logits(tmp_path, architecture, changes):
    model = classifiers.of_texts(tmp_path, architecture, **changes)
    check(tmp_path, TEXTS, lambda ours: torch.cat([model(ours.collate([text]).long()).logits for text in TEXTS]))


@pytest.mark.parametrize("architecture", headless.ARCHITECTURES)
def test_an_image_classifier_of_transformers_keeps_its_logits(tmp_path, architecture):
    logits = classifiers.of_images(tmp_path, architecture)
    check(tmp_path, pictures(32), lambda _: logits(pictures(32)))


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [("test_resnet", {}), ("test_convnext", {}), ("vit_tiny_patch16_224", VIT), ("vit_small_patch14_dinov2", VIT)],
)
def test_a_timm_classifier_keeps_its_logits(tmp_path, architecture, arguments):
    logits = classifiers.of_timm(tmp_path, architecture, **arguments)
    check(tmp_path, pictures(32), lambda _: logits(map(Image.fromarray, pictures(32))))


def test_a_timm_classifier_of_imagenet_gets_its_names(tmp_path):
    classifiers.of_timm(tmp_path, names=None, classes=1000)
    assert checkpoints.read(str(tmp_path)).names[1].startswith("goldfish")


def pickled(folder):
    torch.save(classifiers.of_texts(folder).state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def beheaded(folder):
    classifiers.of_texts(folder)
    weights = load_file(folder / "model.safetensors")
    save_file({key: x for key, x in weights.items() if "classifier" not in key}, folder / "model.safetensors")


def miscounted(folder):
    classifiers.of_timm(folder)
    edit_json(folder / "config.json", label_names=["owl", "ant"])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda folder: None, "has no config.json"),
        (pickled, "never opens a pickled file"),
        (save_text, "give it as --backbone"),
        (lambda folder: classifiers.of_timm(folder, names=None, classes=0), "give it as --backbone"),
        (beheaded, "lacks the weights 'classifier.bias'"),
        (miscounted, "has 3 outputs and names 2"),
        (lambda folder: classifiers.of_texts(folder, names=["score"]), "has one output"),
        (lambda folder: classifiers.of_texts(folder, problem_type="multi_label_classification"), "multi_label"),
        (lambda folder: classifiers.of_texts(folder, "deberta-v2", pooler_hidden_act="tanh"), "cannot be kept"),
        (lambda folder: classifiers.of_timm(folder, "deit_tiny_distilled_patch16_224", **VIT), "cannot be kept"),
    ],
)
def test_what_cannot_be_adopted_is_refused_with_its_cause(tmp_path, make, message):
    make(tmp_path)
    with pytest.raises(PerdureError, match=message):
        checkpoints.read(str(tmp_path))
