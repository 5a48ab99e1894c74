"""All the evidence on the labels of some rows."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from steadfit.noise._votes import Shares, Votes

TINY_CLASS = 10  # A class with fewer rows is taken on trust.


class Draw(IntEnum):
    """How a row came to be checked. Model folders store these numbers."""

    UNRECORDED = 0  # Or not checked at all.
    SUSPECT = 1
    SAMPLE = 2  # At random, among the rows that no earlier round had checked.
    TRUSTED = 3  # It came with its true label and no other. Its `given` only repeats that.


@dataclass(frozen=True, eq=False)
class Labels:
    """Class indices, one entry a row, with -1 where there is none.

    Attributes:
        n_classes: The classes of the whole problem; some may be absent here.
        given: The labels that came with the data.
        checked: The true class, where someone has checked the row.
        weights: How much each row counts.
        drawn: The `Draw` of each row.
        rounds: The list that asked for it, counting from 1; 0 if that is not known.
        votes: Annotators' answers. A row that came with votes alone is given their winner.
    """

    n_classes: int
    given: Tensor
    checked: Tensor
    weights: Tensor
    drawn: Tensor
    rounds: Tensor
    votes: Votes | None = None

    @classmethod
    def of(
        cls,
        given: Tensor,
        n_classes: int,
        checked: Tensor | None = None,
        weights: Tensor | None = None,
        drawn: Tensor | None = None,
        rounds: Tensor | None = None,
    ) -> Self:
        """By default no row is checked, and all count alike."""
        checked = torch.full(given.shape, -1) if checked is None else checked
        weights = torch.ones(given.shape) if weights is None else weights
        drawn, rounds = (
            torch.zeros(given.shape).long() if x is None else x.long() for x in (drawn, rounds)
        )
        given, checked = given.cpu().long(), checked.cpu().long()
        return cls(n_classes, given, checked, weights.cpu().double(), drawn, rounds)

    def __len__(self) -> int:
        return len(self.given)

    def take(self, rows: Tensor | np.ndarray | slice) -> Self:
        """Pick rows by position, mask or slice."""
        by_row: dict[str, Any] = {
            name: each for name, each in vars(self).items() if isinstance(each, Tensor | Votes)
        }
        return replace(self, **{name: each[rows] for name, each in by_row.items()})

    @property
    def is_checked(self) -> Tensor:
        return self.checked >= 0

    @property
    def is_trusted(self) -> Tensor:
        """Marks the checked rows that say nothing of the given labels."""
        return self.drawn == Draw.TRUSTED

    @property
    def is_wrong(self) -> Tensor:
        """Marks the rows whose given label a check has overturned."""
        return self.is_checked & (self.checked != self.given)

    @property
    def best(self) -> Tensor:
        """The checked label of each row, or else its given one."""
        return self.checked.where(self.is_checked, self.given)

    @property
    def sampled(self) -> Tensor:
        """The true class of the rows that were checked at random, and else -1."""
        return self.checked.where(self.drawn == Draw.SAMPLE, -1)

    def targets(self) -> Shares:
        """What to train on: each row's checked label, or else its `answers`."""
        return self._shares(self.best, ~self.is_checked)

    def answers(self) -> Shares:
        """What the labellers said of each row: its votes' shares, or else its given label."""
        return self._shares(self.given, ~self.is_trusted)

    def _shares(self, labels: Tensor, by_votes: Tensor) -> Shares:
        whole = Shares(torch.arange(len(self)), labels, torch.ones(len(self)).double())
        if (votes := self.votes) is None or not len(votes.rows):
            return whole
        split = (votes.counts > 0) & by_votes & ~self.tiny[self.given]
        shared = votes.shares(self.sampled)
        columns = [
            torch.cat([own[~split], theirs[split[shared.rows]]])
            for own, theirs in zip(whole, shared, strict=True)
        ]
        order = columns[0].argsort(stable=True)
        return Shares(*(each[order] for each in columns))

    @property
    def counts(self) -> Tensor:
        """The rows that carry each given label."""
        return self.given.bincount(minlength=self.n_classes)

    @property
    def sizes(self) -> Tensor:
        """The same or, if they are more, the rows of each class once the checks are counted."""
        return self.counts.maximum(self.best.bincount(minlength=self.n_classes)[: self.n_classes])

    @property
    def tiny(self) -> Tensor:
        """Marks the classes that are too small to tune on, judge or doubt."""
        return self.sizes < TINY_CLASS

    def likelihood(self, classes: Tensor | None = None) -> Tensor:
        """Of all that is known beside the given label, for each row and true class.

        `classes` names some for each row, in place of all.
        """
        known = (self.is_checked | self.tiny[self.given])[:, None]
        classes = torch.arange(self.n_classes) if classes is None else classes
        return torch.where(known, self.best[:, None] == classes, ~self.tiny[classes]).double()
