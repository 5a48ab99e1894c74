"""What a fitted model states of itself and of its labels, each beside the truth."""

import numpy as np
import torch
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_curve
from torch import Tensor

from benchmarks.harness import Record
from benchmarks.problem import Problem
from steadfit import SteadfitClassifier
from steadfit._pipeline.verdicts import rule_verdicts
from steadfit.objectives import confusion_matrix, precision, recall
from steadfit.objectives.internal import interval

BINS = 10
CLEARED_BY = 0.05
LEAST_NAMED = 20  # Test rows; a precision among fewer is luck.


def statements(
    model: SteadfitClassifier,
    problem: Problem,
    probabilities: Tensor,
    sampled: np.ndarray | None = None,
) -> Record:
    """`probabilities` are for the test rows, and `sampled` are the rows checked at random."""
    result = model._result
    headline, wrong = result.performance.assessments[0], problem.given != problem.true
    record = {"wrong": wrong.mean(), "rate": result.noise.rate, "interval": result.noise.interval}
    if (counts := _fresh_counts(model, problem, probabilities, headline.labels)) is not None:
        sizes = counts.sum(1)
        recalls, sizes = recall(counts)[sizes > 0], sizes[sizes > 0]
        error = (recalls * (1 - recalls) / sizes).sum().sqrt() / len(sizes)
        record |= {"score": headline.score, "truth": float(recalls.mean()), "error": float(error)}
    rarest, *_, commonest = np.bincount(problem.given).argsort().tolist()
    rules = ("recall", rarest, 0.7), ("recall", commonest, 0.9), ("precision", rarest, 0.7)
    record["rules"] = [_rule(model, problem, probabilities, *rule) for rule in rules]
    return record if sampled is None else record | _of_the_checks(model, problem, sampled)


def _fresh_counts(
    model: SteadfitClassifier, problem: Problem, probabilities: Tensor, kind: str
) -> Tensor | None:
    """The test rows by [label, prediction], if they have the kind of label that a claim names."""
    if (labels := problem.test_given if kind == "given" else problem.test_labels) is None:
        return None
    predictions = model._result.predictor.decision_rule.predict(probabilities)
    return confusion_matrix(torch.tensor(labels), predictions, len(model.classes_)) * len(labels)


def _rule(
    model: SteadfitClassifier,
    problem: Problem,
    probabilities: Tensor,
    metric: str,
    label: int,
    floor: float,
) -> Record:
    """Any recall can be cleared, at a price. A precision can be if some threshold reaches it."""
    tuned = model.retune(require=f"{metric}[{label}]>={floor}")
    (verdict,) = rule_verdicts(tuned._result)
    counts = _fresh_counts(tuned, problem, probabilities, verdict.labels)
    precisions, *_ = precision_recall_curve(problem.test_labels == label, probabilities[:, label])
    measure = {"recall": recall, "precision": precision}[metric]
    return {
        "metric": metric,
        "floor": floor,
        "rows": int((problem.given == label).sum()),
        "status": verdict.status,
        "labels": verdict.labels,
        "figure": verdict.figure,
        "cost": tuned._result.performance.margin_cost,
        "truth": None if counts is None else float(measure(counts)[label]),
        "clearable": metric == "recall"
        or bool(precisions[:-LEAST_NAMED].max(initial=0) >= floor + CLEARED_BY),
    }


def _of_the_checks(model: SteadfitClassifier, problem: Problem, sampled: np.ndarray) -> Record:
    """The intervals' widths from the random rows alone, and the calibration of p_wrong."""
    goal, rows = model._result.predictor.goal, model._result.require_rows()
    wrong = problem.given != problem.true
    alone = binomtest(int(wrong[sampled].sum()), len(sampled)).proportion_ci(0.9, "wilson")
    true, predictions = torch.tensor(problem.true[sampled]), rows.held.predict(goal)[sampled]
    counts = confusion_matrix(true, predictions, len(goal.classes)) * len(sampled)
    _, low, high = interval(goal.score, counts)
    rest = model.label_issues_.assign(wrong=wrong)[~rows.labels.is_checked.numpy()]
    bins = rest.groupby((rest["p_wrong"] * BINS).clip(upper=BINS - 1) // 1)
    return {
        "rate_alone": alone.high - alone.low,
        "score_alone": float(high - low) if counts.sum(1).all() else None,
        "calibration": (bins["p_wrong"].sum() - bins["wrong"].sum()).abs().sum() / len(rest),
    }
