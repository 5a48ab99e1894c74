"""What the same learners would give if their decision rule were tuned for another objective."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._crowded import compact
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._pipeline.result import FitResult
from steadfit.objectives.internal import Goal

_CLOSED_FORM = ("balanced_accuracy", "accuracy")
_SEARCHED = ("min_recall", "macro_f1")
# A search costs folds x rows x classes, and more with many classes. These bound it.
_MOST_CLASSES_SEARCHED = 120
_MOST_CELLS_IN_ALL_FOLDS = 50_000  # These bound the time of tuning for every other objective.
_MOST_CELLS, _MOST_ROWS, _LEAST_OF_A_CLASS = 800_000, 30_000, 10


class Comparison(NamedTuple):
    """Several decision rules, each scored by several measures.

    Attributes:
        measures: What the scores are of.
        own: The scores of the model as it is.
        others: The scores with each other objective and no rules.
        shortened: Whether fewer rows or folds were used than `retune` would use.
    """

    measures: list[Goal]
    own: list[float]
    others: dict[str, list[float]]
    shortened: bool


def compare_objectives(result: FitResult) -> Comparison:
    """Cross-fit a rule for each common objective, and judge it by the model's best labels."""
    goal, best = result.predictor.goal, result.performance.assessments[0]
    held = result.require_rows().held
    common = {
        name: replace(goal, objective=name, require=()) for name in (*_CLOSED_FORM, *_SEARCHED)
    }
    measures = list(common.values())
    if goal.scorable and goal.kind not in common:
        measures.insert(0, goal)

    def scores(confusion: Tensor) -> list[float]:
        confusion = compact(confusion)
        return [float(measure.score(confusion)) for measure in measures]

    stands_for = _sample_weights(held)
    sample, others = _shortened(held, stands_for), {}
    for name in common if len(goal.classes) <= _MOST_CLASSES_SEARCHED else _CLOSED_FORM:
        if name != goal.kind or goal.require:
            predictions = torch.zeros_like(held.labels.given)
            predictions[stands_for > 0] = sample.predict(common[name])
            others[name] = scores(held.weighted(stands_for).confusion(predictions, best.labels))
    own = scores(torch.from_numpy(np.array(best.confusion)))
    return Comparison(measures, own, others, shortened=sample is not held)


def _sample_weights(held: OutOfFold) -> Tensor:
    """How many rows each row stands for, or 0. Rare labels and checked rows are kept longest."""
    n_rows, n_classes = held.cross_fitted.shape
    budget = min(_MOST_ROWS, _MOST_CELLS // n_classes)
    if n_rows <= budget or n_classes > _MOST_CLASSES_SEARCHED:
        return torch.ones(n_rows, dtype=torch.float64)
    strata = (2 * held.labels.given + held.labels.is_checked).numpy()
    sizes, quota = np.bincount(strata), max(budget // n_classes, _LEAST_OF_A_CLASS)
    shuffled = pd.Series(strata).sample(frac=1, random_state=0)
    drawn = shuffled.groupby(shuffled).head(quota).index
    stands_for = np.zeros(n_rows)
    stands_for[drawn] = (sizes[strata[drawn]] / quota).clip(min=1)
    return torch.from_numpy(stands_for)


def _shortened(held: OutOfFold, stands_for: Tensor) -> OutOfFold:
    """The sampled rows in two folds, or `held` itself if it is small or nothing is searched."""
    n_rows, n_classes = held.cross_fitted.shape
    if n_rows * n_classes <= _MOST_CELLS_IN_ALL_FOLDS or n_classes > _MOST_CLASSES_SEARCHED:
        return held
    rows, halved = stands_for > 0, replace(held.weighted(stands_for), folds=held.folds % 2)
    names = ["folds", "probabilities", "cross_fitted", "posterior"]
    names += [] if held.periods is None else ["periods"]
    by_row = {name: getattr(halved, name)[rows] for name in names}
    return replace(halved, sample=None, labels=halved.labels.take(rows), **by_row)
