"""Random changes to a whole batch of uint8 (batch, channels, height, width) images, on their own device."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from perdure.settings.spec import Augmentation

MARGIN = 4
BRIGHTNESS = 63 / 255
LEAST_AREA, MOST_ASPECT = 0.08, 4 / 3


def augmented(images: Tensor, how: Augmentation) -> Tensor:
    if how == "none":
        return images
    if how == "flip":
        return flipped(images)
    images = flipped(resized_crop(images) if how == "resized-crop" else shifted(images))
    return images if how == "crop-flip" else brightened(images)


def shifted(images: Tensor) -> Tensor:
    """A crop of the original size from the image in a black margin."""
    count, _, height, width = images.shape
    windows = F.pad(images, (MARGIN,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    top, left = torch.randint(2 * MARGIN + 1, (2, count), device=images.device)
    return windows[torch.arange(count, device=images.device), :, top, left]


def flipped(images: Tensor) -> Tensor:
    return torch.where(torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5, images.flip(3), images)


def brightened(images: Tensor) -> Tensor:
    factors = torch.empty(len(images), 1, 1, 1, device=images.device).uniform_(1 - BRIGHTNESS, 1 + BRIGHTNESS)
    return (images * factors).round_().clamp_(max=255).byte()


def resized_crop(images: Tensor) -> Tensor:
    """A box of random area and shape, stretched to fill the image."""
    area, aspect, across, down = torch.rand(4, len(images), device=images.device)
    side, stretch = (LEAST_AREA + (1 - LEAST_AREA) * area).sqrt(), ((aspect - 0.5) * math.log(MOST_ASPECT)).exp()
    width, height, zero = (side * stretch).clamp(max=1), (side / stretch).clamp(max=1), torch.zeros_like(side)
    boxes = torch.stack([width, zero, (2 * across - 1) * (1 - width), zero, height, (2 * down - 1) * (1 - height)], 1)
    grid = F.affine_grid(boxes.view(-1, 2, 3), list(images.shape), align_corners=False)
    return F.grid_sample(images.float(), grid, padding_mode="border", align_corners=False).round_().byte()
