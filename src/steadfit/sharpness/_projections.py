"""GSAM and LookSAM: what they make of the plain gradient g and the perturbed gradient g_s."""

import math

import torch
from torch import Tensor

from steadfit._errors import InputError
from steadfit.sharpness._vectors import Gradient, add_, dot, norm, ratio, scale_


def shrink_gap_(sharp: Gradient, plain: Gradient, weight: float, n_peers: int) -> None:
    """GSAM: subtract from g_s `weight` times the part of g that is orthogonal to it."""
    g_s, g = _aligned(sharp, plain)
    _reject_(g, g_s, n_peers)
    add_(g_s, g, [-weight])


def sharpness_direction(sharp: Gradient, plain: Gradient, n_peers: int) -> Gradient:
    """LookSAM: give the part of g_s that is orthogonal to g, at unit length."""
    g_s, g = _aligned(sharp, plain)
    direction = [tensor.clone() for tensor in g_s]
    removed = _reject_(direction, g, n_peers)
    # Whatever is left gets stretched to the gradient's length, so rounding noise must not count.
    noise = min(100 * torch.finfo(g_s[0].dtype).eps, 0.01)
    lengths = zip(norm(direction, n_peers), removed, strict=True)
    scale_(direction, [1 / left if left > noise * along else 0.0 for left, along in lengths])
    return dict(zip(sharp, direction, strict=True))


def reuse_direction_(plain: Gradient, direction: Gradient, weight: float, n_peers: int) -> bool:
    """LookSAM: add the stored direction at `weight` times g's length, and tell if g is finite."""
    lengths = norm(list(plain.values()), n_peers)
    if shared := [index for index in plain if index in direction]:
        stored = [direction[index].to(plain[index]) for index in shared]
        add_([plain[index] for index in shared], stored, [weight * size for size in lengths])
    return math.isfinite(sum(lengths))


def _reject_(vector: list[Tensor], axis: list[Tensor], n_peers: int) -> list[float]:
    """Remove from `vector` its component along `axis`, and give that component's length."""
    pairs = list(zip(dot(vector, axis, n_peers), dot(axis, axis, n_peers), strict=True))
    add_(vector, axis, [-ratio(product, square) for product, square in pairs])
    return [ratio(abs(product), math.sqrt(square)) for product, square in pairs]


def _aligned(sharp: Gradient, plain: Gradient) -> tuple[list[Tensor], list[Tensor]]:
    """List both gradients over the parameters that the second pass reached."""
    if any(tensor.is_sparse for tensor in sharp.values()):
        raise InputError(
            "gap_weight (GSAM) and every (LookSAM) do not take sparse gradients. Build the "
            "embedding with sparse=False, or leave those options out."
        )
    others = [plain[i] if i in plain else torch.zeros_like(g) for i, g in sharp.items()]
    return list(sharp.values()), others
