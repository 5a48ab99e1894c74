"""Everything that prediction needs: features, model and decision rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._crowded import row_blocks, zeros
from steadfit._data.encoded import Problems
from steadfit._data.features import Features
from steadfit._learners.fold import Inputs
from steadfit._learners.learner import FittedLearner
from steadfit._learners.scaling import Scaling
from steadfit._network.model import NetworkModel
from steadfit.noise.internal import Combiner, floored_log_probs
from steadfit.objectives import DecisionRule
from steadfit.objectives.internal import Goal

_CHUNK = 20_000
# What told the training columns apart: an array's order, a frame's 0, 1, ..., or other names.
Naming = Literal["position", "number", "name"]


@dataclass(frozen=True, eq=False)
class BlendModel:
    """The model of `blend` mode: it combines the learners of each fold, and averages the folds.

    Attributes:
        scaling: Makes the dense inputs.
        learners: By name, in the order of the combiner's weights, one for each fold.
        combiner: From one fold's logits to the probabilities of the true class.
    """

    scaling: Scaling
    learners: Mapping[str, Sequence[FittedLearner]]
    combiner: Combiner

    def predict(self, features: Features, frame: pd.DataFrame) -> tuple[Tensor, Problems]:
        """The float64 probabilities of the true class, and the cells that could not be used."""
        encoded = features.transform(frame)
        inputs = Inputs(frame, encoded, self.scaling.dense(encoded))
        folds = list(zip(*self.learners.values(), strict=True))
        n_learners, n_classes = len(self.learners), len(self.combiner.bias)
        total = zeros(len(inputs), n_classes)
        for rows in row_blocks(len(inputs), n_classes):
            block = inputs.take(rows)
            for learners in folds:
                logits = total.new_zeros(n_learners, len(block), n_classes)
                for place, learner in enumerate(learners):
                    if self.combiner.uses(place, n_learners):
                        logits[place] = learner.chunked_logits(block, n_classes)
                total[rows] += self.combiner.log_true(floored_log_probs(logits)).exp_()
        total[encoded.unreadable] = torch.nan
        return total.div_(len(folds)), encoded.problems


class Prediction(NamedTuple):
    """The answer for some rows: class indices by the rule, and the probabilities behind them.

    A row whose image cannot be read has no answer: its index is -1, and its probabilities NaN.
    """

    indices: Tensor
    probabilities: Tensor
    problems: Problems

    @property
    def answered(self) -> Tensor:
        """Marks the rows that have an answer."""
        return self.indices >= 0


def no_answer(n_rows: int) -> str:
    """Say that some rows have no answer."""
    return f"{n_rows:,} row(s) got no answer, because their image could not be read."


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted model, without anything about single training rows' labels."""

    classes: np.ndarray
    input_columns: list[str]  # Every column that was passed in, used or not.
    features: Features
    model: BlendModel | NetworkModel
    goal: Goal
    decision_rule: DecisionRule
    naming: Naming | None = None

    def predict(self, frame: pd.DataFrame) -> Prediction:
        """Predict a frame whose columns are matched by name."""
        parts, problems = [torch.zeros(0, len(self.classes), dtype=torch.float64)], Problems()
        for start in range(0, len(frame), _CHUNK):
            chunk, faults = self.model.predict(self.features, frame.iloc[start : start + _CHUNK])
            parts.append(chunk)
            problems.update(faults)
        probabilities = torch.cat(parts)
        indices = self.decision_rule.predict(probabilities.nan_to_num(1 / len(self.classes)))
        return Prediction(indices.where(~probabilities[:, 0].isnan(), -1), probabilities, problems)
