"""Assessing a fitted model on new labelled rows. No row is filtered, and labels count as given."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._data.classes import MOST_CLASSES, as_column, class_indices
from steadfit._data.encoded import describe_problems
from steadfit._data.weights import row_weights
from steadfit._errors import InputError, listing
from steadfit._network.attack import is_exact, worst_predictions
from steadfit._network.model import NetworkModel
from steadfit._notes import note
from steadfit._pipeline.assess import Robust
from steadfit._pipeline.figures import Assessment, assess
from steadfit._pipeline.predictor import Predictor, no_answer
from steadfit._pipeline.result import FitResult
from steadfit._progress import progress_bar
from steadfit.noise.internal import Tally, count

# Objectives that say something of each class, and so can take no new one.
_FOR_FIXED_CLASSES = ("cost", "quadratic_kappa", "head_tail_recall", "function")


class Evaluation(NamedTuple):
    """The figures, the rows of each class behind them, and what the user should know."""

    assessment: Assessment
    counts: list[int]
    notes: list[str]


def evaluate(predictor: Predictor, frame: pd.DataFrame, labels: pd.Series) -> Evaluation:
    """Predict the rows, and compare with those that have a label."""
    prediction = predictor.predict(frame)
    counts = count_predictions(predictor.classes, labels, prediction.indices)
    notes = describe_problems(prediction.problems)
    if unanswered := int((~prediction.answered).sum()):
        notes.append(f"{no_answer(unanswered)} They were left out.")
    if unlabelled := labels.isna().sum():
        notes.append(f"Rows with no label were left out: {unlabelled:,}.")
    assessment = replace(assess(predictor.goal, Tally(counts), "given"), n_rows=int(counts.sum()))
    return Evaluation(assessment, counts.sum(1).long().tolist(), notes)


def evaluate_threat(
    result: FitResult,
    frame: pd.DataFrame,
    labels: pd.Series,
    threat: Any = None,
    *,
    multiples: tuple[float, ...] = (0.25, 0.5, 1.0, 1.5, 2.0),
) -> tuple[Robust, dict[float, float]]:
    """Attack the labelled rows, by default within the model's own threat.

    Returns:
        The figures under attack, and the accuracy at 0 and at each of `multiples` of the radius,
        which rise and include 1.
    """
    predictor, model = result.predictor, result.predictor.model
    if not isinstance(model, NetworkModel):
        raise InputError(
            "This model is a blend, and its trees have no gradient for an attack to follow. Fit "
            "one with --threat, or with --mode network, and evaluate that."
        )
    bound = result.bind_threat(threat)
    assert bound is not None
    indices = class_indices(as_column(labels, len(frame), "y"), predictor.classes, "The target")
    clean = predictor.predict(frame)
    kept = (indices >= 0) & clean.answered.numpy()
    frame, targets = frame[kept], torch.tensor(indices[kept])
    encoded = predictor.features.transform(frame)
    bound.check_bounds(encoded.numbers)
    table, reach = model.standardiser(encoded).table, bound.on_table(model.standardiser)

    worst = {0.0: clean.indices[kept]}
    with progress_bar("Attacking", len(multiples)) as advance:
        for smaller, multiple in pairwise((0.0, *multiples)):
            worst[multiple] = worst[smaller].clone()
            if (standing := worst[smaller] == targets).any():  # The others have fallen already.
                rows = table[standing], targets[standing]
                worst[multiple][standing] = worst_predictions(
                    model.network, predictor.decision_rule, *rows, reach.scaled(multiple)
                )
            advance(1)
    counts = count(targets, worst[1.0], len(predictor.classes), torch.ones(len(targets)))
    assessment = assess(predictor.goal, Tally(counts), "given")
    curve = {multiple: float((each == targets).double().mean()) for multiple, each in worst.items()}
    exact = is_exact(model.network, predictor.decision_rule)
    return Robust(bound.text, predictor.goal.name, assessment, exact), curve


def score_predictions(predictor: Predictor, y: Any, predictions: Tensor, weights: Any) -> float:
    """The objective, for which every row of a class that training never saw is a mistake.

    Such a class joins the others with a recall of 0, as in scikit-learn's metrics. Where the
    objective has no place for it, its rows are shared among the classes that were not predicted.
    """
    goal, known = predictor.goal, pd.Index(predictor.classes, dtype=object)
    found = pd.Index(as_column(y, len(predictions), "y").dropna().astype(object).unique(), object)
    unseen = found[known.get_indexer(found) < 0][:MOST_CLASSES]
    counts = count_predictions(np.concatenate([known, unseen]), y, predictions, weights)
    if unseen.empty:
        return float(goal.score(counts))
    note(f"y holds {listing(unseen)}, which the training labels do not. Those rows are mistakes.")
    if goal.kind in _FOR_FIXED_CLASSES:
        n = len(known)
        shared = counts[n:, :n].sum(0) * (1 - torch.eye(n)) / (n - 1)
        return float(goal.score(counts[:n, :n] + shared))
    classes, sizes = (*goal.classes, *map(str, unseen)), (*goal.counts, *[0] * len(unseen))
    return float(replace(goal, classes=classes, counts=sizes, require=()).score(counts))


def count_predictions(
    classes: np.ndarray, y: Any, predictions: Tensor, weights: Any = None
) -> Tensor:
    """Count class indices against the user's labels, by [label, prediction]."""
    indices = torch.tensor(
        class_indices(as_column(y, len(predictions), "y"), classes, "The target")
    )
    if (indices < 0).all():
        raise InputError("No row has a label to compare with. Use `predict` for unlabelled rows.")
    if not (counted := (indices >= 0) & (predictions >= 0)).any():
        raise InputError("No labelled row has an image that can be read. Check the paths.")
    weights = torch.tensor(row_weights(weights, len(indices))) * counted
    return count(indices.clamp(min=0), predictions.clamp(min=0), len(classes), weights)
