from itertools import pairwise

import pytest
import safetensors.torch
import torch
from api.journeys import creation, run, snapshot, state, teach
from experiments.sets import quick, write_fashion
from torch.nn import functional as F

import perdure


def backbone(model):
    return safetensors.torch.load(state(model)["backbone"])


def flat(weights):
    return torch.cat([weights[name].flatten() for name in sorted(weights)])


def taught(model, recipe, batches):
    """Each update's drift, and the stored backbone after it."""
    drifts, backbones = [], []
    for names in batches:
        drifts.append(teach(model, names, force=True, **({} if drifts else creation(recipe))).verdict.drift)
        backbones.append(backbone(model))
    return drifts, backbones


def test_drift_is_that_between_the_stored_versions(tmp_path):
    drifts, stored = taught(tmp_path / "model", "er", ["ab", "cd", "ef", "gh"])
    steps, last = [flat(b) - flat(a) for a, b in pairwise(stored)], drifts[-1]
    assert drifts[0] is None
    assert last.distance == pytest.approx(float(steps[2].norm()), rel=1e-4)
    assert last.relative == pytest.approx(last.distance / float(flat(stored[2]).norm()), rel=1e-4)
    before, after = (flat({k: x for k, x in each.items() if k.startswith("layers.2.")}) for each in stored[2:])
    assert last.layers["layers.2"] == pytest.approx(float((after - before).norm() / before.norm()), abs=1e-5)
    assert last.cosines == pytest.approx([float(F.cosine_similarity(x, steps[2], dim=0)) for x in steps[:2]], abs=0.03)
    assert (0.3 < last.likeness < 1, last.bound) == (True, None)


def test_under_bound_an_update_is_measured_from_the_base(tmp_path):
    drifts, stored = taught(tmp_path / "model", "er+bound", ["ab", "cd", "ef"])
    first, second, third = map(flat, stored)
    expected = F.cosine_similarity(second - first, third - (first + second) / 2, dim=0)
    assert drifts[2].cosines == pytest.approx([float(expected)], abs=0.03)
    assert (drifts[1].bound.checks, drifts[2].bound.checks) == (3, 5)


def test_the_gate_refuses_an_update_past_the_limit_and_the_report_says_why(tmp_path):
    model, twin = tmp_path / "model", tmp_path / "twin"
    moved = taught(twin, "er", ["ab", "cd"])[0][1].relative
    teach(model, "ab", **creation("er") | {"settings": {"gate.drift": 0.99 * moved}})
    before, refused = state(model), teach(model, "cd")
    assert (refused.accepted, [finding.rule for finding in refused.verdict.findings]) == (False, ["drifted"])
    assert f"moved by {100 * moved:.3g}%" in refused.reasons[0]
    assert state(model) == before
    assert teach(model, "cd", settings={"gate.drift": 1.01 * moved}).accepted
    perdure.report(model, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert ("gate.drift allows" in page, f"<td>{moved:.2%}</td>" in page) == (True, True)


def test_a_frozen_backbone_passes_any_limit_and_stores_no_sketch(tmp_path):
    teach(tmp_path / "model", "ab", settings={"gate.drift": 0})
    result = teach(tmp_path / "model", "cd")
    assert (result.accepted, result.verdict.drift.distance) == (True, 0)
    assert not any(
        b"sketch" in (tmp_path / "model" / name).read_bytes() for name, x in snapshot(tmp_path / "model").items() if x
    )


def test_a_run_compares_each_task_with_all_earlier_ones(tmp_path):
    result = quick(
        "finetune+bound", tmp_path / "run", write_fashion(tmp_path), "fashion-mnist-b4-3", {"bound.radius": 0}
    )
    assert [(len(x.cosines), len(x.cka)) for x in result.drift] == [(0, 0), (0, 1), (1, 2), (2, 3)]
    assert [(x.distance, x.cka[0], x.bound.acted) for x in result.drift[1:]] == [(0, 1, 3)] * 3
    assert result.new_class_accuracy == pytest.approx(sum(result.matrix[k][k] for k in (1, 2, 3)) / 3)
    moving = quick("finetune", tmp_path / "other", tmp_path / "fashion-mnist", "fashion-mnist-b4-3")
    perdure.report(tmp_path / "other", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert all(x in page for x in ("Cosine between updates", f"<td>{moving.drift[3].cosine:z.3f}</td>"))


def test_the_log_shows_it(tmp_path):
    drift = taught(tmp_path / "model", "er+bound", ["ab", "cd"])[0][1]
    text, layer = run("log", tmp_path / "model").out, drift.furthest[0][0]
    assert all(x in text for x in (f"moved {drift.relative:.2%}", "CKA", "at 3 of 3 checks", f"furthest: {layer}"))
    assert run("log", tmp_path / "model", "--json").json["versions"][1]["drift"] == drift.model_dump(mode="json")
