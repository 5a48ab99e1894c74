"""Undoing a transition matrix, at a cost that stays bearable among crowded classes."""

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from steadfit._crowded import CROWDED, diagonal, identity, sums, with_values

_inverses = WeakTensorKeyDictionary()  # Of large matrices, for as long as those are in use.
_MOST_GAIN = 1e8  # An inverse with larger cells is that of a singular matrix, and rounding.


def inverse_of(transition: Tensor) -> Tensor:
    """The pseudo-inverse, which also serves a T whose classes cannot all be told apart."""
    if len(transition) <= CROWDED:
        return torch.linalg.pinv(transition)
    if transition not in _inverses:
        _inverses[transition] = _large_inverse(transition)
    return _inverses[transition]


def _large_inverse(transition: Tensor) -> Tensor:
    """Classes that neither lose nor gain a label need no solving."""
    inverse = identity(len(transition))
    mixed = ((transition.diagonal() != 1) | (transition.sum(0) != 1)).nonzero()[:, 0]
    if len(mixed):
        block = transition[mixed[:, None], mixed]
        solved, singular = torch.linalg.inv_ex(block)
        if singular or not torch.linalg.vector_norm(solved, torch.inf) < _MOST_GAIN:
            solved = torch.linalg.pinv(block)
        inverse[mixed[:, None], mixed] = solved
    return inverse


def unmix_cells(confusion: Tensor, inverse: Tensor) -> Tensor:
    """Do as `unmix_confusion` for a sparse matrix. Its empty cells stay empty.

    Undoing flips takes rows out of the cells that they fell into, so an empty cell would come out
    below 0 and be clipped, nearly always.
    """
    (rows, columns), values = confusion.indices(), confusion.values()
    # Pair each cell with every cell of its column.
    order, sizes = columns.argsort(stable=True), columns.bincount(minlength=len(confusion))
    cell = torch.repeat_interleave(sizes[columns])
    skipped = sizes.cumsum(0)[columns] - sizes[columns].cumsum(0)
    other = order[torch.arange(len(cell)) + skipped[cell]]
    solved = cell.bincount(inverse[rows[cell], rows[other]] * values[other], len(values))
    missed = inverse @ sums(confusion, -1) - diagonal(with_values(confusion, solved))
    hits, misses = solved.clamp(min=0) * (rows == columns), solved.clamp(min=0) * (rows != columns)
    scale = missed.clamp(min=0) / sums(with_values(confusion, misses), -1).clamp(min=1e-30)
    solved = hits + misses * scale[rows]
    return with_values(confusion, solved / solved.sum())
