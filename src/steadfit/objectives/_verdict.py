"""How a model did by its rules on a set of rows."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from steadfit._errors import SteadfitWarning
from steadfit.objectives._goal import Goal
from steadfit.objectives._interval import interval
from steadfit.objectives._metrics import shares
from steadfit.objectives._specs import Requirement, floor_of, is_ceiling

Status = Literal["met", "missed", "unproven"]


def rule_status(floor: float, low: float | None, high: float | None) -> Status:
    """A rule is met if its whole 90% interval clears the floor, and missed if none of it does.

    Examples:
        >>> [rule_status(floor, 0.85, 0.95) for floor in (0.8, 0.9, 0.99)]
        ['met', 'unproven', 'missed']
    """
    if low is not None and low >= floor - 1e-12:
        return "met"
    return "missed" if high is not None and high < floor - 1e-12 else "unproven"


def status_of(
    rule: str, value: float, margin: float, low: float | None, high: float | None
) -> Status:
    """The same for a floor or a ceiling, from its figures as they are shown."""
    if not is_ceiling(rule):
        return rule_status(value - margin, low, high)
    return rule_status(-value - margin, *(None if end is None else -end for end in (high, low)))


def as_shown(rule: Requirement, figure: Sequence[Any]) -> list[Any]:
    """From a rule's value and its ends as a `Goal` has them, to those of its metric."""
    value, low, high = [*figure, None, None][:3]
    if rule.at_most is None:
        return [value, low, high]
    return [None if each is None else 1 - each for each in (value, high, low)]


class Verdict(NamedTuple):
    """How a rule fared: its `value`, with a 90% `interval`, and its `margin` to spare.

    It is `met` only if the whole interval clears the floor or the ceiling; see also `status`.
    """

    rule: str
    met: bool
    value: float
    margin: float
    interval: tuple[float, float]

    @property
    def status(self) -> Status:
        """One of "met", "missed" and "unproven"."""
        return status_of(self.rule, self.value, self.margin, *self.interval)

    def __str__(self) -> str:
        if np.isnan(self.value):
            return f"{self.rule}: not judged, as the rows hold none of its class"
        low, high = self.interval
        ends = f"90% interval {low:.3f} to {high:.3f}"
        return f"{self.rule}: {self.status}, at {self.value:.3f} ({ends})"


def verdicts(goal: Goal, figures: Tensor) -> tuple[Verdict, ...]:
    """Judge each rule by its row of [value, low, high]."""
    found = []
    for rule, figure in zip(goal.require, figures.tolist(), strict=True):
        met, margin = rule_status(floor_of(rule), *figure[1:]) == "met", figure[0] - floor_of(rule)
        value, low, high = as_shown(rule, figure)
        found.append(Verdict(str(rule), met, value, round(margin, 12), (low, high)))
    return tuple(found)


def rule_figures(
    goal: Goal, counts: Tensor, to_confusion: Callable[[Tensor], Tensor] = shares
) -> Tensor:
    """Give [value, low, high] for each rule, from rows counted by [label, prediction]."""
    return torch.stack(interval(lambda drawn: goal.rule_values(to_confusion(drawn)), counts), 1)


def warn_if_missed(rules: tuple[Verdict, ...], advice: str, *, stacklevel: int) -> None:
    """Warn of each rule whose value on unseen rows misses its bound."""
    if short := "; ".join(str(verdict) for verdict in rules if not verdict.margin >= 0):
        warnings.warn(f"On unseen rows, {short}. {advice}", SteadfitWarning, stacklevel + 1)


def shortfall(goal: Goal, confusion: Tensor, headroom: Tensor) -> Tensor:
    """Sum up what the constraints lack of standing `headroom` above their floors."""
    return (headroom - goal.slack(confusion) - 1e-12).clamp_min(0).sum(-1)
