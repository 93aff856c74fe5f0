import math

import pytest
import torch
from nets.tiny_clip import learner, task
from torch.nn import functional as F
from torch.testing import assert_close

from perdure import PerdureError
from perdure.core.part import Part
from perdure.engine.fit import fit
from perdure.engine.step import step
from perdure.ops import merging


class Taught:
    """Runs tasks, and keeps each one's start, expert, second moment and result."""

    def __init__(self, clip, method="cmm", tasks=3, **settings):
        made = learner(clip, method, **{"precision": "float32", "blocks": 0} | settings)
        self.net, self.method = made.net, made.method
        self.starts, self.experts, self.moments, self.unaligned, self.merged, self.told = [], [], [], [], [], []
        for index in range(tasks):
            step(self.method, self.net, task(index), self.train)
            self.merged.append(self.moves())
            self.told.append(self.method.inside.expert)

    def moves(self):
        return self.net.head.moves.detach().clone()

    def train(self, stage, *rest):
        (self.starts if stage.name == "expert" else self.unaligned).append(self.moves())
        fit(stage, *rest)
        if stage.name == "expert":
            self.experts.append(self.moves())
            self.moments += [self.method.moment.values.double()] if hasattr(self.method, "moment") else []


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({}, [0.6**3, 0.4 * 0.6**2, 0.4 * 0.6, 0.4]),
        ({"coefficient": "1/t"}, [0.25] * 4),
        ({"coefficient": "floor", "floor": 0.4, "normalise": "global"}, [0.18, 0.18, 0.24, 0.4]),
    ],
)
def test_the_recursion_equals_the_unrolled_sum_and_the_audit_tells_its_shares(clip, settings, shares):
    run = Taught(clip, tasks=4, align="off", **settings)
    moments = [x / x.mean() if "normalise" in settings else x for x in run.moments]
    weights = torch.stack([share * moment for share, moment in zip(shares, moments, strict=True)])
    expected = (weights * torch.stack(run.experts)).sum(0) / weights.sum(0)
    assert_close(run.merged[-1], expected.float(), rtol=1e-4, atol=1e-8)
    assert_close(run.starts[1:], run.merged[:-1], rtol=0, atol=0)
    told, own = run.told[-1].coefficients, weights[-1] / weights.sum(0)
    assert told.nominal_shares == pytest.approx(shares)
    assert told.effective_shares == pytest.approx((weights.sum(1) / weights.sum()).tolist(), rel=1e-4)
    assert told.effective == pytest.approx(told.nominal if "normalise" in settings else told.effective_shares[-1])
    move = (run.experts[-1] - run.starts[-1]).square()
    assert told.kept == pytest.approx(float((own * move).sum() / move.sum()), rel=1e-4)
    last, size = told.layers[-1], run.net.backbone.project.weight.numel()
    assert last.name == "project.weight"
    assert last.effective == pytest.approx(float(weights[-1, -size:].sum() / weights[:, -size:].sum()), rel=1e-4)
    assert last.quantiles[1] == pytest.approx(float(own[-size:].quantile(0.5)), rel=1e-4)


def test_a_share_of_one_is_the_naive_anchor_and_of_zero_keeps_the_first_expert(clip):
    assert torch.equal(Taught(clip, share=1, align="off").merged[-1], Taught(clip, "cmm-naive").merged[-1])
    still = Taught(clip, share=0, align="off")
    assert torch.equal(still.merged[-1], still.experts[0])


def test_an_expert_equals_a_plain_loop_on_the_weights_with_warm_up_clipping_and_decay(clip):
    settings = {
        "linearized": False,
        "batch_size": 12,
        "epochs": 6,
        "warm_up": 3,
        "weight_decay": 0.5,
        "experts.clip": 0.1,
    }
    run, plain = Taught(clip, tasks=1, **settings), learner(clip).net.backbone
    weights = [plain.get_parameter(name) for name in plain.weights_from(3)]
    optimiser, train = torch.optim.AdamW(weights, weight_decay=0.5), task(0).train
    for factor in (1 / 3, 2 / 3, 1, 1, (1 + math.cos(math.pi / 3)) / 2, (1 + math.cos(2 * math.pi / 3)) / 2):
        optimiser.param_groups[0]["lr"] = 1e-3 * factor
        optimiser.zero_grad()
        F.cross_entropy(run.net.head(plain(train.inputs)), train.labels).backward()
        torch.nn.utils.clip_grad_norm_(weights, 0.1)
        optimiser.step()
    assert_close(list(run.net.head.weights(run.net.backbone).values()), weights, rtol=0, atol=1e-5)
    moment = torch.cat([optimiser.state[weight]["exp_avg_sq"].flatten() for weight in weights])
    assert_close(run.moments[0].float(), moment, rtol=1e-2, atol=1e-12)
    assert float(run.moments[0].sum()) <= 0.1**2 * (1 - 0.999**6) * 1.0001


def test_a_constant_gradient_leaves_its_square_times_one_less_beta_to_the_steps(clip, monkeypatch):
    class Constant(Part):
        def gradient(self, step):
            step.net.head.moves.grad.fill_(0.003)

    monkeypatch.setattr("perdure.methods.merging.experts.Clipped", lambda norm: Constant())
    (moment,) = Taught(clip, tasks=1).moments
    assert_close(moment, torch.full_like(moment, (1 - 0.999**4) * 0.003**2), rtol=1e-4, atol=0)


