"""Several annotators' answers, and how much each one tells of the true class.

An annotator knows a row's class with some chance, its skill, and otherwise draws a label by the
labels' overall shares, as in MACE (Hovy et al., 2013). So a vote for a rare label tells more than
one for a common label. One number an annotator is all that rules or a few dozen votes can bear: a
matrix for each, as in Dawid-Skene, collapses where their mistakes are shared.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

_ROUNDS = 3  # Of estimating each skill from the others'.
_PRIOR_VOTES = 5.0  # At the skill of all annotators together, for one who has few of its own.
_PRIOR_CHECKS = 20.0  # With so many checked votes, they and the agreement count alike.
_UNCOMPARED = 0.36  # The agreement beyond chance to assume where no two votes meet.
_SKILLS = 0.05, 0.95  # No vote is worthless or certain.
_DISCOUNT = 0.7  # Annotators err on the same rows, so n votes count for n / n ** _DISCOUNT.
_LEAST_SHARE = 0.1  # Of a row's votes, for a label to be trained on.


class Shares(NamedTuple):
    """Labels with their share of a row. The rows ascend, and each one's largest share leads."""

    rows: Tensor
    labels: Tensor
    shares: Tensor


@dataclass(frozen=True, eq=False)
class Votes:
    """One entry a vote, so that memory does not grow with rows times annotators.

    Attributes:
        n_rows: The rows, with or without votes.
        names: The annotators.
        rows: The row of each vote.
        annotators: Who gave it, as a position among the names.
        labels: Its class.
    """

    n_rows: int
    names: tuple[str, ...]
    rows: Tensor
    annotators: Tensor
    labels: Tensor

    def __getitem__(self, rows: Tensor | np.ndarray | slice) -> Self:
        """Pick distinct rows by position, mask or slice, and number them anew."""
        picked = torch.arange(self.n_rows)[rows]
        places = torch.full((self.n_rows,), -1).index_put_((picked,), torch.arange(len(picked)))
        kept = places[self.rows] >= 0
        found = places[self.rows[kept]], self.annotators[kept], self.labels[kept]
        return type(self)(len(picked), self.names, *found)

    @property
    def counts(self) -> Tensor:
        """The votes on each row."""
        return self.rows.bincount(minlength=self.n_rows)

    def by_annotator(self, values: Tensor) -> Tensor:
        """Sum a value of each vote."""
        return self.annotators.bincount(values.double(), len(self.names)).double()

    def agreement(self, weights: Tensor | None = None) -> Tensor:
        """For each vote, the share of the row's other votes that say the same; NaN if none."""
        weights = torch.ones(len(self.rows)).double() if weights is None else weights
        cells = self._cells.unique(return_inverse=True)[1]
        same, others = (each.bincount(weights)[each] - weights for each in (cells, self.rows))
        return (same / others).where(self.counts[self.rows] > 1, torch.nan)

    def skills(self, true: Tensor | None = None) -> Tensor:
        """Estimate each annotator's chance of knowing the class.

        Beyond chance, two annotators agree as often as both know.

        Args:
            true: For each row its class, if it was checked in a random sample, and else -1.
        """
        chance, skills = self._chance, torch.ones(len(self.names)).double()
        for _ in range(_ROUNDS):
            agreement = self.agreement(skills[self.annotators])
            beyond = self.by_annotator((agreement - chance).nan_to_num(0))
            room = self.by_annotator((1 - chance) * ~agreement.isnan())
            usual = ((beyond.sum() + _UNCOMPARED) / (room.sum() + 1)).clamp(min=_SKILLS[0] ** 2)
            skills = (beyond + _PRIOR_VOTES * usual) / (room + _PRIOR_VOTES) / usual.sqrt()
            skills = skills.clamp(*_SKILLS)
        if true is None:
            return skills
        known, right = true[self.rows] >= 0, (true[self.rows] == self.labels).double()
        beyond, room = (self.by_annotator((each - chance) * known) for each in (right, 1))
        return ((beyond + _PRIOR_CHECKS * skills) / (room + _PRIOR_CHECKS)).clamp(*_SKILLS)

    def strengths(self, true: Tensor | None = None) -> Tensor:
        """Each vote's log-likelihood ratio for its class against any other."""
        skills = self.skills(true)[self.annotators]
        return (skills / (1 - skills) / self._chance).log1p()

    def shares(self, true: Tensor | None = None) -> Shares:
        """Share out each row among its labels by the strength of their votes, less the faintest."""
        cells, places = self._cells.unique(return_inverse=True)
        rows, totals = cells // self._width, places.bincount(self.strengths(true)).double()
        # Ties fall differently in each row, so that they favour no class.
        ties = torch.rand(len(cells), generator=torch.Generator().manual_seed(0)).double()
        order = (totals + 1e-9 * ties).argsort(descending=True)
        order = order[rows[order].argsort(stable=True)]
        rows, labels, totals = rows[order], cells[order] % self._width, totals[order]
        leads = rows.diff(prepend=rows.new_tensor([-1])) > 0
        kept = leads | (totals >= _LEAST_SHARE * rows.bincount(totals)[rows])
        rows, labels, totals = rows[kept], labels[kept], totals[kept]
        return Shares(rows, labels, totals / rows.bincount(totals)[rows])

    def winners(self) -> Tensor:
        """Each row's label with the strongest votes, or -1 if it has none."""
        rows, labels, _ = self.shares()
        leads = rows.diff(prepend=rows.new_tensor([-1])) > 0
        return torch.full((self.n_rows,), -1).index_put_((rows[leads],), labels[leads])

    def log_likelihood(self, strengths: Tensor, rows: slice, n_classes: int) -> Tensor:
        """Of some rows' votes for each true class, up to a constant."""
        start, stop, _ = rows.indices(self.n_rows)
        own = (self.rows >= start) & (self.rows < stop)
        total = torch.zeros(stop - start, n_classes, dtype=torch.float64)
        total.index_put_((self.rows[own] - start, self.labels[own]), strengths[own], True)
        return total / self.counts[rows, None].clamp(min=1).double() ** _DISCOUNT

    @property
    def _width(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def _cells(self) -> Tensor:
        return self.rows * self._width + self.labels

    @property
    def _chance(self) -> Tensor:
        """For each vote, its label's share of a mean row's votes."""
        totals = self.labels.bincount(1 / self.counts[self.rows].double())
        return (totals / totals.sum())[self.labels]
