"""What an attack climbs: one value per row, higher where the model does worse."""

from collections.abc import Callable

import torch
from torch import Tensor

from steadfit._errors import InputError, suggest
from steadfit.geometry.internal import rival_scores

Loss = Callable[[Tensor, Tensor], Tensor]


def log_odds(logits: Tensor, targets: Tensor) -> Tensor:
    """Give the log-odds against the true class.

    Cross-entropy is the softplus of this, so both rank points alike and have the same steepest
    direction; but the gradient of this one does not round to zero on a confident model.
    """
    return rival_scores(logits, targets).logsumexp(1)


def lead(logits: Tensor, targets: Tensor, *, toward: Tensor | None = None) -> Tensor:
    """Give the lead over the true class of the class `toward`, or else of the best other one."""
    leads = rival_scores(logits, targets)
    return leads.max(1).values if toward is None else leads.gather(1, toward[:, None])[:, 0]


def logit_ratio(logits: Tensor, targets: Tensor, *, toward: Tensor | None = None) -> Tensor:
    """Give the DLR loss: the lead over the spread of the top logits, if there are enough."""
    needed = 3 if toward is None else 4
    leads = lead(logits, targets, toward=toward)
    if logits.shape[1] < needed:
        return leads
    top = logits.topk(needed).values
    spread = top[:, 0] - top[:, 2:].mean(1)
    return leads / torch.where(spread > 0, spread, 1)


_LOSSES: dict[str, Loss] = {"cross_entropy": log_odds, "margin": lead, "dlr": logit_ratio}


def loss_named(loss: str | Loss) -> Loss:
    """Look a loss up by name; a function stands for itself."""
    if callable(loss):
        return loss
    if loss not in _LOSSES:
        raise InputError(f"{loss!r} is not an attack loss. {suggest(loss, _LOSSES)}")
    return _LOSSES[loss]
