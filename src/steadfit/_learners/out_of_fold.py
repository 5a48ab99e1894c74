"""Predictions for rows that the learners did not see. Every later step works from these."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from steadfit.noise.internal import TINY_CLASS, Labels, NoiseFit, Tally, tally_checked, tally_given
from steadfit.objectives import DecisionRule
from steadfit.objectives.internal import Goal, tune_rule

LabelKind = Literal["checked", "corrected", "given"]


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """One entry for each held-out row. It lets a new decision rule be fitted without training.

    Attributes:
        labels: The rows' labels.
        folds: Each fold is judged by a decision rule tuned on the others.
        noise: What is known of the wrong labels.
        probabilities: Of the true class, as the final model gives them.
        cross_fitted: The same from a combiner fitted without the row's fold; for judging.
        posterior: q, of the true class given the label too; for tuning and never for judging.
        design_effect: How many rows are worth one independent row, as copies and groups are alike.
        stands_for: How many rows each checked row stands for, if they can stand for all.
        stages: The predictions after each stage of learning. The first is a plain baseline.
        table: Under a threat, the network's inputs, to attack a new decision rule.
    """

    labels: Labels
    folds: Tensor
    noise: NoiseFit
    probabilities: Tensor
    cross_fitted: Tensor
    posterior: Tensor
    design_effect: float = 1.0
    stands_for: Tensor | None = None
    stages: dict[str, Tensor] = field(default_factory=dict)
    table: Tensor | None = None

    @property
    def fold_masks(self) -> Tensor:
        """One mask of rows for each fold."""
        return self.folds == torch.unique(self.folds)[:, None]

    @property
    def best_labels(self) -> LabelKind:
        """The labels to judge by."""
        if self.stands_for is not None:
            return "checked"
        return "corrected" if self.noise.matters and self.noise.rate is not None else "given"

    @property
    def hard_labels(self) -> LabelKind:
        """The best labels that name a class for each row, as an attack needs."""
        return "given" if self.stands_for is None else "checked"

    def weighted(self, factors: Tensor) -> Self:
        """The same rows, with their weights multiplied."""
        return replace(self, labels=replace(self.labels, weights=self.labels.weights * factors))

    def tune(self, goal: Goal) -> DecisionRule:
        """Tune the decision rule on counts made with q, and never with the raw labels."""
        return self._tune(goal, self.probabilities, slice(None))

    def predict(self, goal: Goal) -> Tensor:
        """Predict each fold by a decision rule that was tuned on the other folds."""
        predictions = torch.zeros_like(self.folds)
        for fold in self.fold_masks:
            decision_rule = self._tune(goal, self.cross_fitted, ~fold)
            predictions[fold] = decision_rule.predict(self.cross_fitted[fold])
        return predictions

    def tally(self, predictions: Tensor, kind: LabelKind) -> Tally:
        """Count predictions against one kind of label."""
        if kind == "checked" and self.stands_for is not None:
            return tally_checked(self.labels, predictions, self.stands_for)
        labels = replace(self.labels, weights=self.labels.weights / self.design_effect)
        transition = self.noise.transition if kind == "corrected" else None
        return tally_given(labels, predictions, transition)

    def _tune(self, goal: Goal, probabilities: Tensor, rows: Tensor | slice) -> DecisionRule:
        tiny, weights = torch.tensor(goal.counts) < TINY_CLASS, self.labels.weights[rows]
        both = probabilities[rows], self.posterior[rows].double()
        return tune_rule(goal, *both, weights=weights, prior=self.noise.prior, fixed=tiny)


def independent(logits: Tensor, labels: Labels, groups: np.ndarray) -> tuple[Labels, float]:
    """Give the labels with their weights divided by the design effect, and that effect.

    It is how much more an accuracy varies than it would if the rows were independent.

    Examples:
        >>> labels = Labels.of(torch.tensor([0, 0, 1, 1]), 2)
        >>> independent(torch.tensor([[[1.0, 0]] * 4]), labels, np.array([0, 0, 1, 1]))[1]
        2.0
    """
    right = (logits.log_softmax(-1).sum(0).argmax(1) == labels.given).double()
    residuals = right - right.mean()
    ratio = torch.tensor(groups).bincount(residuals).square().sum() / residuals.square().sum()
    effect = float(ratio.nan_to_num(1.0).clamp(min=1))
    return replace(labels, weights=labels.weights / effect), effect
