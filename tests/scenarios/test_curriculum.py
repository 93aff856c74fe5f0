import numpy as np
import pytest
import torch
from api.journeys import RECIPES
from PIL import Image

from perdure.datasets.catalogue import NAMES
from perdure.experiments.experiment import resolve, unresolved
from perdure.nets import backbones
from perdure.scenarios import inputs, presets
from perdure.scenarios.curriculum import cut
from perdure.scenarios.pool import Pool, _set_aside
from perdure.scenarios.spec import BenchmarkSpec, parse
from perdure.settings.recipe import flattened

LABELS = np.arange(2500) % 100
GROUPS = tuple(tuple(range(k, 100, 20)) for k in range(20))
POOL = Pool("image", tuple(map(str, range(100))), LABELS, np.arange(2000), np.arange(2000, 2500), GROUPS, "", [])


def test_a_large_first_task_comes_in_the_order_of_published_results():
    found = cut(POOL, parse("cifar100-b50-25"), "class", BenchmarkSpec(), 0)
    assert found.classes[:5] + found.classes[-3:] == ("68", "56", "78", "8", "23", "49", "57", "33")
    assert np.bincount(found.class_tasks).tolist() == [50] + [2] * 25


@pytest.mark.parametrize("name", ["cifar100-10", "cifar100-7", "cifar100-superclass", "permuted-cifar100-3"])
@pytest.mark.parametrize("scenario", ["class", "task"])
def test_every_example_keeps_its_class_and_goes_to_that_classs_task(name, scenario):
    found = cut(POOL, parse(name), scenario, BenchmarkSpec(order=3), 2)
    for portion in (found.train, found.held_out, found.scored, found.watched):
        assert [int(found.classes[k].split()[0]) for k in portion.labels] == LABELS[portion.rows % 2500].tolist()
        assert np.array_equal(np.array(found.class_tasks)[portion.labels], portion.tasks)
    rows = np.concatenate([found.train.rows, found.held_out.rows, found.scored.rows])
    assert sorted(rows) == list(range(7500 if "permuted" in name else 2500))


def test_a_superclass_is_one_task():
    assert cut(POOL, parse("cifar100-superclass"), "task", BenchmarkSpec(), 0).classes_of(1) == (
        "1",
        "21",
        "41",
        "61",
        "81",
    )


def test_validation_examples_come_from_the_training_split_and_are_not_trained_on():
    found = cut(POOL, parse("cifar100-10"), "class", BenchmarkSpec(score_on="validation", train_per_class=5), 0)
    assert (found.scored.rows.max() < 2000, len(found.scored.rows), len(found.train.rows)) == (True, 200, 500)
    assert not np.isin(found.scored.rows, found.train.rows).any()


def test_duplicates_never_fall_on_both_sides_of_a_split_that_is_set_aside():
    keys = np.random.default_rng(0).permutation(200) % 40
    train, test = _set_aside(keys, keys % 2)
    assert (len(test), set(keys[train]) & set(keys[test])) == (8, set())


def test_images_are_the_same_held_in_memory_or_streamed_from_files(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(5, 32, 32, 1), dtype=np.uint8)
    paths = [tmp_path / f"{k}.png" for k in range(5)]
    for path, image in zip(paths, pixels, strict=True):
        Image.fromarray(image[..., 0]).save(path)
    rows = torch.tensor([4, 0, 3])
    for size, kind in ((32, inputs.Resident), (48, inputs.Streamed)):
        backbone = backbones.create("convnet", "image", size)[1]
        held, streamed = (inputs.of_images(x[:3], x[3:], backbone, torch.device("cpu")) for x in (pixels, paths))
        assert isinstance(held, kind)
        assert torch.equal(held[rows], streamed[rows])


@pytest.mark.parametrize("preset", ["reduced", "paper"])
def test_every_recipe_has_a_valid_preset_for_every_data_set(preset):
    names = [
        *(f"{name}-5" for name in NAMES if name != "5-datasets"),
        "5-datasets",
        "cifar100-b50-5",
        "permuted-mnist-3",
    ]
    for name in names:
        for recipe in RECIPES:
            values = resolve({"method": recipe}, parse(name), preset).values()
            has_own = preset == "paper" and recipe in ("auto", "ranpac") and name.startswith("cifar100")
            assert (values["backbone"] is not None) == ("train.epochs" in values or has_own)


def test_every_key_of_a_preset_belongs_to_some_recipe():
    known = {key for recipe in RECIPES for key in unresolved(recipe).fields}
    assert {
        key for layer in presets._file()["layer"] for key, _ in flattened(layer) if not key.startswith("if.")
    } <= known


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("resnet32", 463_504),
        ("alexnet", 6_508_416),
        ("resnet18-reduced", 1_093_140),
        ("lenet", 2_986_500),
        ("resnet18-slim", 1_093_140),
        ("resnet18-scratch", 11_168_832),
    ],
)
def test_the_networks_have_their_published_sizes(name, weights):
    assert sum(weight.numel() for weight in backbones.create(name, "image", 32)[1].parameters()) == weights
