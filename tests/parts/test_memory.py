import pytest
import torch
from parts.nets import make_net, make_step, make_task
from torch.nn import functional as F

from perdure.core.task import PAD, Examples
from perdure.ops.herding import herd
from perdure.parts.memory import Memory, MemorySpec
from perdure.parts.replay import Offer


def numbered(labels, start=0):
    return (start + torch.arange(len(labels)).float())[:, None] + torch.randn(len(labels), 5) * torch.arange(5)


def held(memory):
    return memory.inputs[:, 0].long()


@pytest.mark.parametrize("at_once", [1, 7, 20])
def test_every_offered_example_is_equally_likely_to_be_held(at_once):
    net, examples, counts = make_net(), Examples(numbered(range(20)), torch.arange(20) % 4), torch.zeros(20)
    for _ in range(400):
        memory = Memory(MemorySpec(size=5))
        for rows in torch.arange(20).split(at_once):
            memory.offer(examples.take(rows), net)
        assert len(held(memory).unique()) == 5
        assert torch.equal(memory.labels, held(memory) % 4)
        counts[held(memory)] += 1
    assert (counts / 400 - 0.25).abs().max() < 4 * (0.25 * 0.75 / 400) ** 0.5


def test_a_stream_offers_each_example_once_with_its_scores_of_that_moment():
    net, memory = make_net(), Memory(MemorySpec(size=50, fill="stream"), keeps_logits=True)
    task = make_task([0, 1] * 5, inputs=numbered(range(10)))
    for epoch in range(3):
        step = make_step(net, task, epoch=epoch, epochs=3)
        with torch.no_grad():
            step.forward()
            Offer(memory).observe(step)
    assert sorted(held(memory).tolist()) == list(range(10))
    torch.testing.assert_close(memory.logits, net(memory.inputs))


def test_logits_from_before_a_class_existed_have_a_gap_for_it():
    net, memory = make_net(classes=2), Memory(MemorySpec(size=9), keeps_logits=True)
    memory.fill(net, make_task([0, 1]))
    net.grow("2")
    memory.fill(net, make_task([2]))
    assert memory.logits.isnan().tolist() == [[False, False, True]] * 2 + [[False] * 3]


@pytest.mark.parametrize("fill", ["balanced", "herding"])
def test_classes_of_1_3_and_50_keep_what_exists_without_repeats(fill):
    labels, memory = [0] + [1] * 3 + [2] * 50, Memory(MemorySpec(per_class=20, fill=fill))
    memory.fill(make_net(), make_task(labels, inputs=numbered(labels)))
    assert memory.labels.bincount().tolist() == [1, 3, 20]
    assert len(held(memory).unique()) == 24
    assert torch.equal(torch.tensor(labels)[held(memory)], memory.labels)


def test_a_shrinking_quota_keeps_the_first_picks_and_a_returning_class_keeps_both_batches():
    net, memory = make_net(), Memory(MemorySpec(size=12, fill="herding"))
    memory.fill(net, make_task([0] * 30, inputs=numbered(range(30))))
    first = held(memory)
    memory.fill(net, make_task([1] * 30, known=1, inputs=numbered(range(30), 100)))
    assert torch.equal(held(memory)[:6], first[:6])
    memory.fill(net, make_task([0] * 15, known=2, inputs=numbered(range(15), 200)))
    assert (held(memory) // 100).bincount().tolist() == [4, 6, 2]


def test_herding_equals_its_definition():
    torch.manual_seed(0)
    features = torch.randn(40, 6) + 1
    unit, picks = F.normalize(features), []
    for j in range(1, 16):
        unused = [i for i in range(40) if i not in picks]
        picks.append(min(unused, key=lambda i: (unit.mean(0) - unit[[*picks, i]].sum(0) / j).norm()))
    assert herd(features, 15).tolist() == picks


def test_texts_of_different_lengths_are_kept_whole():
    net, memory = make_net(), Memory(MemorySpec(size=3))
    for row in ([1, 2], [3, 4, 5], [6]):
        memory.offer(Examples(torch.tensor([row]), torch.tensor([0])), net)
    assert memory.inputs.tolist() == [[1, 2, PAD], [3, 4, 5], [6, PAD, PAD]]


def test_favoured_classes_are_drawn_by_their_odds_however_few_slots_they_hold():
    memory = Memory(MemorySpec(size=100))
    memory.fill(make_net(), make_task([0] * 90 + [1] * 10))
    memory.favour(torch.tensor([0.25, 0.75]))
    drawn = torch.cat([memory.labels[memory.draw(100)] for _ in range(40)])
    assert drawn.float().mean() == pytest.approx(0.75, abs=0.03)
