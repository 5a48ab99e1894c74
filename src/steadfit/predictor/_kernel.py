"""Kernel ridge regression on one-hot labels: a vote of similar rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from steadfit.noise.internal import soft_log
from steadfit.predictor._learner import Inputs, TensorFields

_SOFTNESS = 0.05  # Estimates below about this much are not told apart as ratios.
_CELLS = 2**17  # Of a block of similarities, so that it stays in the processor's cache.


def similarity_blocks(rows: Tensor, centres: Tensor) -> Iterator[Tensor]:
    """The Matern 3/2 kernel, (1 + r) exp(-r), for a few rows at a time.

    Each block is overwritten by the next. This is most of a prediction's time, and `rsqrt` and
    `exp2` are the quick ones of their kind.
    """
    left = torch.cat([rows, rows.square().sum(1, keepdim=True), rows.new_ones(len(rows), 1)], 1)
    right = [-2 * centres.T, centres.new_ones(1, len(centres)), centres.square().sum(1)[None]]
    against, size = torch.cat(right), max(32, rows.shape[1] // 2, _CELLS // len(centres))
    buffers = rows.new_empty(2, min(size, len(rows)), len(centres))
    for block in left.split(size):
        distances, values = buffers[:, : len(block)]
        torch.mm(block, against, out=distances).clamp_(1e-20, 900)
        distances *= torch.rsqrt(distances, out=values)
        torch.mul(distances, -1 / math.log(2), out=values).exp2_()
        yield values.addcmul_(values, distances)


@dataclass(frozen=True, eq=False)
class Kernel(TensorFields):
    """Estimates the class shares as `coefficients @ similarity(centres, place(x)) + prior`.

    Attributes:
        metric: Places a row: a factor for each dense column, or a square matrix.
        centres: Placed training rows, in half precision, as they are many.
        coefficients: Shape `(classes, centres)`.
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
        shares = torch.cat([(coefficients @ block.T).T for block in blocks]) + self.prior
        return soft_log(shares, _SOFTNESS)


def place(dense: Tensor, metric: Tensor) -> Tensor:
    """Move rows to where distances are measured."""
    return dense * metric if metric.ndim == 1 else dense @ metric.to(dense)
