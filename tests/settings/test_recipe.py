import pytest

from perdure import PerdureError
from perdure.settings.recipe import Recipe, read
from perdure.settings.spec import GateSpec, General, Section, TrainSpec


class Rival(Section):
    section = "rival"
    epochs: int = 1


def test_text_becomes_typed_values_and_a_unique_key_needs_no_section():
    recipe = Recipe([TrainSpec], {"tolerance": "0.1", "train.epochs": "2", "lr": "unset", "seed": 3})
    assert (recipe[GateSpec].tolerance, recipe[General].seed) == (0.1, 3)
    assert (recipe[TrainSpec].epochs, recipe[TrainSpec].lr) == (2, None)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"gate.tolerence": 0.1}, "Did you mean 'gate.tolerance'"),
        ({"epochs": 2}, "ambiguous. Write one of 'train.epochs', 'rival.epochs'"),
        ({"gate.tolerance": "5%"}, "gate.tolerance cannot be '5%'"),
        ({"gate.tolerance": "nan"}, "gate.tolerance cannot be 'nan'"),
        ({"gate.tolerance": True}, "gate.tolerance cannot be true or false"),
        ({"seed": "unset"}, "seed cannot be 'unset'"),
        ({"backbone": ""}, "backbone cannot be ''"),
        ({"probe.per_class": 21}, "less than or equal to 20"),
        ({"probe.keep": "none"}, "'inputs', 'features' or 'nothing'"),
    ],
)
def test_a_bad_setting_is_named(values, message):
    with pytest.raises(PerdureError, match=message):
        Recipe([TrainSpec, Rival], values)


def test_a_fixed_setting_may_be_repeated_but_not_changed():
    recipe = Recipe([], {"probe.per_class": 5})
    assert recipe.changed({"per_class": "5", "tolerance": 0.5})[GateSpec].tolerance == 0.5
    with pytest.raises(PerdureError, match=r"probe\.per_class is 5 in this model"):
        recipe.changed({"per_class": 6})


def test_a_file_with_a_byte_order_mark_gives_dotted_keys(tmp_path):
    (tmp_path / "r.toml").write_text('method = "lda"\n[gate]\ntolerance = 0.1', encoding="utf-8-sig")
    assert read(tmp_path / "r.toml") == {"method": "lda", "gate.tolerance": 0.1}


@pytest.mark.parametrize(("content", "message"), [(b"a = 1\nb =", "not valid TOML"), (b"# \xe9", "not UTF-8")])
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "r.toml").write_bytes(content)
    with pytest.raises(PerdureError, match=rf"r\.toml is {message}"):
        read(tmp_path / "r.toml")
