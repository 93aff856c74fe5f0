"""A published set's images as batches for a backbone: held on the device, or decoded as they are asked for."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from perdure.core.net import Backbone
from perdure.core.task import Inputs
from perdure.data.intake import MOST_THREADS, expand, reduce
from perdure.errors import PerdureError
from perdure.nets.vision import ImageBackbone
from perdure.ops.transfer import rows_of, sent

Images = np.ndarray | Sequence[Path | bytes]


def of_images(train: Images, test: Images, backbone: Backbone, device: torch.device) -> Inputs:
    assert isinstance(backbone, ImageBackbone)
    if isinstance(train, np.ndarray) and train.shape[1] == backbone.pixels.size == backbone.pixels.resize:
        return Resident(torch.from_numpy(np.concatenate([train, np.asarray(test)])).to(device).permute(0, 3, 1, 2))
    return Streamed(train, test, backbone)


@dataclass(frozen=True)
class Resident:
    images: Tensor

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return rows_of(self.images, rows).expand(-1, 3, -1, -1)


@dataclass(frozen=True)
class Streamed:
    train: Images
    test: Images
    backbone: Backbone

    def __len__(self) -> int:
        return len(self.train) + len(self.test)

    def __getitem__(self, rows: Tensor) -> Tensor:
        images = [
            self.train[row] if row < len(self.train) else self.test[row - len(self.train)] for row in rows.tolist()
        ]
        if isinstance(self.train, np.ndarray):
            return self.backbone.collate([np.broadcast_to(x, (*np.shape(x)[:2], 3)) for x in images])
        with ThreadPoolExecutor(MOST_THREADS) as pool:
            return self.backbone.collate(list(pool.map(self._decode, images)))

    def _decode(self, image: Any) -> np.ndarray:
        try:
            return expand(reduce(image, self.backbone.intake), self.backbone.intake)
        except PerdureError as error:
            where = image if isinstance(image, Path) else "An image of the data set"
            raise PerdureError(f"{where}: {error}. Replace it, and repeat the command to resume.") from error


class Permuted:
    """Copies of some images, one after the other. All but the first have their pixels in a fixed order of their own."""

    def __init__(self, images: Inputs, copies: int, order: int) -> None:
        self.images, chance = images, np.random.default_rng(order)
        pixels = images[torch.zeros(1, dtype=torch.long)][0, 0].numel()
        self.orders = torch.from_numpy(
            np.stack([np.arange(pixels), *(chance.permutation(pixels) for _ in range(copies - 1))])
        )

    def __len__(self) -> int:
        return len(self.orders) * len(self.images)

    def __getitem__(self, rows: Tensor) -> Tensor:
        images = self.images[rows % len(self.images)]
        orders = sent(self.orders[rows // len(self.images)], images.device)
        return images.flatten(2).gather(2, orders[:, None].expand(-1, 3, -1)).view(images.shape)
