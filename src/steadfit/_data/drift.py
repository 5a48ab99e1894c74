"""Whether new rows lie far from the training rows, column by column."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import bdtrc, chdtrc, xlogy

from steadfit._data.encoded import Encoded
from steadfit._data.features import Features
from steadfit._errors import listing

# Stored models rely on these bins: far below, ten parts between deciles, far above, and missing.
_FAR_BELOW, _FAR_ABOVE, _MISSING, _BINS = 0, 11, 12, 13
_FAR = 3  # Times the width of the whole range, beyond either end of it.
_TRAINING_CELLS, _NEW_ROWS = 2_000_000, 500  # Each is a sample, spread evenly over the rows.
_MOST_MOVED = 0.6  # Of the rows, as when a normal column shifts by 1.7 standard deviations.
# Two shares of the rows, and a count, so that one odd row in a batch raises no alarm.
_MOST_EMPTIED, _MOST_FAR, _LEAST_FAR_ROWS = 0.3, 0.02, 3
_UNLIKELY = 1e-6  # A p-value, so small that thousands of columns seldom raise a false alarm.


@dataclass(frozen=True, eq=False)
class Histograms:
    """How the training rows spread over each number, each category, and each text or image.

    Attributes:
        edges: Of the bins of each number, shape `(numbers, 11)`.
        counts: The rows in each bin, shape `(numbers + categories + texts and images, 13)`.
    """

    edges: np.ndarray
    counts: np.ndarray

    @classmethod
    def fit(cls, features: Features, rows: Encoded) -> Self:
        """Of a date or a yes-or-no column, only the gaps count: later rows have later dates."""
        rows = _sample(rows, _TRAINING_CELLS // max(rows.numbers.shape[1], 100))
        ordered, seen = np.sort(rows.numbers, 0), (~np.isnan(rows.numbers)).sum(0)
        places = np.linspace(0, 1, _FAR_ABOVE)[:, None] * (seen - 1).clip(min=0)
        edges = np.take_along_axis(ordered, places.round().astype(int), 0).T.astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            edges[:, [0, -1]] += _FAR * (edges[:, -1:] - edges[:, :1] + 1e-9) * [-1, 1]
        edges[~features.raw_numbers] = [-np.inf, *[np.inf] * (_FAR_ABOVE - 1)]
        return cls(edges, _count(features, edges, rows))

    def count(self, features: Features, rows: Encoded) -> np.ndarray:
        """Count new rows alike. The counts of several batches can be added up."""
        return _count(features, self.edges, _sample(rows, _NEW_ROWS))

    def warnings(self, features: Features, new: np.ndarray) -> list[str]:
        """Name the columns that differ by much, and by more than chance."""
        if not new.any():
            return []
        n_rows, n_known = int(new[0].sum()), int(self.counts[0].sum())
        shares, usual = new / n_rows, (self.counts + 0.1) / (n_known + 0.1 * _BINS)
        surprise = 2 * xlogy(shares, shares / usual).sum(1) / (1 / n_rows + 1 / n_known)
        moved = np.abs(shares - usual).sum(1) / 2 > _MOST_MOVED
        moved &= chdtrc(_BINS - 1, surprise) < _UNLIKELY
        far = new[:, _FAR_BELOW] + new[:, _FAR_ABOVE]
        moved |= far >= max(_MOST_FAR * n_rows, min(n_rows, _LEAST_FAR_ROWS))
        emptied = shares[:, _MISSING] - usual[:, _MISSING] > _MOST_EMPTIED
        emptied &= bdtrc(new[:, _MISSING] - 1, n_rows, usual[:, _MISSING]) < _UNLIKELY
        if not (moved | emptied).any():
            return []
        names = [*features.number_sources, *features.category_names, *features.content_columns]
        found = {
            "are empty or unknown in many more rows than in training. Check their source": emptied,
            "hold values unlike those of training. Check their units and source": moved & ~emptied,
        }
        return [
            f"Predictions may be poor, as these columns {fault}: "
            f"{listing(dict.fromkeys(names[at] for at in np.flatnonzero(marked)))}."
            for fault, marked in found.items()
            if marked.any()
        ]


def _sample(rows: Encoded, most: int) -> Encoded:
    if len(rows) <= most:
        return rows
    return rows.take(np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False)))


def _count(features: Features, edges: np.ndarray, rows: Encoded) -> np.ndarray:
    numbers = (rows.numbers > edges.T[:, None]).sum(0, np.int8)
    numbers[np.isnan(rows.numbers)] = _MISSING
    codes = np.where(rows.codes < 0, _MISSING, 1 + rows.codes % (_FAR_ABOVE - 1))
    content = np.where(features.has_content(rows), 1, _MISSING)
    bins = np.hstack([numbers, codes, content])
    cells = (bins + _BINS * np.arange(bins.shape[1])).ravel()
    return np.bincount(cells, minlength=_BINS * bins.shape[1]).reshape(-1, _BINS)
