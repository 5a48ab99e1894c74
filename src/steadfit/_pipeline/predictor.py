"""Everything that prediction needs: features, model and decision rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._crowded import row_blocks, zeros
from steadfit._data.drift import Histograms
from steadfit._data.encoded import Encoded, Problems
from steadfit._data.features import Features
from steadfit._learners.fold import Inputs
from steadfit._learners.learner import FittedLearner
from steadfit._learners.scaling import Scaling
from steadfit._network.model import NetworkModel
from steadfit._threads import on_a_cluster, run_tasks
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

    @property
    def n_folds(self) -> int:
        return len(next(iter(self.learners.values())))

    @cached_property
    def raw_columns(self) -> list[str]:
        """The columns that some learner reads as the user gave them."""
        fitted = (each for folds in self.learners.values() for each in folds)
        return list(dict.fromkeys(name for each in fitted for name in each.raw_columns()))

    def encode(self, features: Features, frame: pd.DataFrame) -> Encoded:
        """Give the second argument of `probabilities`."""
        return features.transform(frame)

    def probabilities(
        self, frame: pd.DataFrame, encoded: Encoded, fold: int | None = None
    ) -> Tensor:
        """Of the true class, in float64: the mean of all folds, or by one."""
        inputs = Inputs(frame, encoded, self.scaling.dense(encoded))
        folds = list(zip(*self.learners.values(), strict=True))
        folds = folds if fold is None else [folds[fold]]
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
        return total.div_(len(folds))


class Prediction(NamedTuple):
    """The answer for some rows: class indices by the rule, and the probabilities behind them.

    A row whose image cannot be read has no answer: its index is -1, and its probabilities NaN.
    """

    indices: Tensor
    probabilities: Tensor
    problems: Problems
    histograms: np.ndarray | int = 0  # For `Predictor.drift`.

    @property
    def answered(self) -> Tensor:
        """Marks the rows that have an answer."""
        return self.indices >= 0


def no_answer(n_rows: int) -> str:
    """Say that some rows have no answer."""
    return f"{n_rows:,} row(s) got no answer, because their image could not be read."


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted model, without anything about single training rows' labels.

    Attributes:
        classes: The user's labels.
        input_columns: Every column that was passed in, used or not.
        features: How they are encoded.
        model: Gives the probabilities.
        goal: The objective and its rules.
        decision_rule: Gives the predictions.
        naming: How the training data named their columns.
        histograms: Of the training rows, to notice new ones that are unlike them.
        importances: Of each of the `columns`. They sum to 1, or are all NaN.
        typical: A row for each of some classes, which explanations start from.
        regret_quantiles: Of the held-out rows, to choose those to defer.
    """

    classes: np.ndarray
    input_columns: list[str]
    features: Features
    model: BlendModel | NetworkModel
    goal: Goal
    decision_rule: DecisionRule
    naming: Naming | None = None
    histograms: Histograms | None = None
    importances: Tensor | None = None
    typical: pd.DataFrame | None = None
    regret_quantiles: Tensor | None = None

    @cached_property
    def columns(self) -> list[str]:
        """The columns that the model reads."""
        read = dict.fromkeys([*self.features.columns, *self.model.raw_columns])
        places = {name: place for place, name in enumerate(self.input_columns)}
        return (
            sorted(read, key=lambda name: places.get(name, 0))
            if self.model.raw_columns
            else [*read]
        )

    def leading_columns(self, most: int) -> np.ndarray:
        """The places of the most important of those."""
        assert self.importances is not None
        return self.importances.nan_to_num(0).argsort(descending=True, stable=True)[:most].numpy()

    def watching(self, training: Encoded) -> Self:
        """Add the histograms."""
        return replace(self, histograms=Histograms.fit(self.features, training))

    def drift(self, histograms: np.ndarray | int) -> list[str]:
        """Warn of columns in which predicted rows lie far from the training rows."""
        if self.histograms is None or isinstance(histograms, int):
            return []
        return self.histograms.warnings(self.features, histograms)

    def predict(self, frame: pd.DataFrame) -> Prediction:
        """Predict a frame whose columns are matched by name."""
        if len(frame) <= _CHUNK:
            return self._predict(frame)
        starts = range(0, len(frame), _CHUNK)
        tasks = [partial(self._predict, frame.iloc[start : start + _CHUNK]) for start in starts]
        parts = run_tasks(tasks) if on_a_cluster() else [task() for task in tasks]
        indices, probabilities, problems, histograms = zip(*parts, strict=True)
        totals = sum(problems, Problems()), sum(histograms)
        return Prediction(torch.cat(indices), torch.cat(probabilities), *totals)

    def _predict(self, frame: pd.DataFrame) -> Prediction:
        encoded = self.model.encode(self.features, frame)
        probabilities = self.model.probabilities(frame, encoded)
        indices = self.decision_rule.predict(probabilities.nan_to_num(1 / len(self.classes)))
        probabilities.numpy()[encoded.unreadable] = np.nan  # NumPy is quicker on few rows.
        indices.numpy()[np.isnan(probabilities.numpy()[:, 0])] = -1
        counts = self.histograms.count(self.features, encoded) if self.histograms else 0
        return Prediction(indices, probabilities, encoded.problems, counts)


def sorting(classes: np.ndarray) -> np.ndarray:
    """From the model's order of the classes, where "10" follows "9", to scikit-learn's."""
    try:
        return np.argsort(classes)
    except TypeError:  # Mixed types have no such order.
        return np.arange(len(classes))
