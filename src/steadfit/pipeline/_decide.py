"""Step 4: the decision rule, tuned on counts made with q and never with the raw labels."""

import torch
from torch import Tensor

from steadfit.objectives import DecisionRule
from steadfit.objectives.internal import Goal, tune_rule
from steadfit.pipeline._held_out import HeldOut


def decide(goal: Goal, held: HeldOut) -> DecisionRule:
    """Tune the rule that the model will use, on all held-out rows."""
    return _tune(goal, held, held.probabilities, slice(None))


def unseen_predictions(goal: Goal, held: HeldOut) -> Tensor:
    """Predict each fold by a rule that was tuned on the other folds."""
    predictions = torch.zeros_like(held.given)
    for fold in held.fold_masks:
        predictions[fold] = _tune(goal, held, held.unseen, ~fold).predict(held.unseen[fold])
    return predictions


def _tune(goal: Goal, held: HeldOut, probabilities: Tensor, rows: Tensor | slice) -> DecisionRule:
    return tune_rule(
        goal,
        probabilities[rows],
        held.posterior[rows].double(),
        weights=held.weights[rows],
        prior=held.prior,
        fixed=held.tiny,
    )
