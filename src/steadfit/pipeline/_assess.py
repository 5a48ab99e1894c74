"""Step 5: figures with intervals, from counts of predictions."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from steadfit.objectives import precision, recall
from steadfit.objectives.internal import Goal, interval
from steadfit.pipeline._held_out import HeldOut
from steadfit.pipeline._judge import Labels, Tally, averaged, is_fair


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

    labels: Labels
    score: Figure | None
    recall: list[Figure | None]
    precision: list[Figure | None]
    confusion: list[list[float]]
    rules: list[RuleResult]

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild an assessment from `dataclasses.asdict` of it, after a trip through JSON."""

        def figure(values: list[float] | None) -> Figure | None:
            return None if values is None else Figure(*values)

        return cls(
            state["labels"],
            figure(state["score"]),
            [figure(each) for each in state["recall"]],
            [figure(each) for each in state["precision"]],
            state["confusion"],
            [RuleResult(rule, figure(each), margin) for rule, each, margin in state["rules"]],
        )


def forecast(
    goal: Goal, held: HeldOut, tally: Tally, labels: Labels, *, of_folds: bool = False
) -> Assessment:
    """Assess held-out predictions, with intervals for the figures on as many rows again.

    Two samples differ by as much as one of half the size differs from the truth. Checked rows are
    so few that their own error is nearly all of it.
    A model that is a mean `of_folds` may do better than its folds did.
    """
    tally = tally if labels == "checked" else tally._replace(counts=tally.counts / 2)
    hope = averaged(tally) if of_folds and labels != "corrected" else None
    return assess(goal, tally, labels, intervals=is_fair(held, labels), hope=hope)


def assess(
    goal: Goal, tally: Tally, labels: Labels, *, intervals: bool = True, hope: Tally | None = None
) -> Assessment:
    """Compute every figure that is shown about one set of predictions."""
    confusion, n_classes = tally.confusion, len(goal.classes)

    def measure(matrix: Tensor) -> Tensor:
        score = goal.score(matrix) if goal.scorable else torch.tensor(torch.nan)
        return torch.cat([score[None], recall(matrix), precision(matrix), goal.rule_values(matrix)])

    def ends(of: Tally) -> tuple[Tensor, ...]:
        return interval(lambda drawn: measure(of.to_confusion(drawn)), of.counts)[1:]

    columns = [measure(confusion), *(ends(tally) if intervals else ())]
    if intervals and hope is not None:
        columns[2] = columns[2].fmax(ends(hope)[1])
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
