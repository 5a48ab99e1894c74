"""Steepest descent in any norm."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from steadfit._errors import InputError
from steadfit.geometry._norms import check_norm, steepest_direction
from steadfit.geometry._optimizer import CheckedOptimizer, Group


class SteepestDescent(CheckedOptimizer):
    """Step in the direction that lowers the loss fastest, as measured by a norm of your choice.

    On separable data a linear model then heads for the largest margin in that norm ("The Price of
    Implicit Bias in Adversarially Robust Generalization", NeurIPS 2024). Against a threat, start
    from the dual of its norm: 1 against infinity, 2 against 2, and infinity against 1.

    All parameters with the same `weight_norm` form one vector, whatever their tensor or group, so
    splitting them into groups changes only their learning rates. A gradient that is not finite
    turns that vector to NaN, rather than leaving training stalled in silence.

    Args:
        params: Parameters or parameter groups. Every option can be set per group.
        lr: Learning rate (eta). Normalised steps do not shrink by themselves, so let it decay.
        weight_norm: The paper's r, from 1 to `math.inf`. 1 is greedy coordinate descent, which
            changes one entry a step; 2 is gradient descent; `math.inf` is sign descent.
        normalize: Take steps of length `lr`. Otherwise their length is `lr` times the dual norm
            of the gradient, which for `weight_norm=2` is plain SGD.
        momentum: Descend along a running average of the gradients with this decay. The average
            starts at the first gradient, as in SGD with `dampening=momentum`. Use 0.9 for
            coordinate descent on a robust loss, whose corners can otherwise stall it.

    Examples:
        >>> weight = torch.zeros(3, requires_grad=True)
        >>> optimizer = SteepestDescent([weight], lr=0.5, weight_norm=1)
        >>> (weight @ torch.tensor([3.0, -4.0, 1.0])).backward()
        >>> optimizer.step()
        >>> weight.tolist()
        [0.0, 0.5, 0.0]
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        *,
        weight_norm: float = 1,
        normalize: bool = True,
        momentum: float = 0.0,
    ) -> None:
        options = {"weight_norm": weight_norm, "normalize": normalize, "momentum": momentum}
        super().__init__(params, {"lr": lr, **options})

    def _check(self, group: Group) -> None:
        check_norm("weight_norm", group["weight_norm"])
        if not 0 <= group["momentum"] < 1:
            raise InputError(f"momentum must be in [0, 1), got {group['momentum']!r}.")

    def _update(self) -> None:
        by_norm = defaultdict(list)
        for group, parameter, gradient in self._gradients():
            averaged = self._averaged(parameter, gradient, group["momentum"])
            by_norm[group["weight_norm"]].append((group, parameter, averaged.flatten()))

        for norm, members in by_norm.items():
            groups, parameters, parts = zip(*members, strict=True)
            gradient = torch.cat([part.to(parts[0].device) for part in parts])
            gradient = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
            direction = steepest_direction(gradient, norm)
            length = direction @ gradient  # The dual norm of the gradient.
            direction += 0 * length  # NaN if any entry of the gradient is not finite.
            steps = direction.split([len(part) for part in parts])
            for group, parameter, step in zip(groups, parameters, steps, strict=True):
                rate = group["lr"] if group["normalize"] else group["lr"] * length
                parameter.sub_((rate * step).view(parameter.shape).to(parameter.device))

    def _averaged(self, parameter: Tensor, gradient: Tensor, momentum: float) -> Tensor:
        if not momentum:
            return gradient
        state = self.state[parameter]
        if "momentum_buffer" not in state:
            state["momentum_buffer"] = gradient.clone()
        return state["momentum_buffer"].lerp_(gradient, 1 - momentum)
