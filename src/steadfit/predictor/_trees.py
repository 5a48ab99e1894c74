"""Boosted trees, stored as LightGBM's text."""

import sys
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from steadfit._data.encoded import Encoded
from steadfit._errors import InputError
from steadfit.predictor._learner import Inputs

if TYPE_CHECKING:
    from lightgbm import Booster


def import_lightgbm() -> ModuleType:
    """Import LightGBM, explaining the system library that its wheels leave out."""
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM could not be loaded ({error}). It needs OpenMP: run `brew install libomp` "
            "on macOS, or `apt-get install libgomp1` on Debian or Ubuntu."
        ) from error
    return lightgbm


def tree_threads() -> int:
    """As many as torch uses, but one on macOS, where their two copies of OpenMP clash."""
    return 1 if sys.platform == "darwin" else torch.get_num_threads()


def tree_matrix(rows: Encoded) -> np.ndarray:
    """The numbers, then the category codes; LightGBM reads a negative code as missing."""
    return np.hstack([rows.numbers, rows.codes]) if rows.codes.size else rows.numbers


@dataclass(frozen=True, eq=False)
class Trees:
    """A booster with one raw score a class, to which `offset`, the log prior, is added."""

    booster: "Booster"
    offset: Tensor
    kind: ClassVar[str] = "trees"

    def logits(self, inputs: Inputs) -> Tensor:
        matrix = tree_matrix(inputs.encoded)
        scores = self.booster.predict(matrix, raw_score=True, num_threads=tree_threads())
        return torch.as_tensor(scores) + self.offset

    def to_state(self) -> dict[str, Any]:
        return {"booster": self.booster.model_to_string(), "offset": self.offset}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(import_lightgbm().Booster(model_str=state["booster"]), state["offset"])
