"""One PODNet step as it is usually written: float32, and each image augmented on its own through Pillow.

As in the authors' code, the head builds a square matrix of distances, the fine-tune still runs the teacher and the
whole backward pass, and the exemplar step encodes every image of every class, plain and mirrored, twice.
"""

import copy
import math
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from plain_layers import plain_copy
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from perdure.settings.spec import TrainSpec

PLAIN = [transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
MIRRORED = [transforms.RandomHorizontalFlip(1.0), *PLAIN]
CHANGED = [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.ColorJitter(63 / 255), *PLAIN]
Data = tuple[np.ndarray, np.ndarray]
"""(examples, 32, 32, 3) images, and their labels."""


class Pictures(Dataset):
    def __init__(self, data: Data, steps: list) -> None:
        (self.images, self.labels), self.transform = data, transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


class Model(nn.Module):
    def __init__(self, layers: nn.Sequential, taps: list[int], proxies: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.layers, self.taps = plain_copy(layers), taps
        self.old, self.scale = (
            nn.Parameter(proxies.detach().flatten(0, 1).clone()),
            nn.Parameter(scale.detach().clone()),
        )
        self.new = nn.Parameter(torch.empty(0, proxies.shape[2]))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        maps = []
        for place, layer in enumerate(self.layers):
            x = layer(x)
            maps += [x] if place in self.taps else []
        points = F.normalize(torch.cat([x, self.old, self.new]))
        squares = points.square().sum(1)
        near = -(squares[:, None] + squares - 2 * points @ points.T).clamp(min=0)[: len(x), len(x) :]
        near = near.unflatten(1, (-1, 10))
        return self.scale * (near.softmax(2) * near).sum(2), x, maps


def pooled(maps: Tensor) -> Tensor:
    squares = maps.square()
    return F.normalize(torch.cat([squares.sum(2).flatten(1), squares.sum(3).flatten(1)], 1))


def train(
    model: Model, teacher: Model, data: Data, optimiser: torch.optim.SGD, epochs: int, batch: int
) -> Iterator[None]:
    classes = len(np.unique(data[1]))
    factor = math.sqrt(classes / (len(model.new) / 10))
    model.train()
    for _ in range(epochs):
        for images, labels in DataLoader(Pictures(data, CHANGED), batch, shuffle=True):
            scores, features, maps = model(images)
            with torch.no_grad():
                _, old_features, old_maps = teacher(images)
            z, own = scores - scores.amax(1, keepdim=True), F.one_hot(labels, classes).bool()
            loss = (z.masked_fill(own, 0).logsumexp(1) - z[own]).mean()
            spatial = sum((pooled(a) - pooled(b)).norm(dim=1).mean() for a, b in zip(maps, old_maps, strict=True))
            flat = (1 - F.cosine_similarity(features, old_features)).mean()
            model.zero_grad()
            (loss + factor * (3 * spatial / len(maps) + flat)).backward()
            nn.utils.clip_grad_value_(model.parameters(), 5)
            optimiser.step()
        yield


@torch.no_grad()
def outputs(model: Model, data: Data, steps: list, which: int) -> Tensor:
    return torch.cat([model.eval()(images)[which] for images, _ in DataLoader(Pictures(data, steps), 128)])


def exemplars(model: Model, everything: Data, memory: Data, count: int) -> Data:
    images, labels = [memory[0]], [memory[1]]
    for label in np.unique(everything[1]):
        own = tuple(each[everything[1] == label] for each in everything)
        unit, _mirrored = (F.normalize(outputs(model, own, steps, 1)).numpy() for steps in (PLAIN, MIRRORED))
        if label not in memory[1]:
            picks: list[int] = []
            while len(picks) < count:
                gaps = np.linalg.norm(unit.mean(0) - (unit[picks].sum(0) + unit) / (len(picks) + 1), axis=1)
                gaps[picks] = np.inf
                picks.append(int(gaps.argmin()))
            images.append(own[0][picks])
            labels.append(own[1][picks])
    return np.concatenate(images), np.concatenate(labels)


def step(
    model: Model, new: Data, memory: Data, everything: Data, spec: TrainSpec, tune_epochs: int, per_class: int
) -> Iterator[str]:
    """The name of each phase, once it is done."""
    teacher, unit = copy.deepcopy(model).eval(), F.normalize(outputs(model, new, PLAIN, 1)).numpy()
    centres = np.concatenate([KMeans(10).fit(unit[new[1] == label]).cluster_centers_ for label in np.unique(new[1])])
    model.new = nn.Parameter(torch.from_numpy(centres) * model.old.detach().norm(dim=1).mean())
    moving = [weight for weight in model.parameters() if weight is not model.old]
    optimiser = torch.optim.SGD(moving, spec.lr, spec.momentum, weight_decay=spec.weight_decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, spec.epochs)
    both = np.concatenate([new[0], memory[0]]), np.concatenate([new[1], memory[1]])
    for _ in train(model, teacher, both, optimiser, spec.epochs, spec.batch_size):
        schedule.step()
    yield "training"
    balanced = exemplars(model, everything, memory, per_class)
    yield "herding"
    optimiser = torch.optim.SGD([model.old, model.new], spec.lr / 2, spec.momentum, weight_decay=spec.weight_decay)
    list(train(model, teacher, balanced, optimiser, tune_epochs, spec.batch_size))
    yield "fine-tune"
    exemplars(model, everything, memory, per_class)
    yield "herding"
