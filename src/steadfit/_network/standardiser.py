"""The inputs of a `network` model. Numbers are only shifted and scaled, as a threat needs."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from steadfit._data.encoded import Encoded
from steadfit._learners.scaling import Layout

_MOST_NGRAMS = 2**15  # Each has a row of weights, so this bounds the model's size.
FARTHEST = 1e12  # In standard units; beyond it, sums could overflow in float32.


class Standardised(NamedTuple):
    """Rows as a `RowNetwork` takes them.

    Attributes:
        table: Numbers with NaN where missing, gap indicators, one-hot blocks, then embeddings.
        ngrams: The weights of the n-grams in the vocabulary, if there is one.
    """

    table: Tensor
    ngrams: sparse.csr_matrix | None

    def batch(self, rows: Tensor) -> tuple[Tensor, ...]:
        """The network's arguments for some rows: the table, then any n-grams and their weights."""
        if self.ngrams is None:
            return (self.table[rows],)
        picked = self.ngrams[rows.numpy()]
        lengths = torch.tensor(np.diff(picked.indptr))
        filled = torch.arange(max(1, int(lengths.max()))) < lengths[:, None]
        ngrams, weights = torch.zeros(filled.shape, dtype=torch.long), torch.zeros(filled.shape)
        ngrams[filled], weights[filled] = (
            torch.tensor(picked.indices).long(),
            torch.tensor(picked.data),
        )
        return self.table[rows], ngrams, weights


@dataclass(frozen=True, eq=False)
class Standardiser(Layout):
    """Turns encoded rows into `Standardised` ones.

    Attributes:
        centre: The median of each numeric column.
        scale: What each is divided by after centring.
        vocabulary: The hashed n-grams in use.
    """

    centre: np.ndarray
    scale: np.ndarray
    vocabulary: np.ndarray

    @classmethod
    def fit(cls, rows: Encoded, *, with_ngrams: bool) -> Self:
        """Measure the columns."""
        sample, layout = cls.measure(rows)
        centre, scale = np.array([_measure(each) for each in sample.numbers.T]).reshape(-1, 2).T
        vocabulary = np.zeros(0, dtype=np.int64)
        if with_ngrams and sample.ngrams is not None:
            uses = np.bincount(sample.ngrams.indices, minlength=1)
            common = np.argsort(-uses, kind="stable")[: np.clip((uses > 1).sum(), 1, _MOST_NGRAMS)]
            vocabulary = np.sort(common)
        return cls(*layout, centre, scale, vocabulary)

    @property
    def width(self) -> int:
        """The number of columns of `Standardised.table`."""
        flags = len(self.gaps) + int(self.cardinalities.sum())
        return len(self.centre) + flags + len(self.embedding_centre)

    def __call__(self, rows: Encoded) -> Standardised:
        table = self.matrix(rows, centred=False)
        table[:, : len(self.centre)] = self.numbers(rows.numbers)
        ngrams = rows.ngrams if len(self.vocabulary) else None
        return Standardised(
            torch.from_numpy(table), None if ngrams is None else ngrams[:, self.vocabulary]
        )

    def numbers(self, raw: np.ndarray) -> np.ndarray:
        """From the user's units to standard ones."""
        with np.errstate(over="ignore"):
            return ((raw - self.centre) / self.scale).clip(-FARTHEST, FARTHEST)

    def embeddings(self, vectors: Tensor) -> Tensor:
        """Centre and scale the encoders' vectors, keeping their gradient."""
        centre, scale = map(vectors.new_tensor, (self.embedding_centre, self.embedding_scale))
        return (vectors - centre) / scale


def _measure(column: np.ndarray) -> tuple[float, float]:
    seen = column[~np.isnan(column)].astype(np.float64)
    if not seen.any():
        return 0.0, 1.0
    size = np.abs(seen).max()  # Squares of the values themselves might overflow.
    return np.median(seen / size) * size, np.std(seen / size) * size or 1.0
