"""Judging in order of time: each period is predicted by a blend of the periods before it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from steadfit._data.dataset import Dataset
from steadfit._errors import InputError
from steadfit._learners.effort import Effort
from steadfit._learners.learner import Learner
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._pipeline.stacking import blend_of
from steadfit._progress import progress_bar

_LEAST_ROWS = 10  # With fewer, a fold has none to spare for validation.


def earlier_rows(dataset: Dataset, periods: np.ndarray) -> list[np.ndarray]:
    """For each period but the first, the rows to learn from. None shares a group with its rows."""
    found, labels = [], dataset.labels.best.numpy()
    for period in range(1, periods.max() + 1):
        shared = np.isin(dataset.groups, dataset.groups[periods == period])
        found.append(rows := np.flatnonzero((periods < period) & ~shared))
        n_groups, n_classes = (len(np.unique(each[rows])) for each in (dataset.groups, labels))
        if n_groups < _LEAST_ROWS or n_classes < 2:
            raise InputError(
                f"Before period {period + 1} of {periods.max() + 1}, too little is left to learn "
                f"from: {n_groups:,} separate row(s) or group(s), of {n_classes} class(es). Add "
                "early rows, leave out groups that run through all periods, or leave the time out."
            )
    return found


def judged_in_order(
    dataset: Dataset,
    held: OutOfFold,
    periods: np.ndarray,
    learners: Sequence[Learner],
    stated: Tensor | None,
    effort: Effort,
    seed: int,
) -> OutOfFold:
    """Replace the predictions that judge. Those of the first period only tune the first rule."""
    probabilities = held.cross_fitted.clone()
    with progress_bar("Judging in order of time", int(periods.max())) as advance:
        for period, rows in enumerate(earlier_rows(dataset, periods), 1):
            model, own, _ = blend_of(dataset.take(rows), learners, stated, effort, seed)
            if period == 1:
                probabilities[rows] = own.cross_fitted
            frame = dataset.frame[periods == period]
            found = model.probabilities(frame, dataset.features.transform(frame))
            probabilities[periods == period] = found.float()
            advance(1)
    stages = {"shuffled folds": held.cross_fitted, "earlier rows alone": probabilities}
    return replace(
        held,
        cross_fitted=probabilities,
        periods=torch.tensor(periods),
        stages={name: each.argmax(1) for name, each in stages.items()},
        baseline=None,
    )
