"""Gradient descent with progressive rescaling of the norm."""

import math

import torch
from torch.optim.optimizer import ParamsT

from steadfit._errors import InputError
from steadfit.geometry._optimizer import CheckedOptimizer, Group


class PRGD(CheckedOptimizer):
    """Reach the largest 2-norm margin sooner, by stretching the weights now and then.

    This is "Achieving Margin Maximization Exponentially Fast via Progressive Norm Rescaling" (ICML
    2024), for a linear model on separable data with full batches. Back-propagate the *logarithm* of
    the mean exponential loss, `(-margins).logsumexp(0)`, in float64.

    After a warm-up of plain steps, each cycle first stretches the weights to a radius, and then
    takes steps that may not lengthen them. The radius starts at their norm, and grows by a factor
    each cycle. Each parameter group is one vector.

    Args:
        params: Parameters or parameter groups. Every option can be set per group.
        lr: Learning rate (eta). Use one over the squared length of a row.
        warmup: Plain steps before the first cycle. They should separate the classes.
        cycle: Calls of `step` in a cycle, the one that stretches included.
        growth: The factor. The larger the radius, the less a step can turn the weights, so on
            ill-conditioned data lower it or lengthen the cycle.

    Examples:
        >>> weight = torch.tensor([3.0, 4.0], requires_grad=True)
        >>> optimizer = PRGD([weight], warmup=0, growth=2)
        >>> (-weight).logsumexp(0).backward()
        >>> optimizer.step()
        >>> weight.tolist()
        [6.0, 8.0]
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        *,
        warmup: int = 100,
        cycle: int = 5,
        growth: float = 1.2,
    ) -> None:
        options = {"warmup": warmup, "cycle": cycle, "growth": growth, "steps": 0, "radius": 0.0}
        super().__init__(params, {"lr": lr, **options})

    def _check(self, group: Group) -> None:
        if not (group["warmup"] >= 0 and group["cycle"] >= 2 and 1 <= group["growth"] < math.inf):
            raise InputError(
                "PRGD needs a warmup from 0, a cycle from 2 and a growth from 1 up, got "
                f"{group['warmup']!r}, {group['cycle']!r} and {group['growth']!r}."
            )

    def _update(self) -> None:
        for group in self.param_groups:
            if not (weights := [each for each in group["params"] if each.grad is not None]):
                continue
            before, since = _length(weights), group["steps"] - group["warmup"]
            group["steps"] += 1
            if since >= 0 and since % group["cycle"] == 0 and before > 0:
                farthest = 1 / torch.finfo(weights[0].dtype).eps  # No step moves weights beyond it.
                group["radius"] = min((group["radius"] or before) * group["growth"], farthest)
                torch._foreach_mul_(weights, group["radius"] / before)
                continue
            for each in weights:
                each.sub_(each.grad.to_dense(), alpha=group["lr"])
            if group["radius"] and (after := _length(weights)) > before:
                torch._foreach_mul_(weights, before / after)


def _length(tensors: list[torch.Tensor]) -> float:
    return math.hypot(*(float(each.norm()) for each in tensors))
