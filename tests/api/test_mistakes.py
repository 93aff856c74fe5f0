import csv
import os

import pytest
from api.journeys import IMAGES, TEXTS, folder, run, table, texts

import perdure


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    home = tmp_path_factory.mktemp("mistakes")
    run("learn", home / "model", table(home / "train.csv", ["=a", "b"]), *TEXTS)
    return home / "model"


def test_evaluate_lists_the_inputs_that_it_got_wrong_in_json_text_and_a_safe_csv(model, tmp_path):
    (a0, a1, b0, b1), _ = texts(["=a", "b"], 2, seed=1)
    rows = [("text", "label"), (a0, "=a"), (f"@{a1}", "b"), (b0, "stranger"), (b1, "=a")]
    with (data := tmp_path / "test.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    wrong = run("evaluate", model, data, "--json", "--csv", out := tmp_path / "wrong.csv").json["mistakes"]
    assert [(x["input"], x["label"], x["predicted"]) for x in wrong] == [(f"@{a1}", "b", "=a"), (b1, "=a", "b")]
    assert [x["place"].split()[-1] for x in wrong] == ["3", "5"]
    predicted = perdure.predict(model, [f"@{a1}", b1])
    assert [x["confidence"] for x in wrong] == pytest.approx([x.confidence for x in predicted], abs=1e-5)
    sheet = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert [(x["input"], x["label"], x["predicted"]) for x in sheet] == [(f"'@{a1}", "b", "'=a"), (b1, "'=a", "b")]
    assert "Wrong on 2 inputs" in (text := run("evaluate", model, data).out) and b1 in text


@pytest.mark.parametrize("named", ["test.csv", "."])
def test_the_list_never_replaces_the_data(model, tmp_path, named):
    before = table(data := tmp_path / "test.csv", ["=a", "b"]).read_bytes()
    done = run("evaluate", model, tmp_path / named, "--csv", data)
    assert (done.status, "for --csv" in done.err, data.read_bytes()) == (2, True, before)


def test_a_misfiled_image_is_listed_even_if_its_name_is_not_unicode(tmp_path):
    run("learn", model := tmp_path / "model", data := folder(tmp_path / "data", "ab"), *IMAGES)
    moved = (data / "a" / "00.png").rename(data / "b" / os.fsdecode(b"caf\xe9.png"))
    (wrong,) = run("evaluate", model, data, "--json", "--csv", tmp_path / "wrong.csv").json["mistakes"]
    assert (wrong["input"], wrong["label"], wrong["predicted"]) == (str(moved), "b", "a")
