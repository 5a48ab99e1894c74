"""Step 5: figures with intervals, from counts of predictions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from steadfit._learners.out_of_fold import LabelKind, OutOfFold
from steadfit._network.attack import Decision, ModelSelection
from steadfit._network.threat import ColumnThreat
from steadfit.noise.internal import Tally
from steadfit.objectives import precision, recall
from steadfit.objectives.internal import Goal, interval

_MENDED = 0.1  # Of the errors, by the mean of the folds, which together see a quarter more rows.


class Figure(NamedTuple):
    """A value with its 90% interval. It is None where there are no rows to judge it on.

    The ends are None where wrong labels bias the value, so that no interval would hold the truth.
    A corrected figure tends to be too low, and has a low end only.
    """

    value: float
    low: float | None = None
    high: float | None = None


class RuleResult(NamedTuple):
    """How a rule fared; a negative margin means that it was missed."""

    rule: str
    figure: Figure | None
    margin: float | None


@dataclass(frozen=True)
class Assessment:
    """How predictions did against one kind of label. Lists follow the order of the classes.

    Attributes:
        labels: Which labels were counted.
        score: The objective; None for a user's function that was not saved with the model.
        recall: The share of each class that was found.
        precision: The share of each class's predictions that were right.
        confusion: C[true, predicted], summing to 1.
        rules: The user's rules.
    """

    labels: LabelKind
    score: Figure | None
    recall: list[Figure | None]
    precision: list[Figure | None]
    confusion: list[list[float]]
    rules: list[RuleResult]


class Robust(NamedTuple):
    """How a model fares under a threat.

    Attributes:
        threat: The threat, as text.
        objective: The name of the objective.
        assessment: The figures under attack.
        exact: Whether the worst case was solved for. If not, they are upper bounds.
        selection: How the model was chosen, if these are the figures of a fit.
    """

    threat: str
    objective: str
    assessment: Assessment
    exact: bool
    selection: ModelSelection | None = None


class Performance(NamedTuple):
    """How a model and its decision rule did on the held-out rows.

    Attributes:
        assessments: By the best labels there are, then by the given ones if those differ.
        stages: The objective after each stage of learning, by those best labels.
        warnings: Rules that could not be met.
        robust: The figures under attack, if the model was fitted against a threat.
    """

    assessments: list[Assessment]
    stages: dict[str, float]
    warnings: list[str]
    robust: Robust | None


def assess_held_out(
    goal: Goal,
    held: OutOfFold,
    decision: Decision,
    threat: ColumnThreat | None,
    selection: ModelSelection | None,
    mode: str,
) -> Performance:
    """Judge the cross-fitted predictions, and each stage that led to them."""
    best, robust = held.best_labels, None
    if threat is not None and decision.worst is not None:
        figures = forecast(
            goal, held, held.tally(decision.worst, held.hard_labels), held.hard_labels
        )
        robust = Robust(threat.text, goal.name, figures, decision.exact, selection)
    assessments = [
        forecast(goal, held, held.tally(decision.predictions, kind), kind, of_folds=mode == "blend")
        for kind in dict.fromkeys((best, "given"))
    ]
    stages = {
        name: float(goal.score(held.tally(predictions, best).confusion))
        for name, predictions in (held.stages | {"decision rule": decision.predictions}).items()
    }
    warnings = [
        f"{text} cannot be met{' under attack' if threat else ''}. This is the nearest model, "
        f"which falls short by {100 * gap:.1f} points on the rows it was tuned on. Lower the "
        "floor, or add rows or columns."
        for text, gap in decision.decision_rule.shortfall.items()
    ]
    return Performance(assessments, stages, warnings, robust)


def forecast(
    goal: Goal, held: OutOfFold, tally: Tally, labels: LabelKind, *, of_folds: bool = False
) -> Assessment:
    """Assess held-out predictions, with intervals for the figures on as many rows again.

    Two samples differ by as much as one of half the size differs from the truth. Checked rows are
    so few that their own error is nearly all of it.
    A model that is a mean `of_folds` may do better than its folds did.
    """
    tally = tally if labels == "checked" else tally._replace(counts=tally.counts / 2)
    at_best = None
    if of_folds and labels != "corrected":
        at_best = tally._replace(counts=tally.counts.lerp(tally.counts.sum(1).diag(), _MENDED))
    fair = labels != "given" or not (held.noise.matters or held.noise.source == "uncertain")
    return assess(goal, tally, labels, intervals=fair, at_best=at_best)


def assess(
    goal: Goal,
    tally: Tally,
    labels: LabelKind,
    *,
    intervals: bool = True,
    at_best: Tally | None = None,
) -> Assessment:
    """Compute every figure that is shown about one set of predictions."""
    confusion, n_classes = tally.confusion, len(goal.classes)

    def measure(matrix: Tensor) -> Tensor:
        score = goal.score(matrix) if goal.scorable else torch.tensor(torch.nan)
        return torch.cat([score[None], recall(matrix), precision(matrix), goal.rule_values(matrix)])

    def ends(of: Tally) -> tuple[Tensor, ...]:
        return interval(lambda drawn: measure(of.to_confusion(drawn)), of.counts)[1:]

    columns = [measure(confusion), *(ends(tally) if intervals else ())]
    if intervals and at_best is not None:
        columns[2] = columns[2].fmax(ends(at_best)[1])
    if labels == "corrected":
        # The correction can clip a single class at 100% in every draw. It is never surer than
        # as many true labels would be.
        sure_low = interval(measure, confusion * tally.counts.sum())[1]
        columns[1][1:] = columns[1].fmin(sure_low)[1:]
        del columns[2]  # That clipping also pulls a mean down, by an amount that cannot be told.
    values = torch.stack(columns, 1).numpy()
    values[1 : 1 + n_classes][(tally.counts.sum(1) == 0).numpy()] = np.nan
    values[1 + n_classes : 1 + 2 * n_classes][(tally.counts.sum(0) == 0).numpy()] = np.nan
    score, *figures = (Figure(*row.tolist()) if np.isfinite(row).all() else None for row in values)
    rules = zip(goal.rules, figures[2 * n_classes :], goal.margins(confusion).tolist(), strict=True)
    return Assessment(
        labels=labels,
        score=score,
        recall=figures[:n_classes],
        precision=figures[n_classes : 2 * n_classes],
        confusion=confusion.tolist(),
        rules=[RuleResult(rule, each, margin if each else None) for rule, each, margin in rules],
    )
