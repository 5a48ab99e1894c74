"""Random changes to a batch that keep its labels: weak ones, and strong ones for FixMatch.

They assume no range of pixel values, so they also suit standardised images.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from steadfit._errors import InputError, suggest

_SHIFT = 1 / 8  # Of the side: 4 pixels of 32.
_MASKED_SHARE = 0.3  # Enough to make a strong view, with most of the row left to go by.


class Augment(NamedTuple):
    """Two functions from a batch of inputs to a changed batch. Labelled rows get the weak one."""

    weak: Callable[[Any], Any]
    strong: Callable[[Any], Any] | None = None


def shift(images: Tensor) -> Tensor:
    """Move each image by up to an eighth of its side, reflecting it at the border."""
    _check_images(images)
    batch, _, height, width = images.shape
    pads = [round(side * _SHIFT) for side in (height, width)]
    padded = F.pad(images, (pads[1], pads[1], pads[0], pads[0]), mode="reflect")
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)
    top, left = (torch.randint(2 * pad + 1, (batch,), device=images.device) for pad in pads)
    return windows[torch.arange(batch, device=images.device), :, top, left]


def shift_and_mirror(images: Tensor) -> Tensor:
    """Shift each image, and mirror half of them left to right."""
    images = shift(images)
    return images.where(_uniform(images, 0, 1) < 0.5, images.flip(-1))


def distort(images: Tensor) -> Tensor:
    """Rotate, shear, zoom and move each image, change its tones, and blank out a square."""
    angle, shear, zoom, across, down = (
        _uniform(images, -most, most).flatten() for most in (math.pi / 8, 0.2, 0.15, 0.15, 0.15)
    )
    cos, sin = angle.cos() * zoom.exp(), angle.sin() * zoom.exp()
    affine = torch.stack([cos, shear - sin, across, sin, cos, down], 1).view(-1, 2, 3)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    images = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)

    low, high = images.amin((1, 2, 3), keepdim=True), images.amax((1, 2, 3), keepdim=True)
    grey, level = images.mean(1, keepdim=True), images.mean((1, 2, 3), keepdim=True)
    images = grey.lerp(images, _uniform(images, 0.2, 1.8))  # Saturation.
    images = level.lerp(images, _uniform(images, 0.5, 1.5))  # Contrast.
    images = low.lerp(images, _uniform(images, 0.6, 1.4)).clamp(low, high)  # Brightness.

    reach = _uniform(images, 0, 0.25)
    rows, columns = (torch.linspace(0, 1, side, device=images.device) for side in images.shape[2:])
    near_row = (rows[:, None] - _uniform(images, 0, 1)).abs() < reach
    near_column = (columns - _uniform(images, 0, 1)).abs() < reach
    return level.where(near_row & near_column, images)


def mask_features(rows: Tensor) -> Tensor:
    """Replace 30% of the cells by the same column of a random row, which needs no units."""
    if not isinstance(rows, Tensor):
        raise InputError("augment='table' needs the inputs as one tensor. Pass your own functions.")
    donors = rows.gather(0, torch.randint(len(rows), rows.shape, device=rows.device))
    return donors.where(torch.rand(rows.shape, device=rows.device) < _MASKED_SHARE, rows)


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    return images.new_empty(len(images), 1, 1, 1).uniform_(low, high)


def _check_images(images: Any) -> None:
    if not isinstance(images, Tensor) or images.ndim != 4 or not images.is_floating_point():
        tensor = isinstance(images, Tensor)
        seen = f"{images.dtype} {tuple(images.shape)}" if tensor else type(images).__name__
        raise InputError(
            "Image augmentation needs floats of shape (batch, channels, height, width), got "
            f"{seen}. Use augment='table' for feature vectors, or pass your own functions."
        )


_NAMED = {
    "image": Augment(shift_and_mirror, lambda images: distort(shift_and_mirror(images))),
    "image_no_mirror": Augment(shift, lambda images: distort(shift(images))),
    "table": Augment(lambda rows: rows, mask_features),
}


def as_augment(augment: str | Callable | tuple[Callable, Callable] | None) -> Augment:
    """Accept a name, one function, or a pair of a weak and a strong function."""
    if isinstance(augment, str):
        if augment not in _NAMED:
            raise InputError(f"Unknown augment {augment!r}. {suggest(augment, _NAMED)}")
        return _NAMED[augment]
    if augment is None:
        return Augment(lambda inputs: inputs)
    return Augment(augment) if callable(augment) else Augment(*augment)
