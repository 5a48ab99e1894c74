"""What a learner is, before and after it is fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from steadfit._learners.fold import Fold, Inputs

_CHUNK = 4096
_SMOOTHING = 0.02  # Stored models rely on it.
KINDS: dict[str, type["FittedLearner"]] = {}


class FittedLearner(ABC):
    """A model of one fold. A subclass gives the `kind` that names it in the model folder."""

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind, KINDS[kind] = kind, cls

    @abstractmethod
    def logits(self, inputs: Inputs) -> Tensor:
        """Float64 scores for every class of the problem, shape `(rows, classes)`."""

    def chunked_logits(self, inputs: Inputs) -> Tensor:
        """The same for any number of rows, in bounded working memory."""
        starts = range(0, len(inputs), _CHUNK)
        return torch.cat([self.logits(inputs.take(slice(at, at + _CHUNK))) for at in starts])

    def gains(self) -> np.ndarray | None:
        """How much each number and each category helped, if this learner can tell."""
        return None

    def state(self) -> dict[str, Any]:
        """Everything needed to predict, as tensors, text or JSON data."""
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the learner."""
        return cls(**state)


@dataclass(frozen=True)
class Learner:
    """How one learner is trained.

    Attributes:
        name: What the report calls it.
        fit: Trains it on one fold.
        applies: Tells whether it has anything to add on such data.
        description: One line for the report.
        corrected: Whether it trains through the transition matrix, in the second round.
        first: Whether it goes before the others, which weigh the columns by its `gains`.
        serial: Whether its folds take turns, as `train` borrows the global random generator.
    """

    name: str
    fit: Callable[[Fold], FittedLearner]
    applies: Callable[[Fold], bool] = lambda _fold: True
    description: str = ""
    corrected: bool = False
    first: bool = False
    serial: bool = False


@dataclass(frozen=True, eq=False)
class Constant(FittedLearner, kind="constant"):
    """Gives every row the log of the class shares, in a fold with nothing to learn from."""

    log_shares: Tensor

    @classmethod
    def of(cls, fold: Fold) -> Self:
        return cls(fold.label_shares.log())

    def logits(self, inputs: Inputs) -> Tensor:
        return self.log_shares.expand(len(inputs), -1)


def smoothed_logits(shares: np.ndarray) -> Tensor:
    """Of other people's probabilities. A forest or a language model says 0 without being sure."""
    return torch.from_numpy(shares + _SMOOTHING / shares.shape[1]).log()
