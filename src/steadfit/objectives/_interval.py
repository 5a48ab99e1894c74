"""Intervals for any function of a table of counts."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from steadfit._crowded import compact, from_cells, row_blocks, with_values
from steadfit.objectives._metrics import present

LEVEL = 0.9
_DRAWS = 200  # Ten of them lie beyond each end.
_CELLS_DRAWN = 15_000_000  # With hundreds of classes there are fewer draws, down to 40.
_SPARSE_COST = 10  # A cell of a sparse matrix is about as much work as this many dense ones.


def interval(measure: Callable[[Tensor], Tensor], counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Give `measure(counts)`, and the low and high ends of its 90% interval.

    It is a Bayesian bootstrap of the cells. Half a row is added to each class's hits and half to
    its misses (Jeffreys' prior), so that five hits in five do not give an interval of no width.
    Over many classes those halves add up and drag a mean down, so the interval also covers the one
    that is drawn without them.

    Args:
        measure: Maps counts, or a batch of them, to figures. Among crowded classes they come sparse
            and one at a time.
        counts: Rows by [label, prediction], shape `(..., classes, classes)`.
    """
    return _reach(measure, counts, (1 - LEVEL) / 2, 0.5)


def lower_bound(measure: Callable[[Tensor], Tensor], counts: Tensor) -> Tensor:
    """What `measure` exceeds with 90% confidence: the end of a one-sided interval.

    The whole row is added to the misses, which gives Clopper and Pearson's bound for one share.
    With Jeffreys' prior, 13 hits in 13 would prove 0.9, though 0.85 gives them in 12% of samples.
    """
    return _reach(measure, counts, 1 - LEVEL, 1.0)[1]


def _reach(
    measure: Callable[[Tensor], Tensor], counts: Tensor, tail: float, misses: float
) -> tuple[Tensor, Tensor, Tensor]:
    counts, random = compact(counts), np.random.default_rng(0)

    def measure_draws(shape: Tensor, n: int) -> Tensor:
        cells = _cells(shape).numpy()
        drawn = torch.from_numpy(random.gamma(cells, size=(n, *cells.shape)))
        if shape.is_sparse:
            return torch.stack([measure(with_values(shape, each)) for each in drawn])
        return measure(drawn)

    low = high = values = measure(counts)
    for shape in (_with_prior(counts, misses), counts):
        work = _cells(shape).numel() * (_SPARSE_COST if shape.is_sparse else 1)
        n_draws = min(_DRAWS, max(40, _CELLS_DRAWN // max(work, 1)))
        batches = (len(range(n_draws)[each]) for each in row_blocks(n_draws, max(work, 1)))
        draws = torch.cat([measure_draws(shape, size) for size in batches])
        ends = draws.nanquantile(draws.new_tensor([tail, 1 - tail]), dim=0)
        low, high = low.minimum(ends[0]), high.maximum(ends[1])
    return values, low, high


def _cells(counts: Tensor) -> Tensor:
    return counts.values() if counts.is_sparse else counts


def _with_prior(counts: Tensor, misses: float) -> Tensor:
    """Add a row to each class, of which this share is missed."""
    if not counts.is_sparse:
        hits = torch.eye(counts.shape[-1], dtype=counts.dtype)
        row = hits.lerp((1 - hits) / (len(hits) - 1), misses)
        return counts + row * present(counts)[..., None]
    # Gamma draws add up, so one cell for each class's misses gives the same rows and columns.
    true = present(counts).nonzero()[:, 0]
    cells = [counts.indices(), torch.stack([true, true]), torch.stack([true, true.roll(1)])]
    added = counts.values().new_tensor([1 - misses, misses]).repeat_interleave(len(true))
    return from_cells(torch.cat(cells, 1), torch.cat([counts.values(), added]), len(counts))
