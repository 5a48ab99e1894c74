"""Kernel ridge regression on one-hot labels: a vote of similar rows."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from steadfit.noise._likelihood import soft_log
from steadfit.predictor._learner import Inputs

_SOFTNESS = 0.05  # Estimates below about this much are not told apart as ratios.


def similarity(rows: Tensor, centres: Tensor) -> Tensor:
    """The mean of a wide and a narrow Gaussian kernel, shape `(rows, centres)`."""
    squares = rows.square().sum(1, keepdim=True) + centres.square().sum(1)
    wide = squares.addmm_(rows, centres.T, alpha=-2).clamp_(0, 20).neg_().exp_()
    return wide.square().square_().add_(wide).mul_(0.5)


@dataclass(frozen=True, eq=False)
class Kernel:
    """Estimates the class shares as `similarity(x * scale, centres) @ coefficients + prior`."""

    scale: Tensor
    centres: Tensor
    coefficients: Tensor
    prior: Tensor
    kind: ClassVar[str] = "kernel"

    def logits(self, inputs: Inputs) -> Tensor:
        near = similarity(inputs.dense.double() * self.scale, self.centres.double())
        shares = near @ self.coefficients.double() + self.prior
        return soft_log(shares, _SOFTNESS)

    def to_state(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**{name: torch.as_tensor(tensor) for name, tensor in state.items()})
