"""What a ViT's frozen blocks make of each image, computed once."""

import hashlib
import shutil
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from perdure.core.net import Net
from perdure.core.task import Inputs
from perdure.files import atomic
from perdure.nets.clip import digest
from perdure.nets.vision import Vit
from perdure.ops.kernels import autocast, fast_dtype

MOST_IN_MEMORY = 2 * 2**30
LEAST_FREE = 0.1
"""The share of a disk that the cache leaves free."""


class Prefixed:
    """Images as the tokens that enter the block `start`. Implements `Inputs`.

    They are kept in memory, or below `folder`, where other runs on the same images find them. Whatever finds no room
    is computed again.
    """

    def __init__(self, images: Inputs, net: Net, start: int, folder: Path | None = None) -> None:
        assert isinstance(net.backbone, Vit)
        self.images, self.vit, self.start, self.home = images, net.backbone, start, folder
        self.device, self.dtype = net.device, fast_dtype(net.device, net.precision)
        self.shape = self.vit.token_shape(start)
        self._memory: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Tensor) -> Tensor:
        batch = torch.empty(len(rows), *self.shape)
        for slot, row in zip(batch, rows.tolist(), strict=True):
            if not self._recall(row, slot):
                # One at a time, so that an image's rounding does not depend on which others were missing.
                with torch.no_grad(), autocast(self.device, self.dtype):
                    slot[:] = self.vit.tokens(self.images[torch.tensor([row])].to(self.device), self.start)[0]
                self._keep(row, slot)
        return batch

    @cached_property
    def _folder(self) -> Path | None:
        """Named by all that the tokens depend on."""
        if self.home is None:
            return None
        weights = digest(weight for weight in self.vit.parameters() if weight.requires_grad)
        cause = (weights, self.vit.pixels, self.vit.blocks[0].spec, self.start, self.dtype, self.device.type)
        return self.home / hashlib.sha256(repr(cause).encode()).hexdigest()[:32]

    def _recall(self, row: int, slot: Tensor) -> bool:
        if row in self._memory:
            slot.copy_(self._memory[row])
            return True
        if self._folder:
            with suppress(OSError), (self._folder / f"{row}.f32").open("rb", buffering=0) as file:
                return file.readinto(slot.numpy().view(np.uint8).data) == slot.nbytes
        return False

    def _keep(self, row: int, tokens: Tensor) -> None:
        if self._folder:
            with suppress(OSError):
                atomic.make_folder(self._folder)
                if (disk := shutil.disk_usage(self._folder)).free > LEAST_FREE * disk.total:
                    atomic.write(self._folder / f"{row}.f32", tokens.numpy().tobytes())
                    return
        if len(self._memory) * tokens.nbytes < MOST_IN_MEMORY:
            self._memory[row] = tokens.clone()
