import pytest
import torch
from torch import nn
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.core.part import Part
from perdure.core.stage import Fit
from perdure.core.task import Examples, Task
from perdure.engine.fit import fit
from perdure.errors import PerdureError
from perdure.nets import backbones
from perdure.nets.heads import Linear
from perdure.settings.spec import TrainSpec


def setting(examples, module=None):
    torch.manual_seed(0)
    _, backbone = backbones.create(module or nn.Linear(4, 6), "vector", 4)
    net = Net(backbone, Linear(6))
    net.grow("ab")
    nn.init.normal_(net.head.weight)
    train = Examples(torch.randn(examples, 4), torch.arange(examples) % 2)
    return net, Task(0, ("a", "b"), train, train.take(torch.arange(0)))


def run(net, task, *parts, seed=0, **train):
    fit(Fit("train", "learn", TrainSpec(**train), parts), net, task, seed)
    return nn.utils.parameters_to_vector(net.parameters()).detach()


class Recorder(Part):
    def __init__(self):
        super().__init__()
        self.calls, self.batches = [], []

    def batch(self, step):
        self.calls.append("batch")
        self.batches.append(step.inputs)

    def loss(self, step, loss):
        self.calls.append("loss")
        return loss

    def gradient(self, step):
        self.calls.append("gradient")

    def update(self, step):
        self.calls.append("update")

    def observe(self, step):
        self.calls.append("observe")

    def epoch_end(self, step):
        self.calls.append("epoch_end")


def test_training_equals_an_obvious_loop():
    net, task = setting(8)
    plain, _ = setting(8)
    for rate in (0.1, 0.05):  # the cosine schedule over two steps
        gradients = torch.autograd.grad(
            F.cross_entropy(plain(task.train.inputs), task.train.labels), plain.parameters()
        )
        for weight, gradient in zip(plain.parameters(), gradients, strict=True):
            weight.data -= rate * gradient
    ours = run(net, task, epochs=2, optimiser="sgd", momentum=0, lr=0.1, head_lr=0.1)
    torch.testing.assert_close(ours, nn.utils.parameters_to_vector(plain.parameters()))


def test_hooks_run_in_order_and_each_epoch_shows_every_example_once():
    net, task = setting(33)
    run(net, task, recorder := Recorder(), epochs=2)
    assert recorder.calls == (["batch", "loss", "gradient", "update", "observe"] * 2 + ["epoch_end"]) * 2
    assert [len(batch) for batch in recorder.batches] == [17, 16, 17, 16]
    first, second = (torch.cat(recorder.batches[at : at + 2])[:, 0] for at in (0, 2))
    assert sorted(first.tolist()) == sorted(second.tolist()) == sorted(task.train.inputs[:, 0].tolist())
    assert first.tolist() != second.tolist()


def test_a_part_can_replace_the_loss_and_edit_gradients():
    class DecayHeadOnly(Part):
        def loss(self, step, loss):
            return sum(weight.square().sum() for weight in step.net.parameters()) / 2

        def gradient(self, step):
            step.net.backbone.zero_grad()

    net, task = setting(4)
    backbone, head = net.backbone.module.weight.clone(), net.head.weight.clone()
    run(net, task, DecayHeadOnly(), epochs=1, optimiser="sgd", head_lr=0.25)
    assert torch.equal(net.backbone.module.weight, backbone)
    torch.testing.assert_close(net.head.weight, 0.75 * head)


@pytest.mark.parametrize(("examples", "batch_size"), [(33, 32), (1, 32), (3, 2)])
def test_a_lone_example_does_not_break_batch_norm(examples, batch_size):
    net, task = setting(examples, nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6)))
    before = net.head.weight.clone()
    assert run(net, task, batch_size=batch_size).isfinite().all()
    assert not torch.equal(net.head.weight, before)


def test_the_seed_alone_decides_the_result_and_the_callers_random_numbers_are_untouched():
    results = []
    for seed, outside in [(0, 1), (0, 2), (1, 1)]:
        net, task = setting(20, nn.Sequential(nn.Dropout(), nn.ZeroPad1d(1)))
        state = torch.manual_seed(outside).get_state()
        results.append(run(net, task, seed=seed, batch_size=4))
        assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])


def test_a_loss_that_explodes_is_a_clear_error():
    with pytest.raises(PerdureError, match="stopped being finite"):
        run(*setting(64), optimiser="sgd", lr=1e20, head_lr=1e20, batch_size=4)
