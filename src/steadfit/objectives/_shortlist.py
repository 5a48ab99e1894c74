"""The search for offsets among crowded classes, where each row has few real candidates."""

from collections.abc import Callable

import torch
from torch import Tensor

from steadfit._crowded import CROWDED, from_cells, row_blocks, with_values
from steadfit._notes import note
from steadfit.objectives._goal import Goal
from steadfit.objectives._search import PRIOR_ROWS, OffsetSearch, cut_points

_CANDIDATES = 8  # For each row. As many again may join, if rules name them.
_TRUE, _EXPECTED = 2, 3  # Classes of a row: by its targets, and by its probabilities.
_MOST_SWEPT = 16  # Classes; each takes a dozen counts of all rows.
_STRIDES = 6  # Cut-offs that are tried on each side of a class's present one.


def likeliest(targets: Tensor) -> tuple[Tensor, Tensor]:
    """Give each row's few likeliest true classes and their shares, from indices or all shares."""
    if targets.ndim == 1:
        return targets.long()[:, None], torch.ones(len(targets), 1, dtype=torch.float64)
    shares, classes = targets.topk(_TRUE)
    return classes, (shares * targets.sum(1, True) / shares.sum(1, True)).double().nan_to_num(0)


def by_class(classes: Tensor, values: Tensor, n_classes: int) -> Tensor:
    """Add up values by the class that each belongs to."""
    return classes.flatten().bincount(values.flatten(), n_classes)


class ShortlistSearch(OffsetSearch):
    """Holds each row's best candidates alone, and counts in sparse matrices.

    Args:
        goal: The objective and its rules.
        probabilities: The model's estimates, shape `(rows, classes)`.
        score: The starting rule's scores for some of those rows.
        true: The classes of the columns of `mass`, from `likeliest`.
        mass: Each row's weight spread over those; sums to 1 in all.
        sizes: The number of rows behind each class.
        fixed: Marks the classes whose shift stays 0 unless a rule names them.
    """

    def __init__(
        self,
        goal: Goal,
        probabilities: Tensor,
        score: Callable[[Tensor], Tensor],
        true: Tensor,
        mass: Tensor,
        sizes: Tensor,
        fixed: Tensor,
    ) -> None:
        super().__init__(goal, probabilities, mass, mass, sizes, fixed)
        self.score, self.true, self.blocks = score, true, row_blocks(*probabilities.shape)
        named = self.ruled.nonzero()[:, 0] if self.ruled.sum() <= _CANDIDATES else true[0, :0]
        self.moved, parts = torch.zeros_like(sizes), []
        for rows in self.blocks:
            scores = score(probabilities[rows])
            best = scores.index_fill(1, named, -torch.inf).topk(_CANDIDATES).indices
            candidates = torch.cat([best, named.expand(len(best), -1)], 1)
            parts.append((candidates, scores.gather(1, candidates)))
        self.candidates, self.scores = map(torch.cat, zip(*parts, strict=True))

    def move_start(self, shifts: Tensor) -> None:
        super().move_start(shifts)
        self.moved = self.moved + shifts

    def shifted(self, shifts: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        return self.scores[rows] + shifts[self.candidates[rows]]

    def predictions(self, shifts: Tensor) -> Tensor:
        return self.candidates.gather(1, self.shifted(shifts).argmax(1, keepdim=True))[:, 0]

    def of_class(self, values: Tensor, rows: Tensor, label: int) -> Tensor:
        return (values[rows] * (self.true[rows] == label)).sum(1)

    def confusion(self, shifts: Tensor) -> Tensor:
        return self._count(self.predictions(shifts)[:, None])

    @property
    def shares(self) -> Tensor:
        return by_class(self.true, self.mass, len(self.sizes))

    def verified(self, shifts: Tensor) -> Tensor:
        if not shifts.any():
            return self.confusion(shifts)
        scores = (
            self.score(self.probabilities[rows]).add_(self.moved + shifts) for rows in self.blocks
        )
        return self._count(torch.cat([each.argmax(1, keepdim=True) for each in scores]))

    def _count(self, predictions: Tensor) -> Tensor:
        cells = torch.stack([self.true, predictions.expand_as(self.true)]).flatten(1)
        return from_cells(cells, self.mass.flatten(), len(self.sizes))

    def _smoother(self, bandwidth: float) -> Callable[[Tensor], Tensor]:
        n_classes, likely = len(self.sizes), self.candidates[:, :_EXPECTED]
        expected = self.probabilities.gather(1, likely).clamp_min(1e-12) * self.mass.sum(1, True)
        have, want = by_class(likely, expected, n_classes), self.shares
        share = (PRIOR_ROWS / (PRIOR_ROWS + self.sizes)) * (have > 0)
        expected = expected * (share * want / have.clamp_min(1e-300))[likely]
        mass = torch.cat([self.mass * (1 - share)[self.true], expected], 1)
        true = torch.cat([self.true, likely], 1)
        pairs = true[:, :, None] * n_classes + self.candidates[:, None]
        flat, place = pairs.flatten().unique(return_inverse=True)
        empty = mass.new_zeros(len(flat))
        pattern = from_cells(torch.stack([flat // n_classes, flat % n_classes]), empty, n_classes)

        def smoothed(shifts: Tensor) -> Tensor:
            chances = (self.shifted(shifts) / bandwidth).softmax(1)
            cells = (mass[:, :, None] * chances[:, None]).flatten()
            return with_values(pattern, empty.index_add(0, place, cells))

        return smoothed

    def _sweep(self, shifts: Tensor, classes: Tensor, headroom: Tensor) -> Tensor:
        if classes.sum() > _MOST_SWEPT:
            note(
                f"With over {CROWDED} classes, only the {_MOST_SWEPT} largest that needed it had "
                "their cut-offs settled one by one, so a better decision rule may exist."
            )
            largest = self.sizes.where(classes, -1).topk(_MOST_SWEPT).indices
            classes = torch.zeros_like(classes).index_fill_(0, largest, True)
        return super()._sweep(shifts, classes, headroom)

    def _cut_offs(self, shifts: Tensor, label: int) -> tuple[Tensor, list[Tensor], int]:
        own = self.candidates == label
        if not own.any():
            return shifts[label, None], [self.confusion(shifts)], 0
        rivals = self.shifted(shifts).masked_fill(own, -torch.inf).amax(1)
        cuts, current = cut_points(rivals[own.any(1)] - self.scores[own], shifts[label], _STRIDES)
        moved = (shifts.index_fill(0, torch.tensor(label), cut) for cut in cuts)
        return cuts, [self.confusion(each) for each in moved], current
