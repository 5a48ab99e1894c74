"""What a fitted learner is, and what it is shown."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from steadfit._data.encoded import Encoded


@dataclass(frozen=True, eq=False)
class Inputs:
    """The same rows in both forms: as encoded, and as `Scaling.dense` gives them."""

    encoded: Encoded
    dense: Tensor

    def __len__(self) -> int:
        return len(self.encoded)

    def take(self, rows: np.ndarray | slice) -> "Inputs":
        """Pick rows by position, mask or slice."""
        return Inputs(self.encoded.take(rows), self.dense[rows])


class Learner(Protocol):
    """A fitted model of one fold. Its `kind` names it in the model folder."""

    kind: ClassVar[str]

    def logits(self, inputs: Inputs) -> Tensor:
        """Float64 scores for every class of the problem, shape `(rows, classes)`."""

    def to_state(self) -> dict[str, Any]:
        """Everything needed to predict, as tensors or text."""

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the learner."""


class TensorFields:
    """The state of a dataclass whose fields are all tensors."""

    def to_state(self) -> dict[str, Any]:
        """The fields by name."""
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the object."""
        return cls(**{name: torch.as_tensor(tensor) for name, tensor in state.items()})
