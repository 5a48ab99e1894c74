"""Arithmetic on a list of tensors seen as one long vector, or as one vector per stacked peer.

Scalars are Python floats, one per peer: they cost no kernel, and are exact in double precision.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# A gradient, keyed by the position of its parameter. Parameters without one are absent.
Gradient = dict[int, Tensor]

HALF = (torch.float16, torch.bfloat16)


def norm(tensors: Sequence[Tensor], n_peers: int) -> list[float]:
    """Give each peer's L2 norm, summed in float32 or better."""
    if not tensors:
        return [0.0] * n_peers
    values = [_values(t) if t.is_sparse or t.dtype in HALF else t for t in tensors]
    if n_peers == 1:
        return [math.hypot(*_fetch(torch._foreach_norm(values)))]
    parts = _fetch([torch.linalg.vector_norm(t.reshape(n_peers, -1), dim=1) for t in values])
    return [math.hypot(*peer) for peer in zip(*parts, strict=True)]


def dot(left: Sequence[Tensor], right: Sequence[Tensor], n_peers: int) -> list[float]:
    """Give each peer's inner product."""
    pairs = [(_values(a), _values(b)) for a, b in zip(left, right, strict=True)]
    if n_peers == 1:
        return [sum(_fetch([a.flatten().dot(b.flatten()) for a, b in pairs]))]
    parts = [torch.linalg.vecdot(a.reshape(n_peers, -1), b.reshape(n_peers, -1)) for a, b in pairs]
    return [sum(peer) for peer in zip(*_fetch(parts), strict=True)]


def add_(targets: list[Tensor], tensors: list[Tensor], factors: Sequence[float]) -> None:
    """Add each peer's multiple of `tensors` to `targets`, in place."""
    if len(factors) == 1:
        torch._foreach_add_(targets, tensors, alpha=factors[0])
    else:
        torch._foreach_addcmul_(targets, tensors, _broadcast(factors, targets))


def scale_(targets: list[Tensor], factors: Sequence[float]) -> None:
    """Multiply each peer's part of `targets` by its factor, in place."""
    if len(factors) == 1:
        torch._foreach_mul_(targets, factors[0])
    else:
        torch._foreach_mul_(targets, _broadcast(factors, targets))


def accumulate_(total: Gradient, gradient: Gradient) -> None:
    """Add `gradient` to `total`, which takes over the tensors that it lacked."""
    for index, tensor in gradient.items():
        total[index] = total[index].add_(tensor) if index in total else tensor


def ratio(numerator: float, denominator: float) -> float:
    """Divide, reading a zero denominator as a direction that does not exist."""
    return numerator / denominator if denominator else 0.0


def _values(tensor: Tensor) -> Tensor:
    # A sparse gradient may list an index twice, and its entries add up before they are squared.
    tensor = tensor.coalesce().values() if tensor.is_sparse else tensor
    return tensor.float() if tensor.dtype in HALF else tensor


def _fetch(parts: Sequence[Tensor]) -> list:
    """Bring many small results to Python, waiting for an accelerator only once."""
    if parts[0].is_cpu:
        return list(map(Tensor.tolist, parts))
    return torch.stack([part.to(parts[0].device) for part in parts]).tolist()


def _broadcast(factors: Sequence[float], like: list[Tensor]) -> list[Tensor]:
    column = like[0].new_tensor(factors)
    views = {ndim: column.view(-1, *[1] * (ndim - 1)) for ndim in {t.ndim for t in like}}
    return [views[tensor.ndim] for tensor in like]
