"""Figures with intervals, for one set of predictions against one kind of label."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from steadfit._crowded import as_lists, compact
from steadfit._learners.out_of_fold import LabelKind, OutOfFold
from steadfit._sample import Measurement
from steadfit.noise.internal import Tally
from steadfit.objectives import Requirement, precision, recall
from steadfit.objectives.internal import Goal, as_shown, floor_of, interval, ratio, rule_bounds

_MENDED = 0.1  # Of the errors, by the mean of the folds, which together see a quarter more rows.


class Figure(NamedTuple):
    """A value with its 90% interval. It is None where there are no rows to judge it on.

    A what-if has no interval. A figure corrected by a stated noise tends to be too low, and has a
    low end only.
    """

    value: float
    low: float | None = None
    high: float | None = None


class RuleResult(NamedTuple):
    """How a rule fared.

    Attributes:
        rule: Its text.
        figure: What it limits.
        margin: What that value has to spare; negative if it is missed.
        bound: The figure is no worse than this, with 90% confidence. A what-if has none.
    """

    rule: str
    figure: Figure | None
    margin: float | None
    bound: float | None = None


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
        n_rows: How many rows have such a label, if that is known.
    """

    labels: LabelKind
    score: Figure | None
    recall: list[Figure | None]
    precision: list[Figure | None]
    confusion: list[list[float]]
    rules: list[RuleResult]
    n_rows: int | None = None


def held_out_figures(
    goal: Goal, held: OutOfFold, predictions: Tensor, kind: LabelKind, *, of_folds: bool = False
) -> Assessment:
    """Assess held-out predictions. A model that is a mean `of_folds` may do better than they."""
    if kind == "checked" and held.sample is not None and not held.sample.is_census:
        figures = _measured(goal, held.measure(predictions))
    else:
        what_if, tally = (
            kind == "corrected" and held.noise.source != "stated",
            held.tally(predictions, kind),
        )
        figures = assess(goal, tally, kind, intervals=not what_if, of_folds=of_folds)
    return replace(figures, n_rows=held.n_rows(kind))


def assess(
    goal: Goal, tally: Tally, labels: LabelKind, *, intervals: bool = True, of_folds: bool = False
) -> Assessment:
    """Compute every figure that is shown about some counts."""
    confusion, counts = compact(tally.confusion), tally.counts

    def measure(matrix: Tensor) -> Tensor:
        score = goal.score(matrix) if goal.scorable else torch.full(matrix.shape[:-2], torch.nan)
        shares = recall(matrix), precision(matrix), goal.rule_values(matrix)
        return torch.cat([score[..., None], *shares], -1)

    def ends(of: Tally) -> tuple[Tensor, ...]:
        return interval(lambda drawn: measure(of.to_confusion(drawn)), of.counts)[1:]

    columns = [measure(confusion), *(ends(tally) if intervals else ())]
    bounds = rule_bounds(goal, *tally) if intervals else None
    if bounds is not None and labels == "corrected":
        # The correction can clip a single class at 100% in every draw. It is never surer than
        # as many true labels would be.
        as_true = tally.confusion * counts.sum()
        plain = Tally(as_true).thinned(ratio(as_true.sum(1), counts.sum(1)).clamp(min=1))
        columns[1][1:] = columns[1].fmin(ends(plain)[0])[1:]
        bounds = bounds.fmin(rule_bounds(goal, *plain))
        del columns[2]  # That clipping also pulls a mean down, by an amount that cannot be told.
    elif intervals and of_folds:
        mended = tally._replace(counts=counts.lerp(counts.sum(1).diag(), _MENDED))
        columns[2] = columns[2].fmax(ends(mended)[1])
    return _assessment(goal, labels, torch.stack(columns, 1), bounds, confusion, counts)


def _measured(goal: Goal, found: Measurement) -> Assessment:
    classes = [found.per_class(metric) for metric in ("recall", "precision")]
    shares = [torch.stack([each.value, *each.ends()], 1).clamp(0, 1) for each in classes]
    rules = found.rules(goal)
    table = torch.cat([found.score(goal)[None], *shares, rules[:, :3]])
    return _assessment(goal, "checked", table, rules[:, 3], found.confusion, found.confusion)


def _assessment(
    goal: Goal,
    labels: LabelKind,
    table: Tensor,
    bounds: Tensor | None,
    confusion: Tensor,
    counts: Tensor,
) -> Assessment:
    """`table` has a row for the score, each recall, each precision and each rule."""
    n_classes = len(confusion)
    table[1 : 1 + 2 * n_classes][torch.cat([counts.sum(1), counts.sum(0)]) == 0] = torch.nan
    rows = zip(table.tolist(), table.isfinite().all(1).tolist(), strict=True)
    score, *figures = (Figure(*row) if finite else None for row, finite in rows)
    lows = [None] * len(goal.require) if bounds is None else bounds.tolist()
    rules = list(map(_rule_result, goal.require, figures[2 * n_classes :], lows))
    per_class = figures[:n_classes], figures[n_classes : 2 * n_classes]
    return Assessment(labels, score, *per_class, as_lists(confusion), rules)


def _rule_result(rule: Requirement, figure: Figure | None, bound: float | None) -> RuleResult:
    if figure is None:
        return RuleResult(str(rule), None, None)
    *shown, bound = as_shown(rule, [*figure, bound])
    return RuleResult(str(rule), Figure(*shown), round(figure.value - floor_of(rule), 12), bound)
