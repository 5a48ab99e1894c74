"""What a learner is, before and after it is fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from steadfit._crowded import by_blocks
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

    def chunked_logits(
        self, inputs: Inputs, n_classes: int, dtype: torch.dtype = torch.float64
    ) -> Tensor:
        """The same for any number of rows, in bounded working memory."""
        return by_blocks(
            lambda rows: self.logits(inputs.take(rows)),
            len(inputs),
            n_classes,
            dtype=dtype,
            most=_CHUNK,
        )

    def raw_columns(self) -> list[str]:
        """The columns that it reads as the user gave them."""
        return []

    def gains(self) -> np.ndarray | None:
        """How much each number and each category helped, if this learner can tell."""
        return None

    def state(self) -> dict[str, Any]:
        """Everything needed to predict, as tensors, text or JSON data."""
        return {name: each for name, each in vars(self).items() if not name.startswith("_")}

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
    """

    name: str
    fit: Callable[[Fold], FittedLearner]
    applies: Callable[[Fold], bool] = lambda _fold: True
    description: str = ""
    corrected: bool = False
    first: bool = False


@dataclass(frozen=True, eq=False)
class Constant(FittedLearner, kind="constant"):
    """Gives every row the log of the class shares, in a fold with nothing to learn from."""

    log_shares: Tensor

    @classmethod
    def of(cls, fold: Fold) -> Self:
        return cls(fold.label_shares.log())

    def logits(self, inputs: Inputs) -> Tensor:
        return self.log_shares.expand(len(inputs), -1)


def pack_sparse(matrix: sparse.csr_array) -> tuple[Tensor, Tensor]:
    """Give the filled cells, shape `(2, n)`, and their values, in a form that can be stored."""
    filled = matrix.tocoo()
    return torch.tensor(np.stack([filled.row, filled.col])).int(), torch.tensor(filled.data).float()


def unpack_sparse(cells: Tensor, values: Tensor, shape: tuple[int, int]) -> sparse.csr_array:
    """Undo `pack_sparse`, in float64."""
    return sparse.csr_array((values.double().numpy(), tuple(cells.numpy())), shape)


def smoothed_logits(shares: np.ndarray) -> Tensor:
    """Of other people's probabilities. A forest or a language model says 0 without being sure."""
    return torch.from_numpy(shares + _SMOOTHING / shares.shape[1]).log()
