import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from parts.nets import make_net, make_step, make_task
from torch.nn import functional as F

from perdure.parts.memory import Memory, MemorySpec
from perdure.parts.replay import Replay, ReplaySpec
from perdure.parts.steering import Trend, Weigh, odds, signal, slopes


def replaying(net, *parts, labels=(0, 1, 0, 1, 0, 1), heads=None, epoch=0):
    torch.manual_seed(1)
    memory = Memory(MemorySpec())
    memory.fill(net, make_task(labels))
    return make_step(net, make_task([2, 3, 3], 1, 2, heads), Replay(memory, ReplaySpec()), *parts, epoch=epoch)


@pytest.mark.parametrize("reading", ["scaled", "added", "remembered", "whole-batch"])
def test_weighted_replay_equals_its_formula_and_no_gradient_flows_through_the_weights(reading):
    net = make_net()
    step = replaying(net, Weigh("ctl", 0.05, 4, reading))
    ours = torch.autograd.grad(step.forward(), net.head.weight)
    losses = F.cross_entropy(net(step.inputs), step.labels, reduction="none")
    own = 0 if reading == "whole-batch" else 3
    metric = (-losses[own:].detach()).exp()
    needs = (metric if reading == "remembered" else 1 - metric) + 0.05
    expected = (
        torch.cat([torch.ones(own), 2 - metric if reading == "added" else needs / needs.mean()]) * losses
    ).mean()
    torch.testing.assert_close(ours, torch.autograd.grad(expected, net.head.weight))


def test_equal_scores_give_exactly_plain_replay():
    net = make_net()
    net.head.bias.data[0] = 20
    plain, weighted = (replaying(net, *parts, labels=[0] * 7).forward() for parts in ([], [Weigh("log_tlr", 0.05, 4)]))
    assert plain == weighted


def test_classes_ruled_out_by_the_task_id_do_not_count_in_a_rank():
    step = replaying(make_net(), heads=torch.tensor([0, 0, 1, 1]))
    step.forward()
    assert torch.equal(
        signal(step, "tlr", 4, step.replayed), (step.scores[3:, :2].argmax(1) == step.labels[3:]).float()
    )


def test_slopes_are_least_squares_over_the_points_that_exist():
    nan = torch.nan
    times = torch.tensor([[0, 1, 2], [1, 4, 5], [nan, 2, 4], [nan, nan, 3], [nan] * 3, [3, 4, 9]])
    values = torch.tensor([[0.9, 0.8, 0.5], [0.2, 0.9, 0.4], [nan, 0.5, 0.7], [nan, nan, 1], [nan] * 3, [0.3] * 3])
    expected = [-0.2, np.polyfit([1, 4, 5], [0.2, 0.9, 0.4], 1)[0], 0.1, 0, 0, 0]
    assert slopes(times, values).tolist() == pytest.approx(expected, abs=1e-6)
    assert slopes(times, values)[-1] == 0


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(-100, 100), st.integers(1, 50)), min_size=1, max_size=8), st.floats(0.05, 1))
def test_odds_sum_to_one_and_leave_every_slot_its_uniform_share(classes, uniform):
    slope, held = torch.tensor(classes).T
    found = odds(slope / 100, held, uniform)
    if slope.min() >= 0:
        assert not len(found)
        return
    assert float(found.sum()) == pytest.approx(1, abs=1e-5)
    assert (found / held >= uniform / held.sum() - 1e-6).all()


@pytest.mark.parametrize("name", ["ctl", "loss"])
def test_the_class_that_is_falling_is_favoured(name):
    net, trend, favoured = make_net(), Trend(name, window=3, uniform=0.5), []
    memory = replaying(net).parts[0].memory
    trend.classes, trend.groups, trend.favour = 4, memory.groups, favoured.append
    trend.clear(4, net.device)
    for epoch in range(2):
        net.head.bias.data[1] = -epoch
        step = replaying(net, trend, epoch=epoch)
        step.forward()
        trend.epoch_end(step)
    assert [len(each) for each in favoured] == [0, 0, 4]
    assert favoured[-1][:2].tolist() == [0.25, 0.75]
