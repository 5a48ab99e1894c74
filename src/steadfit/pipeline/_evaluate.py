"""Assessing a fitted model on new labelled rows. No row is filtered, and labels count as given."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._errors import InputError
from steadfit.data._encoded import describe_problems
from steadfit.pipeline._assess import Assessment, assess
from steadfit.pipeline._judge import Tally, count
from steadfit.pipeline._labels import as_column, class_indices
from steadfit.pipeline._task import row_weights
from steadfit.predictor._predictor import Predictor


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
    if unlabelled := labels.isna().sum():
        notes.append(f"Rows with no label were left out: {unlabelled:,}.")
    assessment = assess(predictor.goal, Tally(counts), "given")
    return Evaluation(assessment, counts.sum(1).long().tolist(), notes)


def count_predictions(
    classes: np.ndarray, labels: Any, predictions: Tensor, weights: Any = None
) -> Tensor:
    """Count class indices against the user's labels, by [label, prediction]."""
    column = as_column(labels, len(predictions), "y")
    indices = torch.tensor(class_indices(column, classes, "The target"))
    if (indices < 0).all():
        raise InputError("No row has a label to compare with. Use `predict` for unlabelled rows.")
    weights = torch.tensor(row_weights(weights, len(indices))) * (indices >= 0)
    return count(indices.clamp(min=0), predictions, len(classes), weights)
