"""How a model did by its rules on a set of rows."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from steadfit._errors import SteadfitWarning
from steadfit.objectives._goal import Goal
from steadfit.objectives._interval import interval
from steadfit.objectives._metrics import shares


class Verdict(NamedTuple):
    """Whether a rule held: its `value`, with a 90% `interval`, and its `margin` over the floor."""

    rule: str
    met: bool
    value: float
    margin: float
    interval: tuple[float, float]

    def __str__(self) -> str:
        if np.isnan(self.value):
            return f"{self.rule}: not judged, as the rows hold none of its class"
        return (
            f"{self.rule}: {'met' if self.met else 'missed'} by {abs(self.margin):.3f} "
            f"({self.value:.3f}, 90% interval {self.interval[0]:.3f} to {self.interval[1]:.3f})"
        )


def verdicts(
    goal: Goal, counts: Tensor, corrected: Callable[[Tensor], Tensor] = shares
) -> tuple[Verdict, ...]:
    """Judge each rule, with its interval.

    Args:
        goal: The objective and its rules.
        counts: Rows by [label, prediction], shape `(..., classes, classes)`.
        corrected: Turns such counts into one confusion matrix by true class.
    """
    if not goal.require:
        return ()
    values, low, high = interval(lambda drawn: goal.rule_values(corrected(drawn)), counts)
    figures = torch.stack([values, goal.margins(corrected(counts)), low, high], 1).tolist()
    return tuple(
        Verdict(rule, margin >= 0, value, margin, (lowest, highest))
        for rule, (value, margin, lowest, highest) in zip(goal.rules, figures, strict=True)
    )


def warn_if_missed(rules: tuple[Verdict, ...], advice: str, *, stacklevel: int) -> None:
    """Warn of each rule that unseen rows did not show to be met."""
    if missed := "; ".join(str(verdict) for verdict in rules if not verdict.met):
        warnings.warn(f"On unseen rows, {missed}. {advice}", SteadfitWarning, stacklevel + 1)


def shortfall(goal: Goal, confusion: Tensor, headroom: Tensor) -> Tensor:
    """Sum up what the constraints lack of standing `headroom` above their floors."""
    return (headroom - goal.slack(confusion) - 1e-12).clamp_min(0).sum(-1)
