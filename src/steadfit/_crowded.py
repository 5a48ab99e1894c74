"""Problems with so many classes that work on each row and class, or each pair, must be avoided."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Beyond this many classes, the cubic solves and the parameters for each pair of classes take
# minutes, and the rows seldom suffice to learn them.
CROWDED = 400
_BLOCK_CELLS = 2**20  # A block is reused by the allocator, where fresh memory is slow to touch.


def row_blocks(n_rows: int, width: int, most: int | None = None) -> list[slice]:
    """Cut rows of `width` cells into blocks of bounded size, and of `most` rows at the most."""
    step = min(max(1, _BLOCK_CELLS // width), most or _BLOCK_CELLS)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def zeros(*shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
    """A large tensor from NumPy, whose huge pages are several times quicker to fill."""
    return torch.from_numpy(np.zeros(shape, torch.empty(0, dtype=dtype).numpy().dtype))


def identity(n_classes: int) -> Tensor:
    """The float64 identity matrix."""
    return zeros(n_classes, n_classes).fill_diagonal_(1)


def by_blocks(
    compute: Callable[[slice], Tensor],
    n_rows: int,
    width: int,
    *,
    dtype: torch.dtype = torch.float64,
    most: int | None = None,
) -> Tensor:
    """Fill a matrix block by block, so that no intermediate result is as large as the whole."""
    whole = zeros(n_rows, width, dtype=dtype)
    for rows in row_blocks(n_rows, width, most):
        whole[rows] = compute(rows)
    return whole


def from_cells(cells: Tensor, values: Tensor, n_classes: int) -> Tensor:
    """A sparse matrix from class to class. `cells` has the shape `(2, n)`; repeats add up."""
    return _sparse(cells, values, (n_classes, n_classes)).coalesce()


def with_values(matrix: Tensor, values: Tensor) -> Tensor:
    """A sparse matrix with the same cells as another."""
    return _sparse(matrix.indices(), values, matrix.shape, is_coalesced=True)


def _sparse(cells: Tensor, values: Tensor, shape: tuple[int, ...], **options: Any) -> Tensor:
    with torch.sparse.check_sparse_tensor_invariants(False):  # Torch 2.11 warns despite the option.
        return torch.sparse_coo_tensor(cells, values, shape, **options)


def compact(matrix: Tensor) -> Tensor:
    """Give a matrix of counts in sparse form if the classes are crowded, and else as it is."""
    if matrix.is_sparse:
        return matrix.coalesce()
    if matrix.ndim != 2 or len(matrix) <= CROWDED:
        return matrix
    places = torch.from_numpy(np.flatnonzero(matrix.cpu().numpy() != 0))
    cells = torch.stack([places // len(matrix), places % len(matrix)])
    return from_cells(cells, matrix[tuple(cells)], len(matrix))


def in_full(matrix: Tensor) -> Tensor:
    """Undo `compact`."""
    if not matrix.is_sparse:
        return matrix
    whole = zeros(*matrix.shape, dtype=matrix.dtype)
    return whole.index_put_(tuple(matrix.indices()), matrix.values())


def sums(matrix: Tensor, dim: int) -> Tensor:
    """Add up the rows (-1) or the columns (-2) of dense or sparse matrices."""
    if not matrix.is_sparse:
        return matrix.sum(dim)
    values = matrix.values()
    return values.new_zeros(len(matrix)).index_add(0, matrix.indices()[-1 - dim], values)


def diagonal(matrix: Tensor) -> Tensor:
    """Of dense or sparse matrices."""
    if not matrix.is_sparse:
        return matrix.diagonal(dim1=-2, dim2=-1)
    rows, columns = matrix.indices()
    return sums(with_values(matrix, matrix.values() * (rows == columns)), -1)


def as_lists(matrix: Tensor) -> list[list[float]]:
    """As `tolist`, but the empty cells of a crowded matrix all share one Python float."""
    if not (matrix := compact(matrix)).is_sparse:
        return matrix.tolist()
    lists = [[0.0] * len(matrix) for _ in range(len(matrix))]
    for row, column, value in zip(
        *matrix.indices().tolist(), matrix.values().tolist(), strict=True
    ):
        lists[row][column] = value
    return lists
