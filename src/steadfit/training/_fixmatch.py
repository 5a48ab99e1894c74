"""Learning from unlabelled rows: guess their labels, and add them to the step's rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from steadfit._errors import InputError
from steadfit.training._data import Part


@dataclass(frozen=True, kw_only=True)
class FixMatch:
    """How `train` learns from unlabelled rows (Sohn et al., 2020).

    Where a network is confident about a weakly augmented row, it is trained to say the same about
    a strongly augmented copy.

    Attributes:
        threshold: The probability from which a prediction counts as a label (tau). CSST uses its
            own test instead.
        weight: The weight of the unlabelled loss (lambda_u).
        ratio: Unlabelled rows a step for each labelled one (mu).
    """

    threshold: float = 0.95
    weight: float = 1.0
    ratio: int = 2

    def __post_init__(self) -> None:
        if not (0 <= self.threshold <= 1 and self.weight >= 0):
            raise InputError(f"threshold must be in [0, 1] and weight 0 or more, got {self}.")
        if not isinstance(self.ratio, int) or self.ratio < 1:
            raise InputError(f"ratio must be a whole number, 1 or more, got {self.ratio!r}.")


def draw_rows(n_rows: int, sizes: Sequence[int], generator: torch.Generator) -> Sequence[Tensor]:
    """Draw sets of rows of the given sizes, using every row once before any comes again."""
    rounds = [torch.randperm(n_rows, generator=generator) for _ in range(-(-sum(sizes) // n_rows))]
    return torch.cat(rounds)[: sum(sizes)].split(list(sizes))


def joined(labelled: Part, guessed: Part) -> Iterator[Part]:
    """Make one micro-batch of both, so that batch norm sees them together; else leave them two."""
    ours, theirs = labelled.inputs, guessed.inputs
    rows_dim = int(labelled.each)
    if not isinstance(ours, Tensor) or ours.shape[rows_dim + 1 :] != theirs.shape[1:]:
        yield from (labelled, guessed)
        return

    def join(name: str) -> Tensor:
        return torch.cat([getattr(labelled, name), getattr(guessed, name)], 1)

    theirs = theirs.expand(len(ours), *theirs.shape) if labelled.each else theirs
    inputs = torch.cat([ours, theirs], rows_dim)
    yield Part(inputs, *map(join, ("targets", "weights", "logits", "guessed")), labelled.each)
