"""How a model did by its rules on a set of rows."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from steadfit._errors import SteadfitWarning
from steadfit.objectives._goal import Goal
from steadfit.objectives._interval import interval, lower_bound
from steadfit.objectives._metrics import shares
from steadfit.objectives._specs import Requirement, floor_of, is_ceiling

Status = Literal["met", "missed", "unproven"]


def rule_status(floor: float, bound: float | None, high: float | None) -> Status:
    """A rule is met if its 90% lower bound clears the floor, and missed if its high end does not.

    Examples:
        >>> [rule_status(floor, 0.85, 0.95) for floor in (0.8, 0.9, 0.99)]
        ['met', 'unproven', 'missed']
    """
    if bound is not None and bound >= floor - 1e-12:
        return "met"
    return "missed" if high is not None and high < floor - 1e-12 else "unproven"


def status_of(rule: str, figure: Sequence[Any], margin: float, bound: float | None) -> Status:
    """The same for a floor or a ceiling, from its figures as they are shown."""
    value, low, high = figure
    if not is_ceiling(rule):
        return rule_status(value - margin, bound, high)
    return rule_status(-value - margin, *(None if end is None else -end for end in (bound, low)))


def as_shown(rule: Requirement, figure: Sequence[Any]) -> list[Any]:
    """From a rule's value, ends and bound as a `Goal` has them, to those of its metric."""
    value, low, high, bound = figure
    if rule.at_most is None:
        return [value, low, high, bound]
    return [None if each is None else 1 - each for each in (value, high, low, bound)]


class Verdict(NamedTuple):
    """How a rule fared: its `value`, with a 90% `interval`, and its `margin` to spare.

    It is `met` only if it holds with 90% confidence; see also `status`. That is a one-sided claim,
    so the two-sided interval may reach a little past the floor or the ceiling.
    """

    rule: str
    met: bool
    value: float
    margin: float
    interval: tuple[float, float]

    @property
    def status(self) -> Status:
        """One of "met", "missed" and "unproven"."""
        figure = self.value, *self.interval
        return "met" if self.met else status_of(self.rule, figure, self.margin, None)

    def __str__(self) -> str:
        if np.isnan(self.value):
            return f"{self.rule}: not judged, as the rows hold none of its class"
        if self.met:
            return f"{self.rule}: met with 90% confidence, at {self.value:.3f}"
        low, high = self.interval
        ends = f"90% interval {low:.3f} to {high:.3f}"
        return f"{self.rule}: {self.status}, at {self.value:.3f} ({ends})"


def verdicts(goal: Goal, figures: Tensor) -> tuple[Verdict, ...]:
    """Judge each rule by its row of [value, low, high, bound]."""
    found = []
    for rule, figure in zip(goal.require, figures.tolist(), strict=True):
        floor = floor_of(rule)
        met, margin = rule_status(floor, figure[3], None) == "met", figure[0] - floor
        value, low, high, _ = as_shown(rule, figure)
        found.append(Verdict(str(rule), met, value, round(margin, 12), (low, high)))
    return tuple(found)


def rule_figures(
    goal: Goal, counts: Tensor, to_confusion: Callable[[Tensor], Tensor] = shares
) -> Tensor:
    """Give [value, low, high, bound] for each rule, from rows counted by [label, prediction]."""
    if not goal.require:
        return torch.zeros(0, 4, dtype=torch.float64)
    figures = interval(lambda drawn: goal.rule_values(to_confusion(drawn)), counts)
    return torch.stack([*figures, rule_bounds(goal, counts, to_confusion)], 1)


def rule_bounds(
    goal: Goal, counts: Tensor, to_confusion: Callable[[Tensor], Tensor] = shares
) -> Tensor:
    """A rule can fail on one side only, so its bound is the low end of a one-sided 90% interval."""
    if not goal.require:
        return torch.zeros(0, dtype=torch.float64)
    return lower_bound(lambda drawn: goal.rule_values(to_confusion(drawn)), counts)


def warn_if_missed(rules: tuple[Verdict, ...], advice: str, *, stacklevel: int) -> None:
    """Warn of each rule whose value on unseen rows misses its bound."""
    if short := "; ".join(str(verdict) for verdict in rules if not verdict.margin >= 0):
        warnings.warn(f"On unseen rows, {short}. {advice}", SteadfitWarning, stacklevel + 1)


def shortfall(goal: Goal, confusion: Tensor, headroom: Tensor) -> Tensor:
    """Sum up what the constraints lack of standing `headroom` above their floors."""
    return (headroom - goal.slack(confusion) - 1e-12).clamp_min(0).sum(-1)
