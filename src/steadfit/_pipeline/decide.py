"""Step 4: the decision rule, with enough margin over each floor to prove it where that can be."""

from dataclasses import replace
from itertools import combinations

import torch
from torch import Tensor

from steadfit._learners.out_of_fold import OutOfFold
from steadfit._network.attack import Decision, decide_under_attack
from steadfit._network.model import NetworkModel
from steadfit._network.threat import ColumnThreat
from steadfit._progress import progress_bar
from steadfit.noise.internal import Tally
from steadfit.objectives import Requirement, confusion_matrix
from steadfit.objectives.internal import Goal, rule_figures

_TRIES = 4
_SPARE = 1.25  # Aim this many times the interval's lower half above the floor.
# A proof is not worth any price: the margin is at most so many points, and this share of the room.
_WIDEST_MARGIN, _MOST_ROOM = 0.12, 0.8


def decide(goal: Goal, held: OutOfFold, model: object, threat: ColumnThreat | None) -> Decision:
    """Tune on the held-out rows; under a threat, on what an attack on the model makes of them."""
    with progress_bar("Tuning the decision rule"):
        if threat is not None:
            assert isinstance(model, NetworkModel)
            return decide_under_attack(
                goal, held, model.network, threat.on_table(model.standardiser)
            )
        rule, predictions = held.tune(goal, headroom=False), held.predict(goal, headroom=False)
        if rule.shortfall or not goal.require:
            return Decision(rule, predictions)
        return _with_margin(goal, held, Decision(rule, predictions, touching=predictions))


def _with_margin(goal: Goal, held: OutOfFold, best: Decision) -> Decision:
    """Raise the floors that the tuning aims at, until the real ones lie below their intervals.

    A rule tuned to touch its floor misses it on half of all fresh samples. The tuning counts with
    q, which may be off, so the checked or trusted labels have the last word on how far to go.
    """
    floors, aims, boldness = goal.thresholds, goal.thresholds, 1.0
    widest = (_MOST_ROOM * (1 - floors)).clamp(max=_WIDEST_MARGIN)
    for _ in range(_TRIES):
        by_q = _counted_with_q(held, best.predictions)
        value, low = _judged(goal, held, best.predictions, by_q)
        provable = value - low <= _SPARE * widest
        margin = torch.where(provable, _SPARE * (value - low), (value - low) / 2).minimum(widest)
        lack = (floors + margin - value).nan_to_num(0) * (low < floors)
        if (lack < 1e-3).all():
            break
        reached = goal.rule_values(by_q.confusion).nan_to_num(0).maximum(aims)
        raised = aims.where(lack <= 0, (reached + boldness * lack).minimum((reached + 3) / 4))
        rules = zip(goal.require, raised.tolist(), strict=True)
        aimed = replace(goal, require=tuple(Requirement(r.metric, r.classes, x) for r, x in rules))
        if (rule := held.tune(aimed, headroom=False)).shortfall:
            boldness /= 2
        else:
            predictions = held.predict(aimed, headroom=False)
            aims, best = raised, best._replace(decision_rule=rule, predictions=predictions)
    return best


def _counted_with_q(held: OutOfFold, predictions: Tensor) -> Tally:
    labels, posterior = held.labels, held.posterior
    shares = confusion_matrix(posterior, predictions, labels.n_classes, weights=labels.weights)
    return Tally(shares * len(labels) / held.design_effect)


def _judged(goal: Goal, held: OutOfFold, predictions: Tensor, by_q: Tally) -> tuple[Tensor, Tensor]:
    """Each rule's value and the low end of its interval. Wrong labels must not steer."""
    kind = held.rule_labels
    if kind == "checked" and held.sample is not None and not held.sample.is_census:
        value, low, _ = held.sample.measure(held.labels, predictions).rules(goal).T
        return value, low
    doubted = held.measured_by is None and (held.noise.matters or held.noise.source == "uncertain")
    tally = by_q if doubted else held.tally(predictions, kind)
    value, low, _ = rule_figures(goal, *tally).T
    return value, low


def unmet_rules(goal: Goal, held: OutOfFold, decision: Decision, *, attacked: bool) -> list[str]:
    """Say which rules no decision rule meets, alone or together."""
    shortfall = decision.decision_rule.shortfall

    def lacks(*rules: Requirement) -> bool:
        return bool(held.tune(replace(goal, require=rules), headroom=False).shortfall)

    if shortfall and len(goal.require) > 1 and not attacked and not any(map(lacks, goal.require)):
        pairs = (pair for pair in combinations(goal.require, 2) if lacks(*pair))
        names = " and ".join(map(str, next(pairs, goal.require)))
        return [
            f"{names} can each be met, but cannot be met together. This is the nearest model. "
            "Lower one of those floors, or add rows or columns."
        ]
    return [
        f"{text} cannot be met{' under attack' if attacked else ''}. This is the nearest model, "
        f"which falls short by {100 * gap:.1f} points on the rows it was tuned on. Lower the "
        "floor, or add rows or columns."
        for text, gap in shortfall.items()
    ]
