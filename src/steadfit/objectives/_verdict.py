"""How a model did on a set of rows: its score and each rule, with intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from steadfit.objectives._goal import Goal
from steadfit.objectives._metrics import present, shares

_DRAWS = 300


class Verdict(NamedTuple):
    """Whether a rule held: its `value`, with a 95% `interval`, and its `margin` over the floor."""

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
            f"({self.value:.3f}, 95% interval {self.interval[0]:.3f} to {self.interval[1]:.3f})"
        )


def verdicts(
    goal: Goal, counts: Tensor, corrected: Callable[[Tensor], Tensor] = shares
) -> tuple[Verdict, ...]:
    """Judge each rule, with intervals from a Bayesian bootstrap of the cells.

    Half a row is added to each class's hits and half to its misses (Jeffreys' prior), so that five
    hits in five do not give an interval of no width.

    Args:
        goal: The objective and its rules.
        counts: Rows by [label, prediction], shape `(..., classes, classes)`.
        corrected: Turns such counts into one confusion matrix by true class.
    """
    if not goal.require:
        return ()
    hits = torch.eye(len(goal.classes), dtype=counts.dtype)
    prior = (hits + (1 - hits) / (len(hits) - 1)) / 2 * present(counts)[..., None]
    random, shape = np.random.default_rng(0), (counts + prior).numpy()
    draws = (corrected(torch.from_numpy(random.gamma(shape))) for _ in range(_DRAWS))
    spread = torch.stack([goal.rule_values(draw) for draw in draws])
    low, high = spread.nanquantile(spread.new_tensor([0.025, 0.975]), dim=0)
    values, margins = goal.rule_values(corrected(counts)), goal.margins(corrected(counts))
    figures = torch.stack([values, margins, low.minimum(values), high.maximum(values)], 1).tolist()
    return tuple(
        Verdict(rule, margin >= 0, value, margin, (lowest, highest))
        for rule, (value, margin, lowest, highest) in zip(goal.rules, figures, strict=True)
    )
