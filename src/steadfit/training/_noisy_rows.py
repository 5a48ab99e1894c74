"""Rows whose labels may be wrong: their likely true classes, and counting predictions on them."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steadfit._errors import InputError, SteadfitWarning
from steadfit._sample import CheckedSample
from steadfit.noise import estimate_noise
from steadfit.noise.internal import (
    LEAST_SAMPLE,
    Labels,
    NoiseModel,
    Tally,
    cross_fit_relabeller,
    stated_transition,
)
from steadfit.objectives import confusion_matrix
from steadfit.objectives.internal import Goal, Verdict, rule_figures, soft_targets, verdicts
from steadfit.training._data import Rows, labels_of

_SET_ASIDE = 0.25  # Rows that steer a run would flatter it, so these only judge.
_FOLDS = 5  # For the relabeller, as in a standard blend.


@dataclass(frozen=True, eq=False)
class NoisyRows:
    """Rows, with what is known about the errors in their labels.

    Attributes:
        rows: The rows and their given labels.
        n_classes: The number of the model's outputs.
        transition: T[true, given], or None if the labels are taken to be right.
        checked: Each row's true class where someone has checked it, else -1.
        sample: What makes measurements of the checked rows, if they are enough.
        estimated: Whether T rests on the labels alone, so that it may steer but not judge.
    """

    rows: Rows
    n_classes: int
    transition: Tensor | None
    checked: Tensor
    sample: CheckedSample | None = None
    estimated: bool = False

    @classmethod
    def unchecked(cls, rows: Rows, n_classes: int, transition: Tensor | None) -> "NoisyRows":
        return cls(rows, n_classes, transition, torch.full((len(rows),), -1))

    @cached_property
    def weights(self) -> Tensor:
        given = self.rows.weights
        return torch.ones(len(self.rows), dtype=torch.float64) if given is None else given.double()

    @cached_property
    def targets(self) -> Tensor:
        """The checked label of each row, or else its given one, shape `(rows, classes)`."""
        given = soft_targets(self.rows.targets, self.n_classes)
        checked = soft_targets(self.checked.clamp_min(0), self.n_classes)
        return checked.where(self.checked[:, None] >= 0, given)

    @property
    def sizes(self) -> Tensor:
        """The total weight of each label."""
        return self.weights @ self.targets

    @cached_property
    def labels(self) -> Labels:
        return Labels.of(labels_of(self.rows.targets), self.n_classes, self.checked, self.weights)

    @property
    def as_judge(self) -> "NoisyRows":
        """The same rows, for figures that are claimed."""
        return replace(self, transition=None) if self.estimated else self

    def subset(self, rows: Tensor) -> "NoisyRows":
        sample = self.sample and self.sample.take(rows)
        return replace(self, rows=self.rows.subset(rows), checked=self.checked[rows], sample=sample)

    def headroom(self, goal: Goal) -> Tensor:
        """How far above its floor to aim each constraint, when these rows steer."""
        return goal.headroom(self.targets[self.rows.active].sum(0))

    def set_aside(self, seed: int) -> tuple["NoisyRows", "NoisyRows"]:
        """Give the rows to steer by, and a quarter of each class, rounded down, to judge on."""
        order, labels = self.rows.active, labels_of(self.targets)
        generator = torch.Generator().manual_seed(int(seed))
        order = order[torch.randperm(len(order), generator=generator)]
        by_class = [order[labels[order] == label] for label in range(self.n_classes)]
        cut = (rows.tensor_split([int(_SET_ASIDE * len(rows))]) for rows in by_class)
        drawn, rest = zip(*cut, strict=True)
        if not any(map(len, drawn)):
            raise InputError(
                f"The {len(order)} validation rows are too few to set some aside for judging the "
                "rules. Give more, or pass test=."
            )
        return self.subset(torch.cat(rest)), self.subset(torch.cat(drawn))

    def membership(self, logits: Callable[[], Tensor]) -> Tensor:
        """Each row's weight, spread over its likely true classes; shape `(rows, classes)`."""
        if self.transition is None:
            return self.targets * self.weights[:, None]
        given = labels_of(self.rows.targets)
        known = {"weights": self.weights, "checked": self.checked}
        posterior = estimate_noise(logits(), given, noise=self.transition, **known).posterior
        return posterior * self.weights[:, None]

    def confusion(self, predictions: Tensor) -> Tensor:
        """C[true, predicted]: by the checked sample, or else by the labels, corrected by T."""
        if self.sample is not None:
            return self.sample.measure(self.labels, predictions).confusion
        return self._tally(predictions).confusion

    def verdicts(self, goal: Goal, predictions: Tensor) -> tuple[Verdict, ...]:
        """Judge each rule, with its interval."""
        if self.sample is not None:
            return verdicts(goal, self.sample.measure(self.labels, predictions).rules(goal))
        tally = self._tally(predictions).effective(self.weights.square() @ self.targets)
        return verdicts(goal, rule_figures(goal, *tally))

    def _tally(self, predictions: Tensor) -> Tally:
        shares = confusion_matrix(self.targets, predictions, self.n_classes, weights=self.weights)
        return Tally.of(
            shares * self.weights.sum(), None if (self.checked >= 0).all() else self.transition
        )


def read_validation(rows: Rows, logits: Tensor, noise: Any, checked: Any) -> NoisyRows:
    """Attach the noise matrix to the validation rows: as given, or else measured on them."""
    n_classes, labels = logits.shape[1], labels_of(rows.targets)
    known = torch.full_like(labels, -1) if checked is None else _as_checked(checked, logits)
    if noise is None and checked is None:
        return NoisyRows(rows, n_classes, None, known)
    read = NoisyRows(rows, n_classes, None, known)
    if (transition := stated_transition("auto" if noise is None else noise, n_classes)) is None:
        estimate = estimate_noise(logits, labels, weights=rows.weights, checked=known)
        if math.isnan(estimate.rate):
            warnings.warn(
                "The validation rows do not tell wrong labels from hard rows, so unchecked labels "
                "are taken to be right. Check more rows, or pass a rate or a matrix as noise=.",
                SteadfitWarning,
                stacklevel=3,
            )
        read = replace(read, estimated=True)
        transition = None if math.isnan(estimate.rate) else estimate.transition
    return replace(read, transition=transition, sample=_random_sample(read.labels, logits))


def _random_sample(labels: Labels, logits: Tensor) -> CheckedSample | None:
    """If every row is checked, there is nothing to guess."""
    checked = labels.is_checked
    if checked.sum() < LEAST_SAMPLE or checked.all():
        return None
    evidence, folds = NoiseModel(logits[None], labels).evidence, torch.arange(len(labels)) % _FOLDS
    guesses = cross_fit_relabeller(evidence, labels, folds, None).posterior
    return CheckedSample(guesses, checked / checked.double().mean())


def _as_checked(checked: Any, logits: Tensor) -> Tensor:
    n_rows, n_classes = logits.shape
    values = np.asarray(checked.cpu() if isinstance(checked, Tensor) else checked)
    allowed = range(-1, n_classes)
    strays = [value for value in values.ravel().tolist() if value not in allowed]
    if strays or values.shape != (n_rows,):
        seen = f"the value {strays[0]!r}" if strays else f"shape {values.shape}"
        raise InputError(
            f"checked has {seen}. For each of the {n_rows} validation rows it must hold the true "
            f"class, from 0 to {n_classes - 1}, or -1 where nobody has checked it."
        )
    return torch.from_numpy(values.astype(np.int64))
