"""What a method answers, and how that is scored."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score, recall_score

from benchmarks.harness import Record
from benchmarks.problem import Problem


class Answer(NamedTuple):
    predictions: np.ndarray
    suspicion: np.ndarray | None = None  # One score per training row; higher is more suspect.
    noise_rate: float | None = None


def score(answer: Answer, problem: Problem) -> Record:
    truth = problem.test_labels
    recalls = 100 * recall_score(truth, answer.predictions, labels=np.unique(truth), average=None)
    figures = {"balanced": recalls.mean(), "worst": recalls.min()}
    wrong = problem.given != problem.true
    if answer.suspicion is not None and wrong.any():
        figures["suspects"] = 100 * average_precision_score(wrong, answer.suspicion)
    if answer.noise_rate is not None and not np.isnan(answer.noise_rate):
        figures["rate_error"] = 100 * abs(answer.noise_rate - wrong.mean())
    return figures
