"""Whether each rule is met, missed or unproven, and by which labels."""

import math
from typing import NamedTuple

from steadfit._learners.out_of_fold import LabelKind, rule_labels
from steadfit._pipeline.figures import Assessment, Figure
from steadfit._pipeline.result import FitResult
from steadfit.objectives.internal import Status, is_ceiling, status_of


class RuleVerdict(NamedTuple):
    """What may be claimed of one rule.

    Attributes:
        rule: Its text.
        labels: What it was judged by.
        figure: What it limits; None if no row of its class was there.
        margin: What that value has to spare.
        bound: The figure is no worse than this, with 90% confidence.
        status: "met" and "missed" hold at 90% confidence.
        rows_needed: About how many more rows with such labels would prove it, if any would.
        what_if: Its value if the labels that look wrong are wrong.
    """

    rule: str
    labels: LabelKind
    figure: Figure | None
    margin: float | None
    bound: float | None
    status: Status
    rows_needed: int | None
    what_if: float | None


def judge_rules(assessment: Assessment, what_if: Assessment | None = None) -> list[RuleVerdict]:
    """Judge by one assessment. A what-if never makes a rule met, but can leave a miss unproven."""
    verdicts = []
    for place, (rule, figure, margin, bound) in enumerate(assessment.rules):
        status: Status = "unproven"
        needed, other = None, what_if.rules[place] if what_if else None
        if figure is not None and margin is not None:
            if bound is None:  # Format 1 stores only the interval, whose end is a safe bound.
                bound = figure.high if is_ceiling(rule) else figure.low
            status = status_of(rule, figure, margin, bound)
            if status == "missed" and other and (other.margin or 0) > 0:
                status = "unproven"
            if status == "unproven" and margin > 0 and bound is not None and assessment.n_rows:
                # An interval narrows with the square root of the rows.
                needed = math.ceil(assessment.n_rows * (((figure.value - bound) / margin) ** 2 - 1))
        value = other.figure.value if other and other.figure else None
        verdicts.append(
            RuleVerdict(rule, assessment.labels, figure, margin, bound, status, needed, value)
        )
    return verdicts


def what_if(result: FitResult) -> Assessment | None:
    """The figures that rest on a transition matrix estimated from the labels alone."""
    return None if result.noise.source == "stated" else result.performance.by("corrected")


def rule_verdicts(result: FitResult) -> list[RuleVerdict]:
    """Judge a fit's rules."""
    headline = result.performance.assessments[0]
    judge = result.performance.by(rule_labels(headline.labels, result.noise)) or headline
    return judge_rules(judge, what_if(result))
