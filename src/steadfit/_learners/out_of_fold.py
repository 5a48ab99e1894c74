"""Predictions for rows that the learners did not see. Every later step works from these."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from steadfit._crowded import CROWDED, row_blocks
from steadfit._sample import CheckedSample, Measurement
from steadfit.noise.internal import (
    LEAST_SAMPLE,
    TINY_CLASS,
    Labels,
    NoiseFit,
    Tally,
    class_effects,
    design_effect,
    tally_checked,
    tally_given,
)
from steadfit.objectives import DecisionRule
from steadfit.objectives.internal import Goal, bayes_rule, needs_rows, tune_rule

_FAINT_SHARE = 0.1  # A class that is really there is found among so many rows, in trials on tables.

LabelKind = Literal["checked", "trusted", "given", "corrected"]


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
        groups: Numbers the sets of copies and the user's groups; None if each row stands alone.
        sample: What makes measurements of the checked rows, if they hold a random sample.
        stages: The predictions after each stage of learning. The first is a plain baseline.
        baseline: The plain baseline's probabilities of the given label.
        table: Under a threat, the network's inputs, to attack a new decision rule.
        periods: In order of time, each row's. `cross_fitted` is then by the earlier periods.
        design_effect: Format 1 stores this one figure in place of the `groups`.
    """

    labels: Labels
    folds: Tensor
    noise: NoiseFit
    probabilities: Tensor
    cross_fitted: Tensor
    posterior: Tensor
    groups: Tensor | None = None
    sample: CheckedSample | None = None
    stages: dict[str, Tensor] = field(default_factory=dict)
    baseline: Tensor | None = None
    table: Tensor | None = None
    periods: Tensor | None = None
    design_effect: float = 1.0

    @property
    def counted(self) -> Labels:
        """The labels that judge. The first period has no earlier one, and so no weight."""
        if self.periods is None:
            return self.labels
        return replace(self.labels, weights=self.labels.weights * (self.periods > 0))

    @property
    def fold_masks(self) -> Tensor:
        """One mask of rows for each fold."""
        return self.folds == torch.unique(self.folds)[:, None]

    def n_rows(self, kind: LabelKind) -> int:
        """How many rows judge by this kind of label."""
        return int(self._judging(kind).sum())

    @property
    def measured_by(self) -> LabelKind | None:
        """The checked sample or the trusted rows, whichever are more; None if both are too few."""
        kind: LabelKind = (
            "checked" if self.n_rows("checked") >= self.n_rows("trusted") else "trusted"
        )
        return kind if self.n_rows(kind) >= LEAST_SAMPLE else None

    @property
    def best_labels(self) -> LabelKind:
        """The labels that training goes by, which may rest on an estimate of T."""
        known = self.noise.matters and self.noise.rate is not None
        return self.measured_by or ("corrected" if known else "given")

    @property
    def headline_labels(self) -> LabelKind:
        """The labels that claims go by. They never rest on an estimate from the labels alone."""
        stated = self.noise.source == "stated"
        return self.measured_by or (self.best_labels if stated else "given")

    @property
    def rule_labels(self) -> LabelKind:
        """The labels that judge the rules."""
        return rule_labels(self.headline_labels, self.noise)

    @property
    def hard_labels(self) -> LabelKind:
        """The best labels that name a class for each row, as an attack needs."""
        return self.measured_by or "given"

    def weighted(self, factors: Tensor) -> Self:
        """The same rows, with their weights multiplied."""
        return replace(self, labels=replace(self.labels, weights=self.labels.weights * factors))

    def tune(self, goal: Goal, *, headroom: bool = True) -> DecisionRule:
        """Tune the decision rule on counts made with q, and never with the raw labels."""
        probabilities = self.probabilities if self.periods is None else self.cross_fitted
        return self._tune(goal, probabilities, slice(None), headroom)

    def predict(self, goal: Goal, *, headroom: bool = True) -> Tensor:
        """Predict each fold by a decision rule that was tuned on the others, or on earlier ones."""
        predictions, periods = torch.zeros_like(self.folds), self.periods
        parts = [(fold, ~fold) for fold in self.fold_masks]
        if periods is not None:
            parts = [(periods == at, periods < at) for at in periods.unique()[1:]]
        for fold, others in parts:
            decision_rule = self._tune(goal, self.cross_fitted, others, headroom)
            predictions[fold] = decision_rule.predict(self.cross_fitted[fold])
        return predictions

    def measure(self, predictions: Tensor) -> Measurement:
        """Count predictions against the true classes, by the checked sample."""
        assert self.sample is not None
        found = self.sample.measure(self.counted, predictions)
        effects = found.effects * self.effects(predictions, "checked")
        return found._replace(effects=effects, groups=self.groups)

    def confusion(self, predictions: Tensor, kind: LabelKind) -> Tensor:
        """C[true, predicted], going by one kind of label."""
        if kind == "checked" and self.sample is not None:
            return self.measure(predictions).confusion
        return self._count(predictions, kind).confusion

    def tally(self, predictions: Tensor, kind: LabelKind) -> Tally:
        """Count predictions against the rows that have this kind of label, with no guesses."""
        return self._count(predictions, kind).thinned(self.effects(predictions, kind))

    def effects(self, predictions: Tensor, kind: LabelKind) -> Tensor:
        """Each class's design effect among the rows that have this kind of label."""
        labels, as_given = self.labels, kind in ("given", "corrected")
        if self.groups is None:
            effect = self.design_effect if as_given else 1.0
            return torch.full([labels.n_classes], effect, dtype=torch.float64)
        rows, classes = self._judging(kind), labels.given if as_given else labels.best
        return class_effects(classes[rows], predictions[rows], self.groups[rows], labels.n_classes)

    def _judging(self, kind: LabelKind) -> Tensor:
        rows = self.labels.is_trusted == (kind == "trusted")
        if kind == "checked":
            rows &= self.sample is not None and self.sample.stands_for > 0
        return rows if self.periods is None else rows & (self.periods > 0)

    def _count(self, predictions: Tensor, kind: LabelKind) -> Tally:
        labels = self.counted
        if kind == "checked" and self.sample is not None:
            return tally_checked(labels, predictions, self.sample.stands_for)
        if kind == "trusted":
            return tally_checked(labels, predictions, labels.is_trusted.double())
        weights = labels.weights * ~labels.is_trusted
        transition = self.noise.transition if kind == "corrected" else None
        return tally_given(replace(labels, weights=weights), predictions, transition)

    def _tune(self, goal: Goal, p: Tensor, rows: Tensor | slice, headroom: bool) -> DecisionRule:
        tiny, weights = torch.tensor(goal.counts) < TINY_CLASS, self.labels.weights[rows]
        prior = self.noise.prior
        if self.noise.matters and len(prior) <= CROWDED:
            prior = restrained(prior, p[rows], ~tiny & (prior * sum(goal.counts) < TINY_CLASS))
        if not needs_rows(goal, prior, tiny):
            return bayes_rule(goal, prior)
        both = p[rows], self.posterior[rows]
        return tune_rule(goal, *both, weights=weights, prior=prior, fixed=tiny, headroom=headroom)


