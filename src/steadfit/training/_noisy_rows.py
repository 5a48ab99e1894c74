"""Rows whose labels may be wrong: their likely true classes, and counting predictions on them."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steadfit._errors import InputError, SteadfitWarning
from steadfit.noise import corrected_confusion, estimate_noise
from steadfit.noise.internal import as_transition
from steadfit.objectives import confusion_matrix
from steadfit.objectives.internal import Goal, shares, soft_targets
from steadfit.training._data import Rows, labels_of

_SET_ASIDE = 0.25


@dataclass(frozen=True, eq=False)
class NoisyRows:
    """Rows, with what is known about the errors in their labels.

    Attributes:
        rows: The rows and their given labels.
        n_classes: The number of the model's outputs.
        transition: T[true, given], or None if the labels are taken to be right.
        checked: Each row's true class where someone has checked it, else -1.
    """

    rows: Rows
    n_classes: int
    transition: Tensor | None
    checked: Tensor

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

    def subset(self, rows: Tensor) -> "NoisyRows":
        return NoisyRows(
            self.rows.subset(rows), self.n_classes, self.transition, self.checked[rows]
        )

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

    def counts(self, predictions: Tensor) -> Tensor:
        """Count rows by [label, prediction]: first the unchecked rows, then the checked ones."""
        targets, is_checked = self.targets, self.checked >= 0
        weights = self.weights * len(self.rows.active) / self.weights.sum()
        return torch.stack(
            [
                part.sum() * confusion_matrix(targets, predictions, self.n_classes, weights=part)
                for part in (weights * ~is_checked, weights * is_checked)
            ]
        )

    def confusion(self, counts: Tensor) -> Tensor:
        """Turn `counts` into C[true, predicted]. The model has no say in the correction."""
        unchecked, checked = counts
        if self.transition is not None and unchecked.any():
            unchecked = unchecked.sum() * corrected_confusion(unchecked, self.transition)
        return shares(unchecked + checked)


def read_validation(rows: Rows, logits: Tensor, noise: Any, checked: Any) -> NoisyRows:
    """Attach the noise matrix to the validation rows: as given, or else measured on them."""
    n_classes, labels = logits.shape[1], labels_of(rows.targets)
    known = torch.full_like(labels, -1) if checked is None else _as_checked(checked, logits)
    if noise is None and checked is None:
        return NoisyRows(rows, n_classes, None, known)
    if noise is not None and not (isinstance(noise, str) and noise == "auto"):
        return NoisyRows(rows, n_classes, as_transition(noise, n_classes), known)
    estimate = estimate_noise(logits, labels, weights=rows.weights, checked=known)
    if math.isnan(estimate.rate):
        warnings.warn(
            "The validation rows do not tell wrong labels from hard rows, so unchecked labels are "
            "taken to be right. Check more rows, or pass a rate or a matrix as noise=.",
            SteadfitWarning,
            stacklevel=3,
        )
    return NoisyRows(
        rows, n_classes, None if math.isnan(estimate.rate) else estimate.transition, known
    )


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
