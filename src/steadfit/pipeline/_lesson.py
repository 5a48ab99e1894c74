"""What a learner is given to learn from: one fold's training rows, and nothing of the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from steadfit._data.encoded import Encoded
from steadfit.pipeline._correction import Correction
from steadfit.pipeline._effort import Effort
from steadfit.predictor._learner import Inputs, Learner
from steadfit.predictor._scaling import Scaling
from steadfit.predictor._trees import Trees

_LEAST_ROWS_A_COLUMN = 10
_MOST_COLUMNS = 300


@dataclass(frozen=True, eq=False)
class Labelled:
    """Rows with a class index and a weight each. The weights average about 1.

    All folds share one `source`, and pick their `rows` of it only while they are in use.
    """

    source: Inputs
    labels: Tensor
    weights: Tensor
    rows: np.ndarray | slice = field(default_factory=lambda: slice(None))

    def __len__(self) -> int:
        return len(self.labels)

    def inputs(self) -> Inputs:
        """Copy out the rows in both forms."""
        return self.source.take(self.rows)

    def encoded(self) -> Encoded:
        """Copy out the rows as encoded."""
        return self.source.encoded.take(self.rows)

    def dense(self) -> Tensor:
        """Copy out the rows as `Scaling.dense` gives them."""
        return self.source.dense[self.rows]

    def take(self, rows: np.ndarray) -> "Labelled":
        """Pick rows by position or mask."""
        picked = np.arange(len(self.source))[self.rows][rows]
        return Labelled(self.source, self.labels[rows], self.weights[rows], picked)


@dataclass(frozen=True, eq=False)
class Lesson:
    """One fold's task. Of the held-out rows, only `correction` carries any trace.

    Attributes:
        train: The rows to fit.
        validation: Further rows of the fold, for early stopping and the like. Where the data are
            too few to spare any, these are the training rows again.
        n_classes: The classes of the whole problem; some may be absent here.
        scaling: How the dense inputs were made.
        effort: How much work to do.
        seed: For every random choice.
        device: Where to train networks.
        earlier: The learners already fitted to this fold, by name.
        correction: What is known of the wrong labels, in the second round.
    """

    train: Labelled
    validation: Labelled
    n_classes: int
    scaling: Scaling
    effort: Effort
    seed: int
    device: str = "auto"
    earlier: Mapping[str, Learner] = field(default_factory=dict)
    correction: Correction | None = None

    @property
    def n_columns(self) -> int:
        """The width of the dense inputs."""
        return self.train.source.dense.shape[1]

    @property
    def wide(self) -> bool:
        """Tell whether the dense columns are too many to learn how each one matters."""
        return self.n_columns > min(len(self.train) / _LEAST_ROWS_A_COLUMN, _MOST_COLUMNS)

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
    def relevance(self) -> Tensor:
        """A factor for each dense column, from how much this fold's trees gained by it.

        Distances and random first layers treat all columns alike, and so drown a few that matter
        in many that do not. The factors have a mean square of 1.
        """
        factors = torch.ones(self.n_columns)
        trees = self.earlier.get("trees")
        if isinstance(trees, Trees) and (gains := trees.booster.feature_importance("gain")).any():
            squares = ((gains / gains.mean() + 0.01) ** 0.75)[self.scaling.sources]
            factors[: len(squares)] = torch.tensor(np.sqrt(squares / squares.mean()))
        return factors
