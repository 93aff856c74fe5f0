import shlex
import shutil
from unittest.mock import ANY

import pytest
from api.journeys import TEXTS, run, snapshot, state, table, texts

import perdure


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("original")
    assert run("learn", home / "model", table(home / "1.csv", "ab"), *TEXTS).status == 0
    table(home / "2.csv", "cd")
    table(home / "shuffled.csv", "cde", 90, shuffled=True)
    (home / "bad.toml").write_text("method = lda")
    (home / "empty").mkdir()
    return home


@pytest.fixture(autouse=True)
def home(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "home"))
    return tmp_path / "home"


def test_each_command_prints_the_json_of_the_contract():
    def has(found, **expected):
        assert {key: found[key] for key in expected} == expected

    has(run("learn", "model", "2.csv", "--json").json, accepted=True, version=2, new_classes=["c", "d"], reasons=[])
    has(run("learn", "model", "2.csv", "--json").json, accepted=True, version=2, new_classes=[], reasons=[])
    per_class = {name: {"accuracy": 1, "n": 30, "metrics": ANY} for name in "cd"}
    has(run("evaluate", "model", "2.csv", "--json").json, accuracy=1, per_class=per_class, unknown_classes=[])
    log = run("log", "model", "--json").json
    assert log["current"] == 2
    assert [(each["version"], each["classes"]) for each in log["versions"]] == [(1, list("ab")), (2, list("abcd"))]
    assert run("classes", "model", "--json").json == {"classes": list("abcd")}
    (text,), _ = texts("c", 1)
    (answer,) = run("predict", "model", "--text", text, "--top", 2, "--json").lines
    has(answer, input=text, label="c")
    assert len(answer["top"]) == 2 and answer["top"][0] == {"label": "c", "confidence": answer["confidence"]}
    assert "top" not in run("predict", "model", "--text", text, "--json").json


def test_a_refusal_exits_with_3_and_force_overrides_it_on_the_record(home):
    before = state(home / "model")
    refused = run("learn", "model", "shuffled.csv", "--json")
    assert (refused.status, refused.json["accepted"], refused.json["version"]) == (3, False, 1)
    assert "not learned" in refused.json["reasons"][0]
    assert state(home / "model") == before
    forced = run("learn", "model", "shuffled.csv", "--force")
    assert forced.status == 0 and forced.out.startswith("Forced: version 2")
    log = run("log", "model", "--json").json
    assert [event["action"] for event in log["events"]] == ["accepted", "refused", "forced"]
    assert [version["forced"] for version in log["versions"]] == [False, True]
    assert "forced: 5 classes" in run("log", "model").out


def test_force_is_not_recorded_when_the_gate_agrees():
    assert run("learn", "model", "2.csv", "--force", "--json").json["forced"] is False


def test_a_refused_new_model_leaves_no_folder(home):
    before = snapshot(home)
    ran = run("learn", "other", "shuffled.csv", *TEXTS)
    assert (ran.status, snapshot(home)) == (3, before)
    assert ran.out.startswith("Refused: no model was made.")


def test_messages_stay_out_of_the_results():
    ran = run("learn", "other/", "1.csv", *TEXTS, "--json")
    assert ran.json["version"] == 1
    assert ran.err.count("other/probe") == 1


def test_a_moved_model_learns_without_its_old_data(home, monkeypatch):
    (home / "1.csv").unlink()
    monkeypatch.chdir((home / "model").rename(home / "empty" / "moved"))
    assert run("learn", ".", home / "2.csv").out.startswith("Accepted: version 2, with 2 new classes.")
    assert perdure.evaluate(".", *texts("abcd", seed=9)).accuracy == 1


def test_predictions_follow_the_order_of_the_tables_and_then_the_texts():
    run("learn", "model", "2.csv")
    rows = [
        line.split("\t") for line in run("predict", "model", "2.csv", "1.csv", "--text", "a\tb\nc").out.splitlines()
    ]
    inputs, labels = texts("cdab")
    assert [row[0] for row in rows] == [*inputs, r"a\tb\nc"]
    assert [row[1] for row in rows[:-1]] == labels


