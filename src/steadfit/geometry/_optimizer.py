"""What the optimisers of this package share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from steadfit._errors import InputError

Group = dict[str, Any]


class CheckedOptimizer(Optimizer, ABC):
    """Torch's closure convention, with the options of every parameter group checked."""

    @abstractmethod
    def _check(self, group: Group) -> None:
        """Raise if an option other than the learning rate is out of range."""

    @abstractmethod
    def _update(self) -> None:
        """Move the parameters, given their gradients."""

    def add_param_group(self, param_group: Group) -> None:
        options = self.defaults | param_group
        if not 0 <= options["lr"] < math.inf:
            raise InputError(f"lr must be a finite number, 0 or more, got {options['lr']!r}.")
        self._check(options)
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step, after calling `closure` if there is one; return what that returned."""
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            self._update()
        return loss

    def _gradients(self) -> Iterator[tuple[Group, Tensor, Tensor]]:
        """Yield (group, parameter, dense gradient) for each parameter that has a gradient."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    yield group, parameter, parameter.grad.to_dense()
