"""An earlier model beside a later fit to the same rows, both measured as the later one is."""

from typing import NamedTuple

import torch

from steadfit._pipeline.decide import decide
from steadfit._pipeline.figures import Figure, held_out_figures
from steadfit._pipeline.result import FitResult


class Comparison(NamedTuple):
    """The earlier model's score, and what the later one gains on it, where those can be told."""

    earlier: Figure | None = None
    gain: Figure | None = None


def compare(earlier: FitResult, later: FitResult) -> Comparison:
    """It is empty unless the later score rests on checked rows, and both held out every row.

    A measurement starts from a fit's guesses of the true classes. With many classes, two fits'
    guesses can move the score of the same predictions by points, which would pass for a gain.
    """
    then, now, goal = earlier.predictor.goal, later.require_rows().held, later.predictor.goal
    if later.summary.config.mode != "blend" or now.headline_labels != "checked":
        return Comparison()
    if not set(then.classes) <= set(goal.classes):  # An added class was taken back.
        return Comparison()
    old = decide(then, earlier.require_rows().held, None, None).predictions
    old = torch.tensor([goal.classes.index(name) for name in then.classes])[old]
    gain = now.measure(decide(goal, now, None, None).predictions).gain(now.measure(old), goal)
    score = held_out_figures(goal, now, old, "checked").score
    return Comparison(score, Figure(*gain.tolist()) if gain.isfinite().all() else None)
