"""One form for the scores of a classifier, whether it has one logit or one per class."""

import torch
from torch import Tensor

from steadfit._errors import InputError

_CHUNK_CELLS = 2**22


def check_targets(targets: Tensor, n_rows: int, n_classes: int) -> None:
    """Raise unless `targets` holds a class index for each row."""
    if targets.shape != (n_rows,):
        raise InputError(
            f"targets must hold one class index per row, shape ({n_rows},); got shape "
            f"{tuple(targets.shape)}."
        )
    invalid = (targets < 0) | (targets >= n_classes) | (targets != targets.long())
    if invalid.any():
        raise InputError(
            f"targets must be class indices from 0 to {n_classes - 1}, got "
            f"{targets[invalid][0].item()}. With one logit the classes are 0 and 1."
        )


def per_class(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Write a linear model with a row per class; a single logit gets a zero row for class 0."""
    weight = torch.atleast_2d(weight)
    if weight.ndim != 2 or inputs.shape[1:] != weight.shape[1:]:
        raise InputError(
            "weight must have shape (classes, features) or (features,), and inputs (rows, "
            f"features); got {tuple(weight.shape)} and {tuple(inputs.shape)}."
        )
    bias = weight.new_zeros(len(weight)) if bias is None else bias.reshape(-1)
    if len(bias) != len(weight):
        raise InputError(f"bias must have {len(weight)} entries, one per logit; got {len(bias)}.")
    if len(weight) > 1:
        return weight, bias
    return torch.cat([torch.zeros_like(weight), weight]), torch.cat([torch.zeros_like(bias), bias])


def rival_scores(logits: Tensor, targets: Tensor) -> Tensor:
    """Give each other class's lead over the true one, and minus infinity for the true one."""
    leads = logits - logits.gather(1, targets[:, None])
    return leads.scatter(1, targets[:, None], -torch.inf)


def class_distances(weight: Tensor, targets: Tensor, norm: float) -> Tensor:
    """Give the norm of w_j - w_y for each row's class y and each class j, shape (rows, classes)."""
    present, position = targets.unique(return_inverse=True)
    # Not torch.cdist: where entries tie in the infinity norm, its gradient counts each in full.
    chunks = present.split(rows_per_chunk(weight))
    table = [torch.linalg.vector_norm(weight - weight[y, None], norm, -1) for y in chunks]
    return torch.cat(table)[position]


def rows_per_chunk(weight: Tensor) -> int:
    """Say how many copies of `weight` may be held at once."""
    return max(1, _CHUNK_CELLS // weight.numel())