def test_only_the_tasks_own_classes_are_in_the_loss_unless_asked(clip):
    def expert(others, rivals):
        made = learner(clip, blocks=0, rivals=rivals)
        made.method.meet(made.net, [*task(0).classes, *others])
        step(made.method, made.net, task(0))
        return made.net.head.moves

    assert_close(expert(["zebra"], "task"), expert([], "task"), rtol=0, atol=1e-5)
    assert not torch.allclose(expert(["zebra"], "all"), expert([], "all"), atol=1e-4)


@pytest.mark.parametrize("linearized", [True, False])
@pytest.mark.parametrize("teacher", ["previous", "expert"])
def test_alignment_moves_the_projection_alone_towards_the_teachers_features(clip, teacher, linearized):
    run = Taught(clip, tasks=2, align=teacher, align_lr=1e-4, linearized=linearized)
    changes = run.method.vector(run.net, run.merged[1] - run.unaligned[0])
    assert [name for name, change in changes.items() if change.any()] == ["project.weight"]
    target, before, after = (
        run.net.head.moved(run.net.backbone, task(1).train.inputs, moves)
        for moves in (run.merged[0] if teacher == "previous" else run.experts[1], run.unaligned[0], run.merged[1])
    )
    assert (after - target).norm() < 0.99 * (before - target).norm()
    assert torch.equal(
        run.method.importance, Taught(clip, tasks=2, align="off", linearized=linearized).method.importance
    )


def test_the_state_does_not_grow_with_the_tasks(clip):
    run = Taught(clip, tasks=3)
    assert {name for name, x in run.method.state_dict().items() if x.numel() > 6} == {"importance"}


@pytest.mark.parametrize(
    ("method", "rule", "scale"),
    [("task-arithmetic", merging.task_arithmetic, 0.3), ("ties", merging.ties, 0.55), ("magmax", merging.magmax, 0.5)],
)
def test_a_baseline_is_its_rule_on_all_the_experts_from_the_start_that_it_was_designed_for(clip, method, rule, scale):
    run = Taught(clip, method)
    assert_close({"all": run.merged[-1]}, rule([{"all": x} for x in run.experts], scale), rtol=1e-5, atol=1e-9)
    assert_close(run.starts[1:], run.experts[:-1] if method == "magmax" else [0 * run.starts[0]] * 2, rtol=0, atol=0)


def test_dare_keeps_a_tenth_of_an_experts_moves_tenfold(clip):
    run = Taught(clip, "dare", tasks=1)
    kept = run.merged[0] != 0
    assert float(kept.float().mean()) == pytest.approx(0.1, abs=0.02)
    assert_close(run.merged[0][kept], 3 * run.experts[0][kept])


def test_fisher_merging_weighs_independent_experts_by_a_per_example_fisher(clip):
    run, total, weighted = Taught(clip, "fisher-merge", tasks=2), 0, 0
    for index, expert in enumerate(run.experts):
        moves, train = expert.clone().requires_grad_(), task(index).train
        scores = run.net.head(run.net.head.moved(run.net.backbone, train.inputs, moves))[:, 3 * index :][:, :3]
        losses = F.cross_entropy(scores, train.labels % 3, reduction="none")
        values = sum(torch.autograd.grad(loss, moves, retain_graph=True)[0].square() for loss in losses)
        total, weighted = total + values, weighted + values * expert
    assert_close(run.merged[-1], weighted / total, rtol=1e-3, atol=1e-6)
    assert not run.starts[1].any()


def test_regmean_is_its_rule_on_every_linear_layers_inputs(clip, monkeypatch):
    from perdure.methods.merging import baselines

    grams, measure = [], baselines.grams
    monkeypatch.setattr(baselines, "grams", lambda *args: grams.append(measure(*args)) or grams[-1])
    run = Taught(clip, "regmean", blocks=1)
    assert [name.split(".")[-2] for name in grams[0]] == ["qkv", "proj", "fc1", "fc2", "project"]
    expected = merging.regmean([run.method.vector(run.net, x) for x in run.experts], grams)
    assert_close(run.method.vector(run.net), expected, rtol=1e-3, atol=1e-6)


def test_the_ewc_anchor_holds_weights_as_its_strength_says(clip):
    free, held = (Taught(clip, "cmm-ewc", tasks=2, strength=x, epochs=6) for x in (0, 1e4))
    assert torch.equal(free.merged[1], Taught(clip, "cmm-naive", tasks=2, epochs=6).merged[1])
    importance = Taught(clip, "cmm-ewc", tasks=1, epochs=6).method.importance
    held_far, free_far = (importance @ (run.merged[1] - run.merged[0]).square() for run in (held, free))
    assert held_far < 0.2 * free_far


def test_the_seed_rotates_the_budgets_and_none_leaves_the_zero_shot_model(clip):
    assert [[x.epochs for x in Taught(clip, budgets="1,2", seed=seed).told] for seed in (0, 1)] == [
        [1, 2, 1],
        [2, 1, 2],
    ]
    assert not Taught(clip, budgets=0, normalise="tensor").merged[-1].any()


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [("cmm", {"optimiser": "sgd"}, "no second moment"), ("regmean", {"linearized": True}, "does not compute")],
)
def test_settings_that_cannot_work_together_are_refused(clip, method, settings, words):
    with pytest.raises(PerdureError, match=words):
        learner(clip, method, **settings)
