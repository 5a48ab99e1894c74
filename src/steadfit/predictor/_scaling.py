"""Encoded rows as one dense matrix of moderate values, for the learners that measure distances."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from steadfit._data.encoded import Encoded

_KNOTS = 256
_SAMPLE = 50_000
_EMBEDDING_VARIANCE = 32.0  # All embedding dimensions together weigh as much as this many columns.


@dataclass(frozen=True, eq=False)
class Scaling:
    """Maps each number through a monotone curve, and each category to a one-hot block.

    The curve is the mean of a softly clipped z-score, which keeps distances, and the normal score
    of the rank, which spreads out a skewed column. Values beyond those seen count as the extremes.

    Attributes:
        knots: Quantiles of each numeric column, shape `(columns, knots)`.
        values: What each knot is mapped to.
        gaps: The numeric columns that had missing cells; each gets an indicator.
        cardinalities: The levels of each categorical column.
        centre: The mean of the embeddings.
        spread: What the centred embeddings are divided by, shape `(1,)`.
    """

    knots: np.ndarray
    values: np.ndarray
    gaps: np.ndarray
    cardinalities: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, rows: Encoded) -> Self:
        """Measure the columns. No label is involved, so all folds may share the result."""
        sample = rows.take(slice(None, None, -(-len(rows) // _SAMPLE)))
        curves = np.array([_curve(column) for column in sample.numbers.T]).reshape(-1, 2, _KNOTS)
        variance = sample.embeddings.var(0).sum() / _EMBEDDING_VARIANCE
        return cls(
            knots=curves[:, 0],
            values=curves[:, 1],
            gaps=np.flatnonzero(np.isnan(sample.numbers).any(0)),
            cardinalities=rows.codes.max(0) + 1,
            centre=sample.embeddings.mean(0),
            spread=np.array([np.sqrt(variance) or 1.0], dtype=np.float32),
        )

    @cached_property
    def sources(self) -> np.ndarray:
        """For each dense column before the embeddings, its place among the numbers and codes."""
        numbers = np.arange(len(self.knots))
        codes = np.repeat(len(numbers) + np.arange(len(self.cardinalities)), self.cardinalities)
        return np.concatenate([numbers, self.gaps, codes])

    def dense(self, rows: Encoded) -> Tensor:
        """Give numbers, gap indicators, one-hot blocks and embeddings, in that order."""
        width = len(self.sources)
        out = np.zeros((len(rows), width + len(self.centre)), dtype=np.float32)
        for index, (knots, values) in enumerate(zip(self.knots, self.values, strict=True)):
            out[:, index] = np.nan_to_num(np.interp(rows.numbers[:, index], knots, values))
        start = len(self.knots) + len(self.gaps)
        out[:, len(self.knots) : start] = np.isnan(rows.numbers[:, self.gaps])
        for codes, levels in zip(rows.codes.T, self.cardinalities, strict=True):
            known = np.flatnonzero((codes >= 0) & (codes < levels))
            out[:, start : start + levels] = -1 / max(levels, 1)  # Roughly centres the block.
            out[known, start + codes[known]] += 1
            start += levels
        out[:, width:] = (rows.embeddings - self.centre) / self.spread
        return torch.from_numpy(out)

    def to_state(self) -> dict[str, Tensor]:
        """The tensors that `from_state` takes back."""
        return {name: torch.tensor(getattr(self, name)) for name in self.__dataclass_fields__}

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> Self:
        """Rebuild the scaling."""
        return cls(**{name: tensor.numpy() for name, tensor in state.items()})


def _curve(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seen = np.sort(column[~np.isnan(column)]).astype(np.float64)
    if len(seen) == 0 or seen[0] == seen[-1]:
        return np.zeros(_KNOTS), np.zeros(_KNOTS)
    # Denser toward both ends, where rare classes tend to lie.
    places = (1 - np.cos(np.linspace(0, np.pi, _KNOTS))) / 2
    picks = np.rint(places * (len(seen) - 1)).astype(int)
    ranks = (np.searchsorted(seen, seen, "left") + np.searchsorted(seen, seen, "right") + 1) / 2
    normal_scores = ndtri(ranks / (len(seen) + 1))
    z_scores = _standardised(seen / np.abs(seen).max())
    clipped = _standardised(z_scores / np.sqrt(1 + (z_scores / 3) ** 2))
    return seen[picks], (clipped + normal_scores - normal_scores.mean())[picks] / 2


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1.0)