def restrained(prior: Tensor, probabilities: Tensor, faint: Tensor) -> Tensor:
    """Raise the prior of each faint class until a balanced rule names it on few enough rows.

    Nearly all labels of such a class were taken for flips, which leaves it a prior near 0. Divided
    by that, the mere noise in its probability can outbid the largest class on every row.
    """
    prior, most = prior.clone(), int(_FAINT_SHARE * len(probabilities))
    faint = faint & (prior > 0) & (prior < _FAINT_SHARE / 2)  # Among very few rows, none is faint.
    for _ in range(3 * bool(faint.any())):  # The rows that one gives up may go to another.
        ratios = probabilities / prior.clamp(min=1e-300)
        taken = ratios.argmax(1).bincount(minlength=len(prior))
        for label in (faint & (taken > most)).nonzero().flatten().tolist():
            rivals = ratios.index_fill(1, torch.tensor(label), 1e-300).amax(1)
            prior[label] *= (ratios[:, label] / rivals).topk(most + 1).values[-1] * (1 + 1e-9)
    return prior


def rule_labels(headline: LabelKind, noise: NoiseFit) -> LabelKind:
    """Where a sample finds the given labels all but right, they judge: they are far more."""
    return "given" if headline == "checked" and noise.looks_clean else headline


def shared_groups(groups: np.ndarray) -> Tensor | None:
    """The rows' groups, unless each row has one to itself."""
    return torch.tensor(groups) if np.bincount(groups).max() > 1 else None


def independent(logits: Tensor | list[Tensor], labels: Labels, groups: np.ndarray) -> Labels:
    """Divide the labels' weights by the design effect, so that a likelihood is not too sure."""
    blocks = row_blocks(len(labels), labels.n_classes)
    votes = (torch.stack([each[rows] for each in logits]).log_softmax(-1) for rows in blocks)
    right = torch.cat([each.sum(0).argmax(1) for each in votes]) == labels.given
    return replace(labels, weights=labels.weights / design_effect(right, torch.tensor(groups)))
