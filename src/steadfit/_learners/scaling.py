"""Encoded rows as one dense matrix of moderate values, for the learners that measure distances."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from steadfit._crowded import row_blocks
from steadfit._data.encoded import Encoded

_KNOTS = 256  # Of a column's quantile curve. Finer than the trees' bins.
_SAMPLE = 50_000  # Rows, which fix a quantile to within half a percent.
_EMBEDDING_VARIANCE = 32.0  # All embedding dimensions together weigh as much as this many columns.


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns that follow the numbers in a dense matrix: gaps, categories and embeddings.

    No label is involved in measuring them, so all folds may share the result.

    Attributes:
        gaps: The numeric columns that had missing cells; each gets an indicator.
        cardinalities: The levels of each categorical column.
        embedding_centre: The mean of the embeddings.
        embedding_scale: What the centred embeddings are divided by, shape `(1,)`.
    """

    gaps: np.ndarray
    cardinalities: np.ndarray
    embedding_centre: np.ndarray
    embedding_scale: np.ndarray

    @staticmethod
    def measure(
        rows: Encoded,
    ) -> tuple[Encoded, tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Give a sample of the rows, and these four fields."""
        sample = rows.take(slice(None, None, -(-len(rows) // _SAMPLE)))
        gaps = np.flatnonzero(np.isnan(sample.numbers).any(0))
        spread = np.sqrt(sample.embeddings.var(0).sum() / _EMBEDDING_VARIANCE) or 1.0
        embeddings = sample.embeddings.mean(0), np.array([spread], dtype=np.float32)
        return sample, (gaps, rows.codes.max(0) + 1, *embeddings)

    def matrix(self, rows: Encoded, *, centred: bool) -> np.ndarray:
        """Give room for the numbers, then gap indicators, one-hot blocks and embeddings."""
        start = rows.numbers.shape[1] + len(self.gaps)
        width = start + int(self.cardinalities.sum())
        out = np.zeros((len(rows), width + len(self.embedding_centre)), dtype=np.float32)
        out[:, start - len(self.gaps) : start] = np.isnan(rows.numbers[:, self.gaps])
        for codes, levels in zip(rows.codes.T, self.cardinalities, strict=True):
            known = np.flatnonzero((codes >= 0) & (codes < levels))
            out[:, start : start + levels] = -centred / max(levels, 1)
            out[known, start + codes[known]] += 1
            start += levels
        out[:, width:] = (rows.embeddings - self.embedding_centre) / self.embedding_scale
        return out


@dataclass(frozen=True, eq=False)
class Scaling(Layout):
    """Maps each number through a monotone curve, and each category to a one-hot block.

    The curve is the mean of a softly clipped z-score, which keeps distances, and the normal score
    of the rank, which spreads out a skewed column. Values beyond those seen count as the extremes.

    Attributes:
        knots: Quantiles of each numeric column, shape `(columns, knots)`.
        values: What each knot is mapped to.
    """

    knots: np.ndarray
    values: np.ndarray

    @classmethod
    def fit(cls, rows: Encoded) -> "Scaling":
        """Measure the columns."""
        sample, layout = cls.measure(rows)
        knots, values = np.zeros((2, sample.numbers.shape[1], _KNOTS))
        for block in row_blocks(len(knots), _KNOTS + len(sample)):
            knots[block], values[block] = _curves(sample.numbers.T[block])
        return cls(*layout, knots, values)

    @cached_property
    def sources(self) -> np.ndarray:
        """For each dense column before the embeddings, its place among the numbers and codes."""
        numbers = np.arange(len(self.knots))
        codes = np.repeat(len(numbers) + np.arange(len(self.cardinalities)), self.cardinalities)
        return np.concatenate([numbers, self.gaps, codes])

    def dense(self, rows: Encoded) -> Tensor:
        """Give the rows as one matrix, with no gaps."""
        out = self.matrix(rows, centred=True)
        for index, (knots, values) in enumerate(zip(self.knots, self.values, strict=True)):
            out[:, index] = np.interp(rows.numbers[:, index], knots, values)
        np.nan_to_num(out[:, : len(self.knots)], copy=False)
        return torch.from_numpy(out)


def _curves(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The knots and their values, for one column a row. Both are 0 where a column is constant."""
    knots, values = np.zeros((2, len(columns), _KNOTS))
    varies = np.fmax.reduce(columns, 1) > np.fmin.reduce(columns, 1)
    seen = np.sort(columns[varies].astype(np.float64, order="C"))  # Gaps go last.
    filled, position = ~np.isnan(seen), np.arange(seen.shape[1])
    counts = filled.sum(1, keepdims=True)

    def centred(cells: np.ndarray) -> np.ndarray:
        return cells - cells.mean(1, keepdims=True, where=filled)

    def standardised(cells: np.ndarray) -> np.ndarray:
        spread = cells.std(1, keepdims=True, where=filled)
        return centred(cells) / np.where(spread > 0, spread, 1)

    # Equal values share the mean of their ranks.
    starts, ends = (seen != np.roll(seen, step, 1) for step in (1, -1))
    first = np.maximum.accumulate(position * starts, 1)
    last = np.minimum.accumulate(np.where(ends, position, len(position))[:, ::-1], 1)[:, ::-1]
    normal_scores = ndtri(np.where(filled, (first + last + 2) / 2 / (counts + 1), 0.5))
    z_scores = standardised(seen / np.fmax.reduce(np.abs(seen), 1, keepdims=True))
    curves = (
        standardised(z_scores / np.sqrt(1 + (z_scores / 3) ** 2)) + centred(normal_scores)
    ) / 2
    # Denser toward both ends, where rare classes tend to lie.
    places = (1 - np.cos(np.linspace(0, np.pi, _KNOTS))) / 2
    picks = np.rint(places * (counts - 1)).astype(int)
    knots[varies], values[varies] = (np.take_along_axis(each, picks, 1) for each in (seen, curves))
    return knots, values
