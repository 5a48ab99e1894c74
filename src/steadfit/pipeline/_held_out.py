"""What learning leaves behind about single rows. It lets a new rule be fitted without training."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from steadfit.noise._checked import checked_weights


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions for labelled rows that the learners did not see, one entry a row.

    Attributes:
        probabilities: Of the true class, as the final model gives them.
        unseen: The same from a blend or calibration fitted without the row's fold; for judging.
        posterior: q, of the true class given the label too; for tuning and never for judging.
        given: The given labels.
        checked: The trusted labels, or -1.
        weights: Row weights.
        folds: Each fold is judged by a rule tuned on the others.
        transition: T[true, given].
        prior: The true class shares.
        tiny: Marks the classes that are too small to tune on or judge.
        design_effect: How many rows are worth one independent row, as copies and groups are alike.
    """

    probabilities: Tensor
    unseen: Tensor
    posterior: Tensor
    given: Tensor
    checked: Tensor
    weights: Tensor
    folds: Tensor
    transition: Tensor
    prior: Tensor
    tiny: Tensor
    design_effect: Tensor = field(default_factory=lambda: torch.ones((), dtype=torch.float64))

    @cached_property
    def checked_weights(self) -> Tensor | None:
        """How many rows each checked row stands for; None if they cannot stand for all."""
        suspicion = -self.unseen.gather(1, self.given[:, None])[:, 0]
        return checked_weights(self.checked, self.given, suspicion)

    @property
    def fold_masks(self) -> Tensor:
        """One mask of rows for each fold."""
        return self.folds == torch.unique(self.folds)[:, None]

    def to_state(self) -> dict[str, Any]:
        """The tensors that `HeldOut(**state)` takes back."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}
