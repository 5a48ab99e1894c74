"""The inputs of a `network` model. Numbers are only shifted and scaled, as a threat needs."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from steadfit._data.encoded import Encoded

_SAMPLE = 50_000
_MOST_NGRAMS = 2**15
_FARTHEST = 1e12  # In standard units; beyond it, sums could overflow in float32.
_EMBEDDING_VARIANCE = 32.0  # All embedding dimensions together weigh as much as this many columns.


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
class Standardiser:
    """Turns encoded rows into `Standardised` ones.

    Attributes:
        centre: The median of each numeric column.
        scale: What each is divided by after centring.
        gaps: The numeric columns that had missing cells; each gets an indicator.
        cardinalities: The levels of each categorical column.
        vocabulary: The hashed n-grams in use.
        embedding_centre: The mean of the embeddings.
        embedding_scale: What the centred embeddings are divided by, shape `(1,)`.
    """

    centre: np.ndarray
    scale: np.ndarray
    gaps: np.ndarray
    cardinalities: np.ndarray
    vocabulary: np.ndarray
    embedding_centre: np.ndarray
    embedding_scale: np.ndarray

    @classmethod
    def fit(cls, rows: Encoded, *, with_ngrams: bool) -> Self:
        """Measure the columns. No label is involved."""
        sample = rows.take(slice(None, None, -(-len(rows) // _SAMPLE)))
        centre, scale = np.array([_measure(each) for each in sample.numbers.T]).reshape(-1, 2).T
        vocabulary = np.zeros(0, dtype=np.int64)
        if with_ngrams and sample.ngrams is not None:
            uses = np.bincount(sample.ngrams.indices, minlength=1)
            common = np.argsort(-uses, kind="stable")[: np.clip((uses > 1).sum(), 1, _MOST_NGRAMS)]
            vocabulary = np.sort(common)
        variance = sample.embeddings.var(0).sum() / _EMBEDDING_VARIANCE
        return cls(
            centre=centre,
            scale=scale,
            gaps=np.flatnonzero(np.isnan(sample.numbers).any(0)),
            cardinalities=rows.codes.max(0) + 1,
            vocabulary=vocabulary,
            embedding_centre=sample.embeddings.mean(0),
            embedding_scale=np.array([np.sqrt(variance) or 1.0], dtype=np.float32),
        )

    @property
    def width(self) -> int:
        """The number of columns of `Standardised.table`."""
        flags = len(self.gaps) + int(self.cardinalities.sum())
        return len(self.centre) + flags + len(self.embedding_centre)

    def __call__(self, rows: Encoded) -> Standardised:
        blocks = [self.numbers(rows.numbers), np.isnan(rows.numbers[:, self.gaps])]
        for codes, levels in zip(rows.codes.T, self.cardinalities, strict=True):
            blocks.append(codes[:, None] == np.arange(levels))
        blocks.append(self.embeddings(torch.tensor(rows.embeddings)).numpy())
        ngrams = None
        if rows.ngrams is not None and len(self.vocabulary):
            ngrams = rows.ngrams[:, self.vocabulary]
        return Standardised(torch.from_numpy(np.hstack(blocks, dtype=np.float32)), ngrams)

    def numbers(self, raw: np.ndarray) -> np.ndarray:
        """From the user's units to standard ones."""
        with np.errstate(over="ignore"):
            return ((raw - self.centre) / self.scale).clip(-_FARTHEST, _FARTHEST)

    def embeddings(self, vectors: Tensor) -> Tensor:
        """Centre and scale the encoders' vectors, keeping their gradient."""
        centre, scale = map(vectors.new_tensor, (self.embedding_centre, self.embedding_scale))
        return (vectors - centre) / scale

    def to_state(self) -> dict[str, Tensor]:
        """The tensors that `from_state` takes back."""
        return {field.name: torch.tensor(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> Self:
        """Rebuild the standardiser."""
        return cls(**{name: tensor.numpy() for name, tensor in state.items()})


def _measure(column: np.ndarray) -> tuple[float, float]:
    seen = column[~np.isnan(column)].astype(np.float64)
    if not seen.any():
        return 0.0, 1.0
    size = np.abs(seen).max()  # Squares of the values themselves might overflow.
    return np.median(seen / size) * size, np.std(seen / size) * size or 1.0
