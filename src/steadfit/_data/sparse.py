"""A sparse matrix as a frame of one column, and its features, in memory that grows with its cells.

Columns that are often filled become ordinary numbers. The others take the place of the n-grams.
"""

import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from steadfit._data.columns import Column
from steadfit._data.encoded import Encoded
from steadfit._data.features import Features
from steadfit._data.limits import COLUMNS
from steadfit._errors import InputError

_NAME = "sparse row"
_OFTEN = 0.25  # A column filled in this share of the rows costs little more when dense.
_SMALL_WIDTH, _SMALL_CELLS = 300, 20_000_000  # Up to both, every column becomes a number.
_CELLS_SHOWN = 8


@dataclass(frozen=True, eq=False, slots=True)
class _Row:
    """One cell of the frame. All cells of a frame point into the same matrix."""

    matrix: sparse.csr_matrix
    position: int

    def __str__(self) -> str:
        """The first cells, and a checksum of a longer row, so that only equal rows read alike."""
        span = slice(*self.matrix.indptr[self.position : self.position + 2])
        columns, values = self.matrix.indices[span], self.matrix.data[span]
        shown = zip(columns[:_CELLS_SHOWN].tolist(), values[:_CELLS_SHOWN].tolist(), strict=True)
        text = ", ".join(f"x{column}={value:g}" for column, value in shown)
        if len(columns) <= _CELLS_SHOWN:
            return text
        return f"{text}, ... ({zlib.crc32(columns.tobytes() + values.tobytes()):08x})"


def sparse_frame(matrix: Any) -> pd.DataFrame:
    """Wrap a matrix, so that its rows can be picked and joined like any frame's."""
    matrix = sparse.csr_matrix(matrix, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return pd.DataFrame({_NAME: pd.Series([_Row(matrix, at) for at in range(matrix.shape[0])])})


def is_sparse(frame: pd.DataFrame) -> bool:
    """Tell whether `sparse_frame` made these rows."""
    return frame.shape[1] == 1 and len(frame) > 0 and isinstance(frame.iat[0, 0], _Row)


def sparse_matrix(frame: pd.DataFrame) -> sparse.csr_matrix:
    """Undo `sparse_frame`, for any of its rows."""
    if not is_sparse(frame):
        raise InputError(
            "This model was fitted to a sparse matrix, so it cannot read a table. Open it in "
            "Python with steadfit.load, and pass it a matrix with the same columns."
        )
    rows = frame.iloc[:, 0].tolist()
    return rows[0].matrix[[row.position for row in rows]]


@dataclass(frozen=True)
class SparseFeatures(Features):
    """The features of a matrix of `width` columns. `types` are its numbers, named x0, x1, ..."""

    width: int = 0

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Self:
        """Choose the columns that become numbers."""
        matrix = sparse_matrix(frame)
        n_rows, width = matrix.shape
        columns, filled = np.unique(matrix.indices, return_counts=True)
        small = width <= _SMALL_WIDTH and n_rows * width <= _SMALL_CELLS
        commonest = np.argsort(-filled, kind="stable")[: COLUMNS.most]
        often = np.sort(columns[commonest[filled[commonest] >= _OFTEN * n_rows]])
        types = [Column(f"x{at}", "number") for at in (range(width) if small else often)]
        return cls(types, width=width)

    @property
    def columns(self) -> list[str]:
        return [_NAME]

    def transform(self, frame: pd.DataFrame, tuned: Any = None) -> Encoded:
        """Damp the sparse values by a logarithm, and give rows unit length, as for n-grams."""
        from sklearn.preprocessing import normalize

        matrix = sparse_matrix(frame).astype(np.float64)
        dense = [int(column.name[1:]) for column in self.types]
        numbers = matrix[:, dense].toarray()
        numbers[np.isinf(numbers)] = np.nan
        rest = None
        if len(dense) < self.width:
            matrix.data[np.isin(matrix.indices, dense) | ~np.isfinite(matrix.data)] = 0
            matrix.data = np.sign(matrix.data) * np.log1p(np.abs(matrix.data))
            rest = normalize(matrix, copy=False).astype(np.float32)
            rest.eliminate_zeros()
        none = len(frame), 0
        return Encoded(numbers, np.empty(none, np.int32), np.empty(none, np.float32), rest)
