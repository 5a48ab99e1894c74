"""Learning from unlabelled rows: guess their labels, and add them to the step's rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from steadfit._errors import InputError
from steadfit.training._criterion import Criterion
from steadfit.training._data import Inputs, Minibatch, Rows, take
from steadfit.training._part import Part, spans
from steadfit.training._peers import Peers
from steadfit.training._world import World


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


@dataclass
class PseudoLabeller:
    """Draws the unlabelled rows of each step, and has each peer label them for itself."""

    rows: Rows
    fixmatch: FixMatch
    weak: Callable[[Inputs], Inputs]
    strong: Callable[[Inputs], Inputs]
    peers: Peers
    criterion: Criterion
    world: World

    def batches(
        self, labelled: Sequence[Tensor], generator: torch.Generator
    ) -> Iterator[Minibatch]:
        """Yield a batch for each set of labelled rows, using every row before any comes again."""
        sizes, n_rows = [self.fixmatch.ratio * len(rows) for rows in labelled], len(self.rows)
        n_rounds = math.ceil(sum(sizes) / n_rows)
        drawn = torch.cat([torch.randperm(n_rows, generator=generator) for _ in range(n_rounds)])
        return self.rows.batches([self.world.share(r) for r in drawn[: sum(sizes)].split(sizes)])

    def add(
        self, parts: Sequence[Part], inputs: Inputs, n_labelled: int
    ) -> tuple[list[Part], Tensor]:
        """Add the rows' strong views, with labels guessed from their weak views, to the parts.

        Also return the weight that each peer gains over all processes, shape `(peers, 1)`.
        """
        fixmatch, world = self.fixmatch, self.world
        weak, strong, n_rows = self.weak(inputs), self.strong(inputs), fixmatch.ratio * n_labelled
        n_own = len(range(world.rank, n_rows, world.size))
        with torch.no_grad(), world.autocast():
            logits = torch.cat([self.peers(take(weak, s)) for s in spans(n_own, len(parts))], 1)
        sure, guesses = self.criterion.confident(logits, fixmatch.threshold), logits.argmax(-1)
        if parts[0].targets.is_floating_point():
            guesses = torch.zeros_like(logits).scatter_(-1, guesses[..., None], 1)
        weights = sure * (fixmatch.weight / n_rows)

        guessed = Part(strong, guesses, weights, logits, torch.ones_like(sure)).split(len(parts))
        mixed = []
        for part, extra in zip(parts, guessed, strict=True):
            given = part._replace(guessed=torch.zeros_like(part.weights, dtype=torch.bool))
            mixed += given.join(extra)
        return mixed, world.gather(weights, n_rows).sum(-1, keepdim=True)
