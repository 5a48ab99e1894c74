"""What learning leaves behind about single rows. It lets a new rule be fitted without training."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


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
        checked_weights: How many rows each checked row stands for, if they can stand for all.
        in_doubt: Whether some labels seem wrong, but how many cannot be told.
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
    checked_weights: Tensor | None = None
    in_doubt: Tensor = field(default_factory=lambda: torch.tensor(False))

    @property
    def fold_masks(self) -> Tensor:
        """One mask of rows for each fold."""
        return self.folds == torch.unique(self.folds)[:, None]

    def to_state(self) -> dict[str, Any]:
        """The tensors that `HeldOut(**state)` takes back."""
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}