def test_a_holdout_and_a_setting_reach_the_gate(home):
    holdout = table(home / "holdout.csv", "ab", 50, seed=9)
    ran = run("learn", "model", "2.csv", "--holdout", holdout, "--set", "tolerance = 0.1", "--json")
    assert ran.json["verdict"]["summary"]["old_before"]["n"] == 20 + 100
    assert perdure.log("model").versions[-1].recipe["gate.tolerance"] == 0.1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        *((verb, "no model at modle") for verb in ("learn modle 2.csv", "predict modle 2.csv", "log modle")),
        *((verb, "no model at modle") for verb in ("evaluate modle 2.csv", "rollback modle", "classes modle")),
        ("report modle -o r.html", "no model at modle"),
        ("learn 2.csv model", "2.csv is a file"),
        ("learn . 2.csv", ". is not a perdure model"),
        ("learn '' 2.csv", "MODEL is empty"),
        ("learn model ''", "DATA is empty"),
        ("learn model 3.csv", "3.csv"),
        ("learn model empty", "empty"),
        ("learn model 2.csv --holdout 3.csv", "3.csv"),
        ("learn model 2.csv --label-column kind", "'kind'"),
        ("learn model 2.csv --new", "Leave out --new"),
        ("learn model 2.csv --recipe lda", "chosen once, with --new"),
        ("learn model 2.csv --device tpu", "'tpu' cannot be used"),
        ("learn model 2.csv --set tolerance", "KEY=VALUE"),
        ("learn model 2.csv --set =1", "no setting ''"),
        ("learn model 2.csv --set tolerance=2", "gate.tolerance cannot be '2'"),
        ("learn model 2.csv --set method=ridge", "only be chosen with --new"),
        ("learn . 2.csv --new", "is not a model"),
        ("learn empty/ 2.csv --new", "is not a model"),
        ("learn 1.csv 2.csv --new", "is not a model"),
        ("learn 1.csv/a/model 2.csv --new", "1.csv is not a folder"),
        (f"learn {'x' * 300} 2.csv --new", "too long"),
        ("learn a/b/other 3.csv --new", "3.csv"),
        ("learn other 2.csv --new --recipe ldaa", "Did you mean 'lda'"),
        ("learn other 2.csv --new --recipe bad.toml", "bad.toml is not valid TOML"),
        ("learn other 2.csv --new --recipe none.toml", "none.toml"),
        ("learn other 2.csv --new --backbone ''", "backbone cannot be ''"),
        ("learn other 2.csv --new --backbone small-cnn", "takes images"),
        ("learn other 2.csv --new --recipe finetune --set probe.keep=features", "needs a frozen backbone"),
        ("learn model", "Missing argument"),
        ("predict model", "nothing to predict"),
        ("predict model ''", "INPUT is empty"),
        ("predict model --text ''", "empty"),
        ("predict model --text fine --text ' '", "empty"),
        ("predict model --text caf\udce9", "inputs[0]"),
        ("predict model --text x --top 0", "--top"),
        ("predict model 'Where is my card?'", "--text"),
        ("evaluate model 2.csv", "no example of a class that the model knows"),
        ("rollback model 0", "VERSION"),
        ("rollback model last", "VERSION"),
        ("report model -o ''", "is empty"),
        ("describe nothing", "no recipe 'nothing'"),
        ("demo --out 1.csv", "1.csv is not a folder"),
    ],
)
def test_bad_input_exits_with_2_says_why_and_changes_nothing(home, words, message):
    before = snapshot(home)
    ran = run(*shlex.split(words))
    assert message in ran.err
    assert (ran.status, snapshot(home)) == (2, before)
    assert ran.out == "" or words.startswith("demo")
