import itertools
import json
import shutil
from contextlib import suppress
from functools import partial

import pytest
from api.journeys import TEXTS, run, state, table, teach, texts
from api.processes import apart, disk_full, failing
from store.crowds import kill_at_random, learn_at_once

import perdure
from perdure import PerdureError
from perdure.store.store import Store

CHANGES = {
    "learn": partial(teach, names="e"),
    "rollback": partial(perdure.rollback, version=2),
    "prune": partial(perdure.prune, keep=2, probe=True),
    "rename": partial(perdure.rename_class, old="a", new="z"),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    model = tmp_path_factory.mktemp("crowds") / "model"
    for names in ("ab", "c", "d"):
        teach(model, names)
    return model


def standing(model):
    """Reads every file that any version needs, which checks its hash."""
    store = Store(model)
    return store.index.current, store.index.pruned, state(model), len(list(map(store.read, store.needed())))


def files(model):
    return {path.relative_to(model) for path in model.rglob("*")}


@pytest.mark.parametrize(("name", "kills"), [("learn", 40), ("rollback", 100), ("prune", 60)])
def test_a_kill_at_any_moment_leaves_the_old_version_or_the_new_and_the_job_can_be_retried(
    original, tmp_path, name, kills
):
    assert apart(kill_at_random, tmp_path, original, CHANGES[name], kills) == 0
    ends, met = [standing(original), standing(tmp_path / "whole")], set()
    for number in range(kills):
        model = tmp_path / str(number)
        met.add(ends.index(standing(model)))
        CHANGES[name](model)
        assert (standing(model), files(model)) == (ends[1], files(tmp_path / "whole"))
    assert met == {0, 1}


@pytest.mark.parametrize("name", ["prune", "rename"])
def test_a_full_disk_at_any_write_of_a_rewritten_record_loses_nothing(original, tmp_path, name):
    CHANGES[name](whole := shutil.copytree(original, tmp_path / "whole"))
    for number in itertools.count():
        model = shutil.copytree(original, tmp_path / str(number))
        with failing(number, disk_full), suppress(PerdureError):
            CHANGES[name](model)
            break
        assert (standing(model), files(model)) == (standing(original), files(original))
    assert number > 10
    assert standing(model) == standing(whole)


def test_two_jobs_at_once_lose_no_update_and_predict_answers_from_whole_versions_meanwhile(tmp_path):
    model, names = tmp_path / "model", "abcdef"
    run("learn", model, table(tmp_path / "first.csv", "ab"), *TEXTS)
    jobs = [[table(tmp_path / f"{name}.csv", name) for name in job] for job in ("ce", "df")]
    assert apart(learn_at_once, model, jobs, texts(names, 1, seed=9)[0], tmp_path / "answers") == 0
    log = perdure.log(model)
    assert [version.parent for version in log.versions] == [None, 1, 2, 3, 4]
    assert sorted(perdure.classes(model)) == list(names)
    answers = [json.loads(line) for line in (tmp_path / "answers").read_text().splitlines()]
    assert answers[-1][0] == 5
    for version, labels in answers:
        known = log.versions[version - 1].classes
        assert [label for label, name in zip(labels, names, strict=True) if label == name] == sorted(known)
