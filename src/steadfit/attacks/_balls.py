"""Exact optimisation over the part of a unit ball that lies in a box around zero.

Vectors lie along the last axis. `room` says how far each entry may go in the direction of its own
sign; None means that there is no box.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from steadfit.geometry.internal import rescaled, steepest_direction


def farthest(gradient: Tensor, norm: float, room: Tensor | None) -> Tensor:
    """Find the point of the ball and the box that maximises its product with `gradient`."""
    if room is None:
        return steepest_direction(gradient, norm)
    room = room.clamp_max(1).masked_fill(gradient == 0, 0)
    if norm == math.inf:
        return gradient.sign() * room
    sizes = rescaled(gradient.masked_fill(room == 0, 0)).abs()
    if norm == 2:
        return gradient.sign() * (sizes * _stretch(sizes, room)).minimum(room)
    # The budget goes to the steepest entry until that meets the box, then to the next.
    order = sizes.argsort(dim=-1, descending=True, stable=True)
    left = 1 - _sum_before(room.gather(-1, order))
    return gradient.sign() * left.scatter(-1, order, left).clamp_min(0).minimum(room)


def nearest(points: Tensor, norm: float, room: Tensor | None) -> Tensor:
    """Project onto a 1- or 2-norm ball and the box, which one after the other would not do."""
    if norm == 2 and room is None:
        return points / torch.linalg.vector_norm(points, dim=-1, keepdim=True).clamp_min(1)
    sizes = points.abs()
    room = sizes if room is None else room.minimum(sizes)
    shrunk = sizes * _stretch(sizes, room) if norm == 2 else sizes - _threshold(sizes, room)
    return points.sign() * shrunk.clamp_min(0).minimum(room)


def _sum_before(values: Tensor) -> Tensor:
    return pad(values, (1, 0))[..., :-1].cumsum(-1)


def _stretch(sizes: Tensor, room: Tensor) -> Tensor:
    """Find the largest t for which min(t sizes, room) has a 2-norm of at most 1.

    Entries meet the box in the order of room / sizes. Supposing that just the first k have met it
    can only overstate the norm, so the answer is the largest t that any k allows.
    """
    order = (room / sizes).argsort(-1)
    left = (1 - _sum_before(room.gather(-1, order).square())).clamp_min(0)
    free = sizes.gather(-1, order).square().flip(-1).cumsum(-1).flip(-1)
    return (left / free.clamp_min(torch.finfo(free.dtype).tiny)).amax(-1, keepdim=True).sqrt()


def _threshold(sizes: Tensor, room: Tensor) -> Tensor:
    """Find the least t >= 0 for which clamp(sizes - t, 0, room) sums to at most 1.

    As t falls, an entry starts to grow at `sizes` and stops at `sizes - room`; between those
    corners the sum is linear.
    """
    corners, order = torch.cat([sizes, sizes - room], -1).sort(dim=-1, descending=True, stable=True)
    growing = torch.where(order < sizes.shape[-1], 1, -1).cumsum(-1)
    sums = _sum_before(growing * pad(-corners.diff(dim=-1), (0, 1)))
    last = (sums <= 1).sum(-1, keepdim=True) - 1
    return (corners - (1 - sums) / growing).gather(-1, last).clamp_min(0).nan_to_num(0)
