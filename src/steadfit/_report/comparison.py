"""An earlier model's score, measured as that of a later fit to the same rows is."""

import torch

from steadfit._pipeline.decide import decide
from steadfit._pipeline.figures import Figure, held_out_figures
from steadfit._pipeline.result import FitResult


def earlier_score(earlier: FitResult, later: FitResult) -> Figure | None:
    """None unless the later score rests on checked rows, and both models held out every row.

    A measurement starts from a fit's guesses of the true classes. With many classes, two fits'
    guesses can move the score of the same predictions by points, which would pass for a gain.
    """
    then, now, goal = earlier.predictor.goal, later.require_rows().held, later.predictor.goal
    if later.summary.config.mode != "blend" or now.headline_labels != "checked":
        return None
    if not set(then.classes) <= set(goal.classes):  # An added class was taken back.
        return None
    predictions = decide(then, earlier.require_rows().held, None, None).predictions
    renumbered = torch.tensor([goal.classes.index(name) for name in then.classes])[predictions]
    return held_out_figures(goal, now, renumbered, "checked").score
