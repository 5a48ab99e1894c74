"""Kernel ridge regression on one-hot labels: a vote of similar rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from steadfit.noise._likelihood import soft_log
from steadfit.predictor._learner import Inputs, TensorFields

_SOFTNESS = 0.05  # Estimates below about this much are not told apart as ratios.
_CELLS = 2**17  # Of a block of similarities, so that it stays in the processor's cache.


def similarity_blocks(rows: Tensor, centres: Tensor) -> Iterator[Tensor]:
    """The Matern 3/2 kernel, (1 + r) exp(-r), for a few rows at a time."""
    lengths = centres.square().sum(1)
    for block in rows.split(max(64, _CELLS // len(centres))):
        squares = (block.square().sum(1, keepdim=True) + lengths).addmm_(block, centres.T, alpha=-2)
        distances = squares.clamp_(0, 900).sqrt_()
        yield distances.neg().exp_().mul_(distances.add_(1))


@dataclass(frozen=True, eq=False)
class Kernel(TensorFields):
    """Estimates the class shares as `similarity(place(x), centres) @ coefficients + prior`.

    Attributes:
        metric: Places a row: a factor for each dense column, or a square matrix.
        centres: Placed training rows, in half precision, as they are many.
        coefficients: Shape `(centres, classes)`.
        prior: The shares far from every centre.
    """

    metric: Tensor
    centres: Tensor
    coefficients: Tensor
    prior: Tensor
    kind: ClassVar[str] = "kernel"

    def logits(self, inputs: Inputs) -> Tensor:
        rows, coefficients = place(inputs.dense.double(), self.metric), self.coefficients.double()
        blocks = similarity_blocks(rows, self.centres.double())
        shares = torch.cat([block @ coefficients for block in blocks]) + self.prior
        return soft_log(shares, _SOFTNESS)


def place(dense: Tensor, metric: Tensor) -> Tensor:
    """Move rows to where distances are measured."""
    return dense * metric if metric.ndim == 1 else dense @ metric.to(dense)
