import tomllib

import pytest
from api.journeys import run, teach

import perdure
from perdure.methods import registry


@pytest.mark.parametrize("method", registry.METHODS)
def test_a_description_is_a_recipe_with_the_same_settings(tmp_path, method):
    path = tmp_path / "recipe.toml"
    path.write_text(run("describe", method).out)
    assert tomllib.loads(path.read_text())["method"] == method
    assert perdure.describe(path) == perdure.describe(method)


def test_an_edited_description_makes_a_model_and_settings_override_it(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text(perdure.describe("ridge").replace("\nseed = 0", "\nseed = 7"))
    teach(tmp_path / "model", "ab", recipe=path, settings={"features": 32})
    recipe = perdure.log(tmp_path / "model").versions[0].recipe
    assert (recipe["method"], recipe["seed"], recipe["ridge.features"]) == ("ridge", 7, 32)


def test_the_list_names_every_recipe_and_the_backbones_that_need_no_download():
    assert {*registry.METHODS, "small-cnn", "ngrams"} <= set(run("list").out.split())
