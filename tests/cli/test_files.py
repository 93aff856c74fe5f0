"""Users' files and class names, from the command line to the store and back."""

import shutil

import pillow_heif
import pytest
from api.journeys import IMAGES, TEXTS, folder, pictures, run, snapshot, state, table, texts
from PIL import Image

import perdure


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_bad_images_are_all_listed_before_training_and_skipped_only_when_asked(tmp_path, monkeypatch):
    run("learn", "clean", folder(tmp_path / "data", "ab"), *IMAGES)
    bad = {"a/empty.jpg": b"", "a/junk.png": b"junk", "b/cut.png": (tmp_path / "data/b/00.png").read_bytes()[:200]}
    for name, content in bad.items():
        (tmp_path / "data" / name).write_bytes(content)
    with monkeypatch.context() as patch:
        patch.setattr("perdure.core.net.Net.encode", lambda *_: pytest.fail("work began"))
        refused = run("learn", "model", "data", *IMAGES, "--force")
    assert refused.status == 2 and not (tmp_path / "model").exists()
    skipped = run("learn", "model", "data", *IMAGES, "--skip-bad")
    assert all(name in ran.err for name in bad for ran in (refused, skipped))
    assert state(tmp_path / "model") == state(tmp_path / "clean")
    assert [run(verb, "model", "data")[:2] for verb in ("predict", "evaluate")] == [(2, "")] * 2
    assert len(run("predict", "model", "data", "--skip-bad", "--json").lines) == 24


def test_clutter_is_ignored_and_an_empty_class_and_a_class_of_one_are_named(tmp_path):
    data = folder(tmp_path / "data", "ab")
    for name in ("hollow", "lonely", "__MACOSX", ".ipynb_checkpoints"):
        (data / name).mkdir()
    for name in (".DS_Store", "a/Thumbs.db", "a/._x.jpg", "__MACOSX/x.jpg", ".ipynb_checkpoints/x.jpg"):
        (data / name).write_bytes(b"clutter")
    pictures("lonely", 1)[0].save(data / "lonely" / "X.JPG")
    ran = run("learn", "model", data, *IMAGES, "--json")
    assert ran.json["new_classes"] == ["a", "b", "lonely"]
    assert "hollow" in ran.err and "lonely" in ran.err and "lonely" in ran.json["unjudged"]


def sideways(picture, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(path.with_suffix(".jpg"), exif=exif, quality=100, subsampling=0)


def heic(picture, path):
    pillow_heif.from_pillow(picture).save(path.with_suffix(".heic"), quality=-1, chroma=444)


@pytest.mark.parametrize("save", [sideways, heic])
def test_a_phone_photo_is_its_upright_twin_in_training_and_prediction(tmp_path, save):
    # The second class is the first on its side, so an ignored orientation gives the wrong answer.
    turned = [picture.transpose(Image.Transpose.ROTATE_90) for picture in pictures("a", 6, seed=1)]
    for name, photos in {"standing": pictures("a", 6), "lying": turned}.items():
        for kind in ("upright", "phone"):
            (tmp_path / kind / name).mkdir(parents=True)
        for index, photo in enumerate(photos):
            photo.save(tmp_path / "upright" / name / f"{index}.jpg", quality=100, subsampling=0)
            save(photo, tmp_path / "phone" / name / str(index))
    for kind in ("upright", "phone"):
        assert run("learn", f"{kind}-model", kind, *IMAGES).status == 0
        for data in ("upright", "phone"):
            answers = run("predict", f"{kind}-model", data, "--json").lines
            assert [answer["label"] for answer in answers] == ["lying"] * 6 + ["standing"] * 6


def test_images_are_predicted_in_the_order_given(tmp_path):
    run("learn", "model", folder(tmp_path / "data", "ab"), *IMAGES)
    names = ["data/b/03.png", "data/a/01.png", "data/b/03.png"]
    answers = run("predict", "model", *names, "data/a", "--json").lines
    assert [answer["input"] for answer in answers] == [*names, *(f"data/a/{index:02}.png" for index in range(12))]
    assert "takes images" in run("predict", "model", "--text", "x").err


def test_a_spreadsheet_export_makes_the_same_model_as_the_clean_table(tmp_path):
    names = ["007", "1.0", "NA", "true", "café"]
    clean = table(tmp_path / "clean.csv", names).read_text()
    (tmp_path / "export.csv").write_text("Tickets of May\n\n" + clean.replace(",", ";") + "\n;\n", encoding="cp1252")
    for name in ("clean", "export"):
        run("learn", name, f"{name}.csv", *TEXTS)
    assert state(tmp_path / "clean") == state(tmp_path / "export")
    assert perdure.classes("export") == sorted(names)


def test_names_that_look_like_code_or_paths_stay_text(tmp_path):
    names = ["../x", "<script>alert(1)</script>", "=1+1", "red\x1b[31m"]
    (tmp_path / "in").mkdir()
    learned = run("learn", "in/model", table(tmp_path / "data.csv", names), *TEXTS)
    assert run("classes", "in/model", "--json").json["classes"] == names
    assert [answer["label"] for answer in run("predict", "in/model", "data.csv", "--json").lines] == texts(names)[1]
    shown = [learned, run("classes", "in/model"), *(run(v, "in/model", "data.csv") for v in ("predict", "evaluate"))]
    assert not any("\x1b" in ran.out for ran in shown)
    run("report", "in/model", "-o", "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script>alert" not in page and "&lt;script&gt;alert" in page
    shutil.rmtree(tmp_path / "in" / "model")
    assert set(snapshot(tmp_path)) == {"in", "data.csv", "report.html"}


def test_a_name_in_another_unicode_form_is_the_class_that_the_model_has(tmp_path):
    run("learn", "model", table(tmp_path / "1.csv", ["café", "tea"]), *TEXTS)
    inputs, _ = texts(["café"], seed=1)
    result = perdure.learn("model", inputs, [" cafe\u0301 "] * 30)
    assert (result.version, result.new_classes) == (2, [])


@pytest.mark.parametrize("words", ["learn model 2.csv", "evaluate model 2.csv", "learn model 3.csv --holdout 2.csv"])
def test_a_name_that_differs_from_the_models_in_case_is_refused_with_both_spellings(tmp_path, words):
    for number, names in enumerate([["cat", "dog"], ["Cat"], ["ant"]], 1):
        table(tmp_path / f"{number}.csv", names)
    run("learn", "model", "1.csv", *TEXTS)
    ran = run(*words.split())
    assert ran.status == 2 and "'Cat'" in ran.err and "spell it 'cat'" in ran.err
