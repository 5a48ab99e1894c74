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
from steadfit._data.features import select_columns
from steadfit._data.folds import group_codes, related_rows
from steadfit._data.weights import row_weights
from steadfit._errors import InputError, listing, suggest
from steadfit._network.attack import is_exact, worst_predictions
from steadfit._network.model import NetworkModel
from steadfit._notes import note
from steadfit._pipeline.assess import Robust
from steadfit._pipeline.figures import Assessment, assess
from steadfit._pipeline.predictor import Prediction, Predictor, no_answer
from steadfit._pipeline.result import FitResult
from steadfit._progress import progress_bar
from steadfit.noise.internal import Tally, class_effects, count
from steadfit.objectives.internal import Goal

# Objectives that say something of each class, and so can take no new one.
_FOR_FIXED_CLASSES = ("cost", "quadratic_kappa", "head_tail_recall", "function")
_NOTED_EFFECT = 1.5  # Intervals are then over a fifth wider than the number of rows suggests.


class Evaluation(NamedTuple):
    """The figures, the rows of each class behind them, and what the user should know."""

    assessment: Assessment
    counts: list[int]
    notes: list[str]


def evaluate(
    predictor: Predictor, frame: pd.DataFrame, labels: pd.Series, groups: pd.Series | None = None
) -> Evaluation:
    """Predict the rows, and compare with those that have a label."""
    prediction = predictor.predict(frame)
    classes, n = _with_unseen(predictor.classes, labels, len(frame)), len(predictor.classes)
    counts = count_predictions(classes, labels, prediction.indices)
    if not counts[:n].any():
        raise InputError(
            f"The target holds only {listing(classes[n:])}, which the training labels do not. "
            f"{suggest(classes[n], classes[:n])}"
        )
    notes = describe_problems(prediction.problems) + predictor.drift(prediction.histograms)
    if unseen := int(counts[n:].sum()):
        notes.append(
            f"The target holds {listing(classes[n:])}, which the training labels do not. Those "
            f"{unseen:,} row(s) count as mistakes, and even one can lower a mean over the classes "
            f"a lot. Correct any that are mistyped. {suggest(classes[n], classes[:n])}"
        )
    if unanswered := int((~prediction.answered).sum()):
        notes.append(f"{no_answer(unanswered)} They were left out.")
    if unlabelled := labels.isna().sum():
        notes.append(f"Rows with no label were left out: {unlabelled:,}.")
    kept, targets = _judged(classes, labels, prediction)
    related = _related(predictor, frame, groups, kept, targets)
    effects = _effects(targets, prediction.indices[kept], related, len(classes))
    if len(alike := classes[((effects >= _NOTED_EFFECT) & counts.any(1)).numpy()]):
        notes.append(
            f"The rows of {listing(alike)} tell less than their number suggests, as copies and "
            "rows of one group fare alike. The intervals allow for that."
        )
    assessment = replace(_assess(predictor.goal, classes, counts, effects), n_rows=len(targets))
    return Evaluation(assessment, counts[:n].sum(1).long().tolist(), notes)


