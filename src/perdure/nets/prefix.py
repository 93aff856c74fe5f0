"""What a ViT's frozen blocks make of each image, computed once."""

import hashlib
import shutil
import tempfile
import weakref
from contextlib import suppress
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from perdure.core.net import Net
from perdure.core.state import digest
from perdure.core.task import Inputs
from perdure.files import atomic
from perdure.nets.vision import Vit
from perdure.ops.kernels import autocast, fast_dtype

MOST_IN_MEMORY = 2 * 2**30
LEAST_FREE = 5 * 2**30
"""The bytes of a disk that the cache leaves free. A disk under ten times this keeps a tenth free."""


def last_block(net: Net, moving: list[str] | None) -> int | None:
    """The place of a ViT's last block, if that is all that can move."""
    return len(vit.blocks) - 1 if isinstance(vit := net.backbone, Vit) and moving == vit.last(1) else None


class Trunk:
    """The fast path of a ViT as far as the block `start`."""

    def __init__(self, net: Net, start: int) -> None:
        self.vit, self.start, self.device = cast(Vit, net.fast_backbone()), start, net.device
        self.dtype = fast_dtype(net.device, net.precision)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        with autocast(self.device, self.dtype):
            return self.vit.tokens(images.to(self.device), self.start)


class Prefixed:
    """Images as the tokens that enter the block `start`, in the type `stored`. Implements `Inputs`.

    They are kept below `folder`, where other runs on the same images find them; or else in a file with no name in
    `scratch`; or else in memory. Whatever finds no room is computed again.
    """

    def __init__(
        self,
        images: Inputs,
        net: Net,
        start: int,
        folder: Path | None = None,
        scratch: Path | None = None,
        stored: torch.dtype = torch.float32,
    ) -> None:
        self.images, self.trunk, self.home, self.scratch, self.stored = (
            images,
            Trunk(net, start),
            folder,
            scratch,
            stored,
        )
        self.shape = self.trunk.vit.token_shape(start)
        self._memory: dict[int, Tensor] = {}
        self._offsets: dict[int, int] = {}
        if scratch:
            self._file = tempfile.TemporaryFile(dir=scratch, buffering=0)  # noqa: SIM115 (closed with this object)
            weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Tensor) -> Tensor:
        batch, largest = torch.empty(len(rows), *self.shape, dtype=self.stored), torch.finfo(self.stored).max
        # On a CPU one at a time, so that an image's rounding does not depend on which others were missing.
        for group in batched(enumerate(rows.tolist()), 1 if self.trunk.device.type == "cpu" else 256, strict=False):
            if missing := [place for place, row in group if not self._recall(row, batch[place])]:
                batch[missing] = self.trunk(self.images[rows[missing]]).clamp(-largest, largest).to("cpu", self.stored)
                for place in missing:
                    self.keep(int(rows[place]), batch[place].numpy())
        return batch

    def keep(self, row: int, tokens: np.ndarray) -> None:
        if row in self._offsets:
            return
        if self._folder:
            with suppress(OSError):
                atomic.make_folder(self._folder)
                if _has_room(self._folder):
                    atomic.write(self._folder / f"{row}.tokens", tokens.tobytes())
                    return
        if self.scratch:
            offset = len(self._offsets) * tokens.nbytes
            with suppress(OSError):
                self._file.seek(offset)
                if _has_room(self.scratch) and self._file.write(tokens.tobytes()) == tokens.nbytes:
                    self._offsets[row] = offset
                    return
        if len(self._memory) * tokens.nbytes < MOST_IN_MEMORY:
            self._memory[row] = torch.tensor(tokens)

    @cached_property
    def _folder(self) -> Path | None:
        """Named by all that the tokens depend on."""
        if self.home is None:
            return None
        trunk, vit = self.trunk, self.trunk.vit
        later = tuple(vit.last(len(vit.blocks) - trunk.start)) if trunk.start < len(vit.blocks) else ()
        weights = digest(
            x for name, x in vit.state_dict().items() if name not in later and not name.startswith("text.")
        )
        cause = (weights, vit.pixels, vit.blocks[0].spec, trunk.start, trunk.dtype, self.stored, trunk.device.type)
        return self.home / hashlib.sha256(repr(cause).encode()).hexdigest()[:32]

    def _recall(self, row: int, slot: Tensor) -> bool:
        if row in self._memory:
            slot.copy_(self._memory[row])
            return True
        room = slot.numpy().view(np.uint8).data
        if row in self._offsets:
            self._file.seek(self._offsets[row])
            return self._file.readinto(room) == slot.nbytes
        if self._folder:
            with suppress(OSError), (self._folder / f"{row}.tokens").open("rb", buffering=0) as file:
                return file.readinto(room) == slot.nbytes
        return False


def _has_room(folder: Path) -> bool:
    return (disk := shutil.disk_usage(folder)).free > min(LEAST_FREE, disk.total / 10)
