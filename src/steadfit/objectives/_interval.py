"""Intervals for any function of a table of counts."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from steadfit.objectives._metrics import present

LEVEL = 0.9
_DRAWS = 200
_CELLS_DRAWN = 15_000_000  # With hundreds of classes there are fewer draws, down to 40.


def interval(measure: Callable[[Tensor], Tensor], counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Give `measure(counts)`, and the low and high ends of its 90% interval.

    It is a Bayesian bootstrap of the cells. Half a row is added to each class's hits and half to
    its misses (Jeffreys' prior), so that five hits in five do not give an interval of no width.
    Over many classes those halves add up and drag a mean down, so the interval also covers the one
    that is drawn without them.

    Args:
        measure: Maps counts to a vector of figures.
        counts: Rows by [label, prediction], shape `(..., classes, classes)`.
    """
    hits = torch.eye(counts.shape[-1], dtype=counts.dtype)
    prior = (hits + (1 - hits) / (len(hits) - 1)) / 2 * present(counts)[..., None]
    random = np.random.default_rng(0)
    n_draws = min(_DRAWS, max(40, _CELLS_DRAWN // counts.numel()))
    low = high = values = measure(counts)
    for shape in ((counts + prior).numpy(), counts.numpy()):
        draws = torch.stack(
            [measure(torch.from_numpy(random.gamma(shape))) for _ in range(n_draws)]
        )
        ends = draws.nanquantile(draws.new_tensor([1 - LEVEL, 1 + LEVEL]) / 2, dim=0)
        low, high = low.minimum(ends[0]), high.maximum(ends[1])
    return values, low, high