def evaluate_threat(
    result: FitResult,
    frame: pd.DataFrame,
    labels: pd.Series,
    threat: Any = None,
    *,
    groups: pd.Series | None = None,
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
    classes = _with_unseen(predictor.classes, labels, len(frame))
    clean = predictor.predict(frame)
    kept, targets = _judged(classes, labels, clean)
    encoded = predictor.features.transform(frame[kept])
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
    counts = count(targets, worst[1.0], len(classes), torch.ones(len(targets)))
    related = _related(predictor, frame, groups, kept, targets)
    effects = _effects(targets, worst[1.0], related, len(classes))
    assessment = _assess(predictor.goal, classes, counts, effects)
    curve = {multiple: float((each == targets).double().mean()) for multiple, each in worst.items()}
    exact = is_exact(model.network, predictor.decision_rule)
    return Robust(bound.text, predictor.goal.name, assessment, exact), curve


def score_predictions(predictor: Predictor, y: Any, predictions: Tensor, weights: Any) -> float:
    """The objective, for which every row of a class that training never saw is a mistake."""
    classes = _with_unseen(predictor.classes, y, len(predictions))
    counts = count_predictions(classes, y, predictions, weights)
    if unseen := listing(classes[len(predictor.classes) :]):
        note(f"y holds {unseen}, which the training labels do not. Those rows are mistakes.")
    goal, counts = _scorable(predictor.goal, classes, counts)
    return float(goal.score(counts))


def _judged(classes: np.ndarray, y: pd.Series, prediction: Prediction) -> tuple[np.ndarray, Tensor]:
    """Mark the rows that have both a label and an answer, and give their class indices."""
    indices = class_indices(as_column(y, len(prediction.indices), "y"), classes, "The target")
    kept = (indices >= 0) & prediction.answered.numpy()
    return kept, torch.tensor(indices[kept])


def _related(
    predictor: Predictor,
    frame: pd.DataFrame,
    groups: pd.Series | None,
    kept: np.ndarray,
    targets: Tensor,
) -> list[np.ndarray]:
    """Number the copies among the `kept` rows, and the groups. Joined, they could all be one."""
    read = select_columns(frame, predictor.columns) if predictor.columns else frame
    copies = related_rows(predictor.features.by_content(read[kept]), targets.numpy(), None)
    return [copies] if groups is None else [copies, group_codes(groups[kept])]


def _effects(
    targets: Tensor, predictions: Tensor, related: list[np.ndarray], n_classes: int
) -> Tensor:
    found = (class_effects(targets, predictions, torch.tensor(each), n_classes) for each in related)
    return torch.stack([*found]).amax(0)


def _with_unseen(classes: np.ndarray, y: Any, n_rows: int) -> np.ndarray:
    """The model's classes, followed by the labels that training never saw."""
    known = pd.Index(classes, dtype=object)
    found = pd.Index(as_column(y, n_rows, "y").dropna().astype(object).unique(), object)
    return np.concatenate([known, found[known.get_indexer(found) < 0][:MOST_CLASSES]])


def _widened(goal: Goal, classes: np.ndarray) -> Goal:
    """Add the unseen classes, as large ones so that they do not take the place of the tail."""
    unseen = tuple(map(str, classes[len(goal.classes) :]))
    sizes = (*goal.counts, *[np.inf] * len(unseen))
    return replace(goal, classes=goal.classes + unseen, counts=sizes)


def _scorable(goal: Goal, classes: np.ndarray, counts: Tensor) -> tuple[Goal, Tensor]:
    """A goal and counts for which the rows of unseen classes are mistakes.

    Such a class joins the others with a recall of 0, as in scikit-learn's metrics. Where the
    objective has no place for it, its rows are shared among the classes that were not predicted.
    """
    if (n := len(goal.classes)) == len(classes):
        return goal, counts
    if goal.kind in _FOR_FIXED_CLASSES:
        return goal, counts[:n, :n] + counts[n:, :n].sum(0) * (1 - torch.eye(n)) / (n - 1)
    return _widened(goal, classes), counts


def _assess(goal: Goal, classes: np.ndarray, counts: Tensor, effects: Tensor) -> Assessment:
    """The figures of the model's own classes. Unseen ones lower the score and the precisions."""
    scored, shared = _scorable(goal, classes, counts)
    found = assess(scored, Tally(shared).thinned(effects[: len(shared)]), "given")
    if len(shared) < len(counts):  # Rows that were shared out are no part of any class's recall.
        plain = goal if goal.kind == "head_tail_recall" else replace(goal, objective="accuracy")
        whole = assess(_widened(plain, classes), Tally(counts).thinned(effects), "given")
        found = replace(whole, score=found.score)
    n = len(goal.classes)
    own = found.confusion if n == len(classes) else [row[:n] for row in found.confusion[:n]]
    return replace(found, recall=found.recall[:n], precision=found.precision[:n], confusion=own)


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
