"""Micro-batches, as they pass from selection through attack to the update."""

from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from steadfit.training._data import Inputs, take


def spans(n_rows: int, n_parts: int) -> list[slice]:
    """Cut rows into runs of nearly equal length."""
    edges = (n_rows * part // n_parts for part in range(n_parts + 1))
    return [slice(start, stop) for start, stop in pairwise(edges)]


class Part(NamedTuple):
    """Rows that are ready to be learnt from. But for the inputs, tensors start `(peers, rows)`.

    Attributes:
        inputs: For all peers, or with `each` stacked along a first dimension, one for each.
        targets: Given or guessed.
        weights: Each row's part in each peer's loss for the step.
        logits: What the peers made of the rows before the step, if they were asked.
        guessed: EpochScores the unlabelled rows, if the run has any.
    """

    inputs: Inputs
    targets: Tensor
    weights: Tensor
    logits: Tensor | None = None
    guessed: Tensor | None = None
    each: bool = False

    def split(self, n_parts: int) -> list["Part"]:
        """Divide rows that all peers share into micro-batches."""
        if n_parts == 1:
            return [self]
        return [
            self._replace(
                inputs=take(self.inputs, span),
                **{name: tensor[:, span] for name, tensor in self._per_row().items()},
            )
            for span in spans(self.weights.shape[1], n_parts)
        ]

    def join(self, other: "Part") -> list["Part"]:
        """Append shared rows, so that batch norm sees all together, if the inputs' shapes allow."""
        ours, theirs, rows_dim = self.inputs, other.inputs, int(self.each)
        if not isinstance(ours, Tensor) or ours.shape[rows_dim + 1 :] != theirs.shape[1:]:
            return [self, other]
        theirs = theirs.expand(len(ours), *theirs.shape) if self.each else theirs
        added = other._per_row()
        joined: dict[str, Any] = {
            name: torch.cat([own, added[name]], 1) for name, own in self._per_row().items()
        }
        return [self._replace(inputs=torch.cat([ours, theirs], rows_dim), **joined)]

    def _per_row(self) -> dict[str, Any]:
        names = ("targets", "weights", "logits", "guessed")
        return {name: tensor for name in names if (tensor := getattr(self, name)) is not None}
