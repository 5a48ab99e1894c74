"""The loss of each row: cross-entropy, the user's own, or one that leans towards the objective."""

from collections.abc import Callable
from typing import Literal

from torch import Tensor, nn

from steadfit._errors import InputError
from steadfit.objectives.internal import (
    Goal,
    Multipliers,
    csst_loss,
    csst_mask,
    logit_adjusted_loss,
)

Loss = Callable[[Tensor, Tensor], Tensor]
Balance = Literal["logit_adjustment", "csst"]


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Give each row's cross-entropy."""
    return nn.functional.cross_entropy(logits, targets, reduction="none")


def for_each_peer(loss: Loss, logits: Tensor, targets: Tensor) -> Tensor:
    """Apply a loss to logits of shape `(peers, batch, classes)`; peers may share targets."""
    n_peers, n_rows, _ = logits.shape
    shape = logits.shape if targets.is_floating_point() else (n_peers, n_rows)
    losses = loss(logits.flatten(0, 1), targets.expand(shape).flatten(0, 1))
    if losses.shape != (n_peers * n_rows,):
        raise InputError(
            f"loss must give one value a row, shape ({n_peers * n_rows},), got "
            f"{tuple(losses.shape)}. Use reduction='none'."
        )
    return losses.view(n_peers, n_rows)


class Criterion(nn.Module):
    """Per-row losses of shape `(peers, batch)`, with the state that CSST keeps between epochs."""

    counts: Tensor

    def __init__(
        self, loss: Loss | None, balance: Balance | None, goal: Goal, counts: Tensor
    ) -> None:
        super().__init__()
        self.loss, self.balance = loss or cross_entropy, balance
        self.register_buffer("counts", counts.float(), persistent=False)
        self.multipliers = Multipliers(goal, counts) if balance == "csst" else None

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        return for_each_peer(self._balanced if self.balance else self.loss, logits, targets)

    def unlabelled(self, logits: Tensor, guesses: Tensor) -> Tensor:
        """Give the losses against guessed labels, to which logit adjustment does not apply."""
        return for_each_peer(self._balanced if self.multipliers else cross_entropy, logits, guesses)

    def confident(self, logits: Tensor, threshold: float) -> Tensor:
        """Mark the predictions that are sure enough to serve as labels."""
        if self.multipliers is None:
            return logits.softmax(-1).amax(-1) >= threshold
        return csst_mask(logits, self.multipliers.gain)

    def _balanced(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.multipliers is None:
            return logit_adjusted_loss(logits, targets, self.counts)
        return csst_loss(logits, targets, self.multipliers.gain)
