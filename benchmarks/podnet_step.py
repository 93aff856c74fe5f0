"""A whole PODNet step on CIFAR-100, beside the textbook form from the same weights, and the cost of Merge-and-Bound."""

import argparse
import copy
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import podnet_textbook as textbook
import torch

from perdure import allocator
from perdure.core.method import Method
from perdure.core.net import Net
from perdure.core.part import Step
from perdure.core.stage import Fit
from perdure.core.task import Examples, Task
from perdure.engine.fit import fit
from perdure.engine.learner import Learner
from perdure.engine.step import step
from perdure.experiments.course import Course
from perdure.experiments.experiment import prepare, resolve
from perdure.methods import registry
from perdure.methods.incremental.proxies import ProxySpec, proxies
from perdure.nets.maps import taps
from perdure.scenarios import pool
from perdure.scenarios.spec import BenchmarkSpec, parse
from perdure.settings.spec import TrainSpec

PHASES = {"fill the memory": "herding", "tune": "fine-tune", "drop teacher": "herding"}
STATISTICS = ("refresh the statistics", "fit the base's statistics")
WRAPPER = ("start from the base", "take the average", "merge into the base", "after each epoch")


@contextmanager
def timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[name] += time.perf_counter() - start


def stage_times(method: Method, net: Net, task: Task) -> dict[str, float]:
    def watched(action: Callable[[Step], None], last: Step) -> None:
        with timed(seconds, "after each epoch"):
            action(last)

    seconds: dict[str, float] = defaultdict(float)
    method.grow(net, task)
    for stage in method.wrapped_plan(net, task):
        with timed(seconds, stage.name):
            if isinstance(stage, Fit):
                for part in stage.parts:
                    part.epoch_end = partial(watched, part.epoch_end)
                fit(stage, net, task, 0)
            else:
                stage.action(net, task)
    return seconds


def arrays(examples: Examples) -> textbook.Data:
    return examples.inputs[torch.arange(len(examples))].permute(
        0, 2, 3, 1
    ).contiguous().numpy(), examples.labels.numpy()


def compare(method: Method, net: Net, task: Task, test: Examples) -> None:
    places = [int(name.removeprefix("layers.")) for name in taps(net)]
    model = textbook.Model(net.backbone.layers, places, proxies(net).weight, proxies(net).scale)
    data = [arrays(each) for each in (task.train, method.memory.examples(), task.everything)]
    settings = method.recipe[TrainSpec], method.recipe[ProxySpec].tune_epochs, method.memory.spec.per_class
    slow, fast, start = defaultdict(float), defaultdict(float), time.perf_counter()
    for phase in textbook.step(model, *data, *settings):
        slow[phase] += -start + (start := time.perf_counter())
    with timed(slow, "evaluation"):
        theirs = textbook.outputs(model, arrays(test), textbook.PLAIN, 0)
    for name, seconds in stage_times(method, net, task).items():
        fast[PHASES.get(name, "training")] += seconds if name not in WRAPPER else 0
    with timed(fast, "evaluation"):
        ours = net.scores(test)
    for name, (a, b) in (
        {x: (slow[x], fast[x]) for x in slow} | {"all": (sum(slow.values()), sum(fast.values()))}
    ).items():
        print(f"{name:>10}: {b:6.2f} s against {a:6.2f} s, {a / b:.1f}x")
    accuracies = (float((scores.argmax(1) == test.labels).float().mean()) for scores in (ours, theirs))
    print("  accuracy: {:.1%} against {:.1%}".format(*accuracies))


def overhead(method: Method, net: Net, first: Task, task: Task) -> None:
    wrapped = registry.build(registry.resolve(method.recipe.values() | {"method": "podnet+bound"}, [BenchmarkSpec]))
    wrapped.memory = method.memory
    wrapped.wrapped_plan(net, first)[-1].action(net, first)
    seconds = stage_times(wrapped, net, task)
    own, statistics = (sum(seconds[name] for name in names) for names in (WRAPPER, STATISTICS))
    host = sum(seconds.values()) - seconds["after each epoch"] - own - statistics
    print(f"+bound adds {own / host:.2%} to the host's {host:.1f} s, and its BatchNorm passes {statistics / host:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="changes the reduced preset")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    allocator.keep_freed_memory()
    benchmark, settings = parse("cifar100-b50-25"), {"method": "podnet", "augment": "crop-flip-brightness"}
    recipe = resolve(settings | dict(each.split("=") for each in options.set), benchmark, "reduced")
    experiment = prepare(recipe, benchmark, "class", "reduced", partial(pool.load, folder=options.data))
    learner = Learner.create(experiment.recipe, "image", None, None, torch.device("cpu"))
    net, method, scored = learner.net, learner.method, experiment.curriculum.scored
    with experiment.pool.opened(net.backbone, net.device, Path()) as inputs:
        course, scored = Course(experiment, learner, inputs, Path()), scored.where(scored.tasks <= 1)
        step(method, net, course.task(0))
        test = Examples.at(inputs, torch.from_numpy(scored.rows), torch.from_numpy(scored.labels))
        for _ in range(options.rounds):
            compare(copy.deepcopy(method), copy.deepcopy(net), course.task(1), test)
        overhead(method, net, course.task(0), course.task(1))


if __name__ == "__main__":
    main()
