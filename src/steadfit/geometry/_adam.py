"""Adam without its stability constant, and the schedule under which its limit is known."""

import math

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import ParamsT

from steadfit._errors import InputError
from steadfit.geometry._optimizer import CheckedOptimizer, Group


class ScaleFreeAdam(CheckedOptimizer):
    """Adam with no constant in its denominator, so that the scale of the loss does not matter.

    With full batches and a decaying rate, it takes a linear model on separable data to the largest
    margin in the infinity norm ("The Implicit Bias of Adam on Separable Data", NeurIPS 2024).

    It differs from `torch.optim.Adam(eps=0)` in two ways. An entry whose gradient has always been
    zero stays where it is instead of becoming NaN. And the root of the second moment is updated
    directly, so gradients too small or too large to be squared still count.

    Args:
        params: Parameters or parameter groups. Every option can be set per group.
        lr: Learning rate (eta).
        betas: Decay of the first and second moments; the theorem needs the first to be no larger
            than the second. Margins grow by about `(1 - betas[1]) / 2` a step at most, so the
            default is below torch's 0.999. A first of 0 gives RMSProp; two give sign descent.
        bias_correction: Make up for the moments starting at zero, as torch does. The paper does
            not; only the first steps differ.

    Examples:
        >>> weight = torch.zeros(3, requires_grad=True)
        >>> optimizer = ScaleFreeAdam([weight], lr=0.5, betas=(0, 0))
        >>> (weight @ torch.tensor([1e-30, -4.0, 0.0])).backward()
        >>> optimizer.step()
        >>> weight.tolist()
        [-0.5, 0.5, 0.0]
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.99),
        bias_correction: bool = True,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "bias_correction": bias_correction})

    def _check(self, group: Group) -> None:
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise InputError(f"betas must be two numbers in [0, 1), got {group['betas']!r}.")

    def _update(self) -> None:
        for group, parameter, gradient in self._gradients():
            state = self.state[parameter]
            if not state:
                state.update(
                    step=0, mean=torch.zeros_like(gradient), rms=torch.zeros_like(gradient)
                )
            state["step"] += 1
            first, second = group["betas"]
            mean = state["mean"].mul_(first).add_(gradient, alpha=1 - first)
            rms = state["rms"].mul_(math.sqrt(second)).hypot_(math.sqrt(1 - second) * gradient)
            rate = group["lr"]
            if group["bias_correction"]:
                rate = rate * math.sqrt(1 - second ** state["step"]) / (1 - first ** state["step"])
            # Below the smallest normal number both moments stop decaying, and their ratio would
            # push an entry whose gradient has vanished for ever.
            vanished = rms < torch.finfo(rms.dtype).tiny
            parameter.sub_(rate * (mean / rms).masked_fill_(vanished, 0))


class PowerDecay(LRScheduler):
    """Scale the learning rate by (t + 2)^-a at step t = 0, 1, ...

    Args:
        optimizer: Any torch optimiser.
        exponent: The a of "The Implicit Bias of Adam on Separable Data", in (0, 1]. Above 1 the
            steps would add up to a finite distance. 0.5 suits normalised steepest descent.

    Examples:
        >>> optimizer = ScaleFreeAdam([torch.zeros(1, requires_grad=True)], lr=0.1)
        >>> PowerDecay(optimizer, exponent=1).get_last_lr()
        [0.05]
    """

    def __init__(self, optimizer: Optimizer, *, exponent: float = 0.5) -> None:
        if not 0 < exponent <= 1:
            raise InputError(
                f"exponent must be in (0, 1], got {exponent!r}; for a fixed rate use no scheduler."
            )
        self.exponent = exponent
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        return [rate * (self.last_epoch + 2) ** -self.exponent for rate in self.base_lrs]
