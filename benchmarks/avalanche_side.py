"""The peer: the same network, examples and settings in Avalanche, through its own strategies and image transforms."""

import time
from typing import Any

import numpy as np
import torch
from avalanche import training
from avalanche.benchmarks import nc_benchmark
from avalanche.training.plugins import EvaluationPlugin, FromScratchTrainingPlugin, SynapticIntelligencePlugin
from PIL import Image
from plain_layers import plain_copy
from torch import nn
from torchvision import transforms

from perdure.auditing.logits import Logits
from perdure.auditing.runs import Audit, audit_logits
from perdure.experiments.experiment import Experiment
from perdure.nets.scratch import NETWORKS


class Pictures(torch.utils.data.Dataset):
    """As torchvision's data sets are."""

    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.targets = images, labels.tolist()

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, row: int) -> tuple[Image.Image, int]:
        return Image.fromarray(self.images[row].squeeze()), self.targets[row]


def remove_extras() -> None:
    """Where Avalanche departs from the published methods, and has no setting for it."""
    update, extract = SynapticIntelligencePlugin.update_ewc_data, SynapticIntelligencePlugin.extract_weights

    def copied(model: nn.Module, target: dict[str, Any], excluded: set[str]) -> None:
        """On a CPU, what it keeps as the old weights is a view of the live ones, so its penalty is always zero."""
        extract(model, target, excluded)
        for kept in target.values():
            kept.data = kept.data.clone()

    def uncapped(net: Any, ewc_data: Any, syn_data: Any, _: float, *rest: Any, **named: Any) -> None:
        update(net, ewc_data, syn_data, float("inf"), *rest, **named)

    SynapticIntelligencePlugin.update_ewc_data = staticmethod(uncapped)
    SynapticIntelligencePlugin.extract_weights = staticmethod(copied)
    torch.flip = lambda images, _: images


def strategy(method: str, settings: dict[str, Any], model: nn.Sequential, tasks: int) -> Any:
    batch, size = settings["train.batch_size"], settings.get("memory.size", 0)
    common = {
        "optimizer": torch.optim.SGD(model.parameters(), settings["train.lr"], settings["train.momentum"]),
        "train_mb_size": batch,
        "train_epochs": settings["train.epochs"],
        "eval_mb_size": 128,
        "evaluator": EvaluationPlugin(loggers=[]),
    }
    if method == "icarl":
        return training.ICaRL(
            feature_extractor=model[0],
            classifier=model[1],
            memory_size=size,
            buffer_transform=None,
            fixed_memory=True,
            **common,
        )
    # Avalanche's EWC penalty lacks the factor 1/2 that ours has, and its SI penalty has one that ours lacks.
    kind, own = {
        "finetune": (training.Naive, {}),
        "joint": (training.Cumulative, {"plugins": [FromScratchTrainingPlugin(reset_optimizer=False)]}),
        "ewc": (training.EWC, {"ewc_lambda": settings.get("ewc.strength", 0) / 2}),
        "si": (
            training.SynapticIntelligence,
            {"si_lambda": 2 * settings.get("si.strength", 0), "eps": settings.get("si.damping")},
        ),
        "lwf": (training.LwF, {"alpha": settings.get("lwf.strength"), "temperature": settings.get("lwf.temperature")}),
        "er": (training.Replay, {"mem_size": size}),
        "a-gem": (training.AGEM, {"patterns_per_exp": size // (tasks - 1), "sample_size": batch}),
        "der++": (
            training.DER,
            {"mem_size": size, "alpha": settings.get("der.alpha"), "beta": settings.get("der.beta")},
        ),
        "er-ace": (training.ER_ACE, {"mem_size": size, "batch_size_mem": batch}),
    }[method]
    if settings.get("ewc.online"):
        own |= {"mode": "online", "decay_factor": settings["ewc.decay"]}
    return kind(model=model, criterion=nn.CrossEntropyLoss(), **own, **common)


def run(experiment: Experiment) -> tuple[Audit, float]:
    """The audit of its logits, and the seconds that it trained for."""
    setup, curriculum, dataset = experiment.setup, experiment.curriculum, experiment.pool.content
    settings, train, scored = setup.settings, curriculum.train, curriculum.scored
    torch.manual_seed(setup.seed)
    images = np.concatenate([dataset.train.images, dataset.test.images])
    plain = [transforms.ToTensor(), *([] if images.shape[3] == 1 else [transforms.Normalize(0.5, 0.25)])]
    changes = [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()] * (settings["train.augment"] != "none")
    sets = [Pictures(images[part.rows], experiment.pool.labels[part.rows]) for part in (train, scored)]
    benchmark = nc_benchmark(
        *sets,
        setup.tasks,
        task_labels=False,
        shuffle=False,
        class_ids_from_zero_in_each_exp=setup.scenario == "domain",
        train_transform=transforms.Compose([*changes, *plain]),
        eval_transform=transforms.Compose(plain),
    )
    layers, width = NETWORKS[settings["backbone"]](settings["image_size"])
    model = nn.Sequential(plain_copy(nn.Sequential(*layers)), nn.Linear(width, len(setup.classes)))
    for weight in model[1].parameters():
        nn.init.zeros_(weight)
    learner = strategy(setup.method, settings, model, setup.tasks)
    inputs = torch.stack([transforms.Compose(plain)(image) for image, _ in sets[1]])
    logits, seconds = [], 0.0
    for experience in benchmark.train_stream:
        start = time.perf_counter()
        learner.train(experience)
        seconds += time.perf_counter() - start
        with torch.no_grad():
            scores = torch.cat([learner.model.eval()(block) for block in inputs.split(128)])
        logits.append(scores.nan_to_num().numpy())
    return audit_logits(Logits(logits, scored.labels, np.array(setup.class_tasks), scored.tasks)), seconds
