"""Which rows to hand to a person: those on which a right answer would help the objective most.

A decision rule is the best one for some worth of each outcome, which is its gain matrix times the
exponential of its offsets. So that worth also prices a person's answer, rules included.
"""

from numbers import Real

import numpy as np
import torch
from torch import Tensor

from steadfit._crowded import row_blocks
from steadfit._errors import InputError
from steadfit._pipeline.result import FitResult
from steadfit.objectives import DecisionRule

_QUANTILES = np.linspace(0, 1, 1001)  # Stored models rely on it.


def regrets(rule: DecisionRule, probabilities: Tensor) -> Tensor:
    """For each row, the expected worth of the right answer less that of the prediction."""
    weights = (rule.offsets - rule.offsets.max()).double().exp()
    right = weights if rule.gain is None else weights * rule.gain.diagonal()
    found = [weights[:0]]
    for rows in row_blocks(len(probabilities), len(weights)):
        p = probabilities[rows].double()
        found.append(p @ right - (rule.scores(p).amax(1) - rule.offsets.max()).exp())
    return torch.cat(found)


def regret_quantiles(rule: DecisionRule, probabilities: Tensor) -> Tensor:
    """Of some held-out rows."""
    return torch.tensor(np.quantile(regrets(rule, probabilities).numpy(), _QUANTILES))


def least_regret(result: FitResult, share: float) -> float:
    """The regret that this share of the held-out rows exceeds. So no row depends on its batch."""
    if not isinstance(share, Real) or not 0 <= share <= 1:
        raise InputError(
            f"The share to defer must be from 0 to 1, got {share!r}; for 5% write 0.05."
        )
    if (quantiles := result.predictor.regret_quantiles) is None:
        held = result.require_rows().held
        quantiles = regret_quantiles(result.predictor.decision_rule, held.probabilities)
    if share in (0, 1):
        return -np.inf if share else np.inf
    return float(np.interp(1 - share, _QUANTILES, quantiles.numpy()))


def deferred(rule: DecisionRule, probabilities: Tensor, least: float) -> np.ndarray:
    """Mark the rows above that regret, and those without an answer."""
    return ~(regrets(rule, probabilities) <= least).numpy()
