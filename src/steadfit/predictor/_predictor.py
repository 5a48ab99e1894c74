"""Everything that prediction needs: features, model and decision rule."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._data.encoded import Problems
from steadfit._data.features import Features
from steadfit.objectives import DecisionRule
from steadfit.objectives.internal import Goal
from steadfit.predictor._blend import Blend
from steadfit.predictor._classes import classes_from_state, classes_to_state
from steadfit.predictor._single import Single
from steadfit.predictor._state import nested, part

_CHUNK = 20_000


class Model(Protocol):
    """What a mode of `fit` learns. Its `kind` names it in the model folder."""

    kind: ClassVar[str]

    def predict(self, features: Features, frame: pd.DataFrame) -> tuple[Tensor, Problems]:
        """The float64 probabilities of the true class, and the cells that could not be used."""

    def to_state(self) -> dict[str, Any]:
        """Everything needed to predict, as tensors, text or JSON data."""

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the model."""


_KINDS: tuple[type[Model], ...] = (Blend, Single)


class Prediction(NamedTuple):
    """The answer for some rows: class indices by the rule, and the probabilities behind them."""

    indices: Tensor
    probabilities: Tensor
    problems: Problems


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted model, without anything about single training rows' labels."""

    classes: np.ndarray
    features: Features
    model: Model
    goal: Goal
    rule: DecisionRule

    def predict(self, frame: pd.DataFrame) -> Prediction:
        """Predict a frame whose columns are matched by name."""
        parts, problems = [torch.zeros(0, len(self.classes), dtype=torch.float64)], Problems()
        for start in range(0, len(frame), _CHUNK):
            chunk, faults = self.model.predict(self.features, frame.iloc[start : start + _CHUNK])
            parts.append(chunk)
            problems.update(faults)
        probabilities = torch.cat(parts)
        return Prediction(self.rule.predict(probabilities), probabilities, problems)

    def to_state(self) -> dict[str, Any]:
        """A flat dictionary of tensors, text and JSON data."""
        return {
            "classes": classes_to_state(self.classes),
            "columns": self.features.to_state(),
            "goal": self.goal.to_state(),
            "mode": self.model.kind,
            **nested("rule", self.rule.to_state()),
            **nested("model", self.model.to_state()),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the predictor."""
        kind = {kind.kind: kind for kind in _KINDS}[state["mode"]]
        predictor = cls(
            classes_from_state(state["classes"]),
            Features.from_state(state["columns"]),
            kind.from_state(part("model", state)),
            Goal.from_state(state["goal"]),
            DecisionRule(**part("rule", state)),
        )
        if not len(predictor.classes) == len(predictor.goal.classes) == len(predictor.rule.offsets):
            raise ValueError("the classes, the objective and the rule do not belong together")
        return predictor
