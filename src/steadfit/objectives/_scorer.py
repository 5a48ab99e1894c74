"""Objectives and rules as scikit-learn scorers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from steadfit.objectives._bind import bind_goal, checked_objective
from steadfit.objectives._goal import Goal
from steadfit.objectives._metrics import confusion_matrix
from steadfit.objectives._specs import Cost, Objective, QuadraticKappa, Requirement


def scorer(objective: Objective | Requirement) -> Callable[..., float]:
    """Make a scikit-learn scorer of an objective, or of a rule's margin (met from 0 upwards).

    It takes `sample_weight`. The classes are those that a cost matrix or an order names, or else
    those found among the labels and the predictions, sorted.

    Examples:
        >>> from sklearn.dummy import DummyClassifier
        >>> X, y = [[0], [0], [0]], ["fine", "fine", "fraud"]
        >>> always_fine = DummyClassifier().fit(X, y)
        >>> scorer("balanced_accuracy")(always_fine, X, y)
        0.5
        >>> scorer("recall[fraud]>=0.9")(always_fine, X, y)
        -0.9
    """
    from sklearn.metrics import make_scorer  # Slow to import, and needed nowhere else in a block.

    if isinstance(objective, str) and not set(objective).isdisjoint("[<>="):
        objective = Requirement.parse(objective)
    wanted = objective if isinstance(objective, Requirement) else checked_objective(objective)
    return make_scorer(score_labels, wanted=wanted)


def score_labels(
    y_true: Any, y_pred: Any, *, wanted: Objective | Requirement, sample_weight: Any = None
) -> float:
    """Score predicted labels of any type by an objective, or by a rule's margin."""
    both = np.concatenate([np.asarray(labels).reshape(len(labels)) for labels in (y_true, y_pred)])
    found, codes = np.unique(both, return_inverse=True)
    listed = wanted.classes if isinstance(wanted, Cost) else None
    listed = wanted.order if isinstance(wanted, QuadraticKappa) else listed
    classes = listed or tuple(map(str, found))
    places = Goal("accuracy", (), classes, ()).indices(map(str, found), "The data")
    targets, predictions = torch.tensor(places)[codes].split([len(y_true), len(y_pred)])
    weights = None if sample_weight is None else torch.from_numpy(np.array(sample_weight, float))
    confusion = confusion_matrix(targets, predictions, len(classes), weights=weights)
    if isinstance(wanted, Requirement):
        return bind_goal("accuracy", wanted, classes, confusion.sum(1)).margins(confusion).item()
    return bind_goal(wanted, None, classes, confusion.sum(1)).score(confusion).item()
