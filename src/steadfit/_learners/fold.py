"""What a learner is given to learn from: one fold's training rows, and nothing of the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from steadfit._crowded import CROWDED
from steadfit._data.columns import Column
from steadfit._data.encoded import Encoded
from steadfit._data.features import select_columns
from steadfit._learners.correction import Correction
from steadfit._learners.effort import Effort
from steadfit._learners.scaling import Scaling
from steadfit.noise.internal import Labels

_LEAST_ROWS_A_COLUMN = 10  # The usual rule of thumb, below which a full covariance is noise.
_MOST_COLUMNS = 300  # Just under the width of the smallest common embeddings.
_LEAST_BUDGET, _BUDGET_A_ROW = 1000, 5  # Columns. Up to the first, any learner is quick.


@dataclass(frozen=True, eq=False)
class Inputs:
    """The same rows in three forms: as the user gave them, as encoded, and as one dense matrix.

    They are the `rows` of `table`, or all of it. Those are picked only for a learner that asks, as
    pandas takes seconds over it where the columns are thousands.
    """

    table: pd.DataFrame
    encoded: Encoded
    dense: Tensor
    rows: np.ndarray | None = None

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The rows as the user gave them."""
        return self.table if self.rows is None else self.table.iloc[self.rows]

    def __len__(self) -> int:
        return len(self.encoded)

    def raw(self, names: list[str]) -> pd.DataFrame:
        """Some of the user's own columns, in this order."""
        return select_columns(self.frame, names)

    def take(self, rows: np.ndarray | slice) -> "Inputs":
        """Pick rows by position, mask or slice."""
        places = np.arange(len(self)) if self.rows is None else self.rows
        return Inputs(self.table, self.encoded.take(rows), self.dense[rows], places[rows])


@dataclass(frozen=True, eq=False)
class Subset:
    """Rows with a class index and a weight each. The weights average about 1.

    A row whose votes are split occurs once for each label, the weightiest first.
    All folds share one `source`, and pick their `rows` of it only while they are in use.
    """

    source: Inputs
    labels: Tensor
    weights: Tensor
    rows: np.ndarray | slice = field(default_factory=lambda: slice(None))

    def __len__(self) -> int:
        return len(self.labels)

    def encoded(self) -> Encoded:
        """Copy out the rows as encoded."""
        return self.source.encoded.take(self.rows)

    def dense(self) -> Tensor:
        """Copy out the rows as `Scaling.dense` gives them."""
        return self.source.dense[self.rows]

    def by_class(self, n_classes: int) -> sparse.csr_array:
        """Each row's weight in the column of its label."""
        places = np.arange(len(self)), self.labels.numpy()
        return sparse.csr_array((self.weights.numpy(), places), (len(self), n_classes))

    def take(self, rows: np.ndarray) -> "Subset":
        """Pick rows by position or mask."""
        picked = np.arange(len(self.source))[self.rows][rows]
        return Subset(self.source, self.labels[rows], self.weights[rows], picked)


@dataclass(frozen=True, eq=False)
class Fold:
    """One fold's rows. Of the held-out rows, only `correction` and `say` carry any trace.

    Attributes:
        train: The rows to fit.
        validation: Further rows of the fold, for early stopping and the like. Where the data are
            too few to spare any, these are the training rows again.
        rows: The positions of both among all rows.
        labels: All that is known of their labels.
        classes: Those of the whole problem; some may be absent here.
        scaling: How the dense inputs were made.
        effort: How much work to do.
        seed: For every random choice.
        device: Where to train networks.
        columns: What each of the user's columns holds.
        gains: How much each number and category helped the first learner of this fold.
        correction: What is known of the wrong labels, in the second round.
        fitted: This fold's learners so far, by name.
        say: In the second round, each first learner's share of the stack's weights. It may settle
            whether a learner applies, and nothing else.
    """

    train: Subset
    validation: Subset
    rows: np.ndarray
    labels: Labels
    classes: np.ndarray
    scaling: Scaling
    effort: Effort
    seed: int
    device: torch.device | str = "cpu"
    columns: Sequence[Column] = ()
    gains: np.ndarray | None = None
    correction: Correction | None = None
    fitted: Mapping[str, object] = field(default_factory=dict)
    say: Mapping[str, float] = field(default_factory=dict)

    @property
    def whole(self) -> Subset:
        """The training and the validation rows together, in order, with one label each."""
        parts = dict.fromkeys([self.train, self.validation])
        rows = np.concatenate([np.arange(len(each.source))[each.rows] for each in parts])
        labels, weights = (
            torch.cat([getattr(each, of) for each in parts]) for of in ("labels", "weights")
        )
        rows, first, places = np.unique(rows, return_index=True, return_inverse=True)
        return Subset(
            self.train.source, labels[first], torch.tensor(places).bincount(weights), rows
        )

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def crowded(self) -> bool:
        """Tell whether the classes are so many that they call for learners of their own."""
        return self.n_classes > CROWDED

    @property
    def frugal(self) -> bool:
        """Tell whether the effort leaves no time for the usual learners beside those."""
        return self.crowded and not self.effort.exhaustive

    @property
    def n_columns(self) -> int:
        """The width of the dense inputs."""
        return self.train.source.dense.shape[1]

    @property
    def wide(self) -> bool:
        """Tell whether the dense columns are too many to learn how each one matters."""
        return self.n_columns > min(len(self.train) / _LEAST_ROWS_A_COLUMN, _MOST_COLUMNS)

    @property
    def column_budget(self) -> int:
        """Among more columns than this, the rows are too few to find how columns act together."""
        return max(_LEAST_BUDGET, _BUDGET_A_ROW * len(self.train))

    def sample(self, most: int) -> tuple[Tensor, Tensor, Tensor]:
        """Dense inputs, labels and weights in random order, for a learner that validates on none.

        The validation rows are among them. The weights average 1.
        """
        parts, rng = dict.fromkeys([self.train, self.validation]), np.random.default_rng(self.seed)
        share, columns = min(1, most / sum(map(len, parts))), []
        for part in parts:
            rows = part.take(rng.permutation(len(part))[: round(share * len(part))])
            columns.append((rows.dense(), rows.labels, rows.weights.float()))
        dense, labels, weights = map(torch.cat, zip(*columns, strict=True))
        return dense, labels, weights / weights.mean()

    @cached_property
    def label_shares(self) -> Tensor:
        """The share of each label among the training rows, smoothed so that none is 0."""
        counts = self.train.labels.bincount(self.train.weights.double(), self.n_classes) + 0.5
        return counts / counts.sum()

    @cached_property
    def column_weights(self) -> Tensor:
        """A factor for each dense column, from the `gains`. The factors have a mean square of 1.

        Distances and random first layers treat all columns alike, and so drown a few that matter
        in many that do not.
        """
        factors = torch.ones(self.n_columns)
        if self.gains is not None and self.gains.any():
            squares = ((self.gains / self.gains.mean() + 0.01) ** 0.75)[self.scaling.sources]
            factors[: len(squares)] = torch.tensor(np.sqrt(squares / squares.mean()))
        return factors
