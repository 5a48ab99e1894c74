"""Aiming above the rules' floors: a rule that touches its floor misses it on half of all samples.

A margin has a price, which is the share of the objective's lead over guessing that it gives up.
With no limit on that, any recall could be proved by a model that always names its class.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from steadfit._learners.out_of_fold import OutOfFold
from steadfit._network.attack import Decision
from steadfit.noise.internal import Tally
from steadfit.objectives import confusion_matrix
from steadfit.objectives.internal import Goal, rule_figures, with_floor

_TRIES = 5  # Each tunes the rule again in every fold.
_SPARE = 1.25  # Aim this many times the bound's distance from the value above the floor.
_MOST_ROOM = 0.8  # Of the room above a floor, the share that a margin may take.
# The highest price of a margin that proves nothing, of one that proves a rule, and of one that
# proves it by labels with a stated or estimated rate of noise.
_CHEAP, _DEAR, _DEAR_IF_NOISY = 0.1, 0.4, 0.2
_JUDGED_BY = [0, 3, 2]  # Of a rule's figures: its value, lower bound and high end.


class _Tried(NamedTuple):
    decision: Decision
    aims: Tensor
    figures: Tensor  # A row for each of `_JUDGED_BY`, and a column for each rule.
    price: float


def with_margin(goal: Goal, held: OutOfFold, touching: Decision) -> Decision:
    """Raise the floors that the tuning aims at, until the real ones lie below their 90% bounds.

    Where the given labels are in doubt, the posterior steers. They still give the verdict, so the
    margin then widens until they prove a rule. It may cost less where their noise is known.
    """
    by_labels, price = partial(_by_labels, goal, held), partial(_price, goal, held, touching)
    if held.measured_by or not (held.noise.matters or held.noise.source == "uncertain"):
        return _climb(goal, held, touching, by_labels, price)
    steered = _climb(goal, held, touching, partial(_by_posterior, goal, held), price)
    dearest = _DEAR if held.noise.source == "uncertain" else _DEAR_IF_NOISY
    return _climb(goal, held, steered, by_labels, price, proof_only=True, dearest=dearest)


def _climb(
    goal: Goal,
    held: OutOfFold,
    start: Decision,
    judge: Callable[[Tensor], Tensor],
    price: Callable[[Tensor], float],
    *,
    proof_only: bool = False,
    dearest: float = _DEAR,
) -> Decision:
    """The tuning counts with q, which may be off, so `judge` has the last word on how far to go."""
    floors, boldness = goal.thresholds, 1.0
    widest = _MOST_ROOM * (1 - floors)
    best = last = _Tried(start, floors, judge(start.predictions), price(start.predictions))
    for _ in range(_TRIES):
        value, low, _ = last.figures
        provable = (value - low <= _SPARE * widest) & (low < floors)
        margin = torch.where(provable, _SPARE * (value - low), (value - low) / 2).minimum(widest)
        lack = (floors + margin - value).nan_to_num(0) * (provable if proof_only else low < floors)
        if (lack < 1e-3).all():
            break
        reached = goal.rule_values(_with_q(held, last.decision.predictions).confusion)
        reached = reached.nan_to_num(0).maximum(last.aims)
        aims = last.aims.where(lack <= 0, (reached + boldness * lack).minimum((reached + 3) / 4))
        aimed = replace(goal, require=tuple(map(with_floor, goal.require, aims.tolist())))
        if (rule := held.tune(aimed, headroom=False)).shortfall:
            boldness /= 2
            continue
        predictions = held.predict(aimed, headroom=False)
        decision = start._replace(decision_rule=rule, predictions=predictions)
        tried = _Tried(decision, aims, judge(predictions), price(predictions))
        if _is_worth_it(tried, best, floors, dearest, proof_only=proof_only):
            best = last = tried
        elif provable.any() and tried.price <= dearest:
            last = tried  # The next step may be.
        else:
            boldness /= 2
    return best.decision


def _is_worth_it(
    tried: _Tried, best: _Tried, floors: Tensor, dearest: float, *, proof_only: bool
) -> bool:
    reaches, proves, not_missed = (
        (tried.figures >= floors).sum(1) - (best.figures >= floors).sum(1)
    ).tolist()
    if proof_only:
        return proves > 0 and tried.price <= dearest
    # A precision rests on fewer rows as it rises, so its low end can fall.
    surer = bool((tried.figures[1] - best.figures[1]).nansum() >= 0)
    most = dearest if proves > 0 or (reaches > 0 and surer) else _CHEAP if surer else -1
    return not_missed > 0 or tried.price <= most


def _price(goal: Goal, held: OutOfFold, touching: Decision, predictions: Tensor) -> float:
    if not goal.scorable:
        return 0.0
    before, after = (_with_q(held, x).confusion for x in (touching.predictions, predictions))
    lead = goal.score(before) - goal.score(before.sum(1).outer(before.sum(0)))
    return float((goal.score(before) - goal.score(after)) / lead.clamp(min=1e-9))


def _with_q(held: OutOfFold, predictions: Tensor) -> Tally:
    labels = held.counted
    shares = confusion_matrix(held.posterior, predictions, labels.n_classes, weights=labels.weights)
    return Tally(shares * len(labels) / held.design_effect)


def _by_posterior(goal: Goal, held: OutOfFold, predictions: Tensor) -> Tensor:
    return rule_figures(goal, *_with_q(held, predictions)).T[_JUDGED_BY]


def _by_labels(goal: Goal, held: OutOfFold, predictions: Tensor) -> Tensor:
    """The rules' figures as their verdicts will have them."""
    kind = held.rule_labels
    if kind == "checked" and held.sample is not None and not held.sample.is_census:
        return held.measure(predictions).rules(goal).T[_JUDGED_BY]
    return rule_figures(goal, *held.tally(predictions, kind)).T[_JUDGED_BY]
