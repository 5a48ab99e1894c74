"""What a learner is given to learn from: one fold's training rows, and nothing of the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from steadfit.pipeline._effort import Effort
from steadfit.predictor._learner import Inputs, Learner
from steadfit.predictor._scaling import Scaling
from steadfit.predictor._trees import Trees


@dataclass(frozen=True, eq=False)
class Labelled:
    """Rows with a class index and a weight each. The weights average about 1."""

    inputs: Inputs
    labels: Tensor
    weights: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Labelled":
        """Pick rows by position or mask."""
        return Labelled(self.inputs.take(rows), self.labels[rows], self.weights[rows])


@dataclass(frozen=True, eq=False)
class Lesson:
    """One fold's task. Of the held-out rows, only `transition` and `prior` carry any trace.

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
        transition: T[true, given], in the second round.
        prior: The true class shares, in the second round.
    """

    train: Labelled
    validation: Labelled
    n_classes: int
    scaling: Scaling
    effort: Effort
    seed: int
    device: str = "auto"
    earlier: Mapping[str, Learner] = field(default_factory=dict)
    transition: Tensor | None = None
    prior: Tensor | None = None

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
        factors = torch.ones(self.train.inputs.dense.shape[1])
        trees = self.earlier.get("trees")
        if isinstance(trees, Trees) and (gains := trees.booster.feature_importance("gain")).any():
            squares = ((gains / gains.mean() + 0.01) ** 0.75)[self.scaling.sources]
            factors[: len(squares)] = torch.tensor(np.sqrt(squares / squares.mean()))
        return factors
