"""Aiming above the rules' floors: a rule that touches its floor misses it on half of all samples.

A margin has a price, which is the share of the objective's lead over guessing that it gives up.
With no limit on that, any recall could be proved by a model that always names its class.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from torch import Tensor

from steadfit._learners.out_of_fold import OutOfFold
from steadfit._network.attack import Decision
from steadfit.noise.internal import Tally
from steadfit.objectives import confusion_matrix
from steadfit.objectives.internal import Goal, rule_figures, with_floor

_TRIES = 8  # Each tunes the rule again in every fold.
_SPARE = 1.25  # Aim this many times the bound's distance from the value above the floor.
_STRIDE = 1 / 3  # Of the room above an aim, the most that one step takes.
_LEAST_STEP = 1e-4  # A smaller one would seldom move a row.
_LEAST_BOLDNESS = 0.25  # A step that costs too much is halved, down to this share.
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
    floors, climb = goal.thresholds, partial(_climb, goal, held, touching)
    in_doubt = not held.measured_by and (held.noise.matters or held.noise.source == "uncertain")
    best, *wider = climb(_by_posterior if in_doubt else _by_labels, touching, floors)
    for tried in wider:
        best = tried if _is_worth_it(tried, best, floors) else best
    if not in_doubt:
        return best.decision
    dearest = _DEAR if held.noise.source == "uncertain" else _DEAR_IF_NOISY
    tries = climb(_by_labels, best.decision, best.aims)
    affordable = [next(tries), *takewhile(lambda each: each.price <= dearest, tries)]
    return max(affordable, key=lambda each: int((each.figures[1] >= floors).sum())).decision


def _climb(
    goal: Goal,
    held: OutOfFold,
    touching: Decision,
    judge: Callable[[Goal, OutOfFold, Tensor], Tensor],
    start: Decision,
    aims: Tensor,
) -> Iterator[_Tried]:
    """Give `start`, and then ever wider margins, until every rule is proved or they cost too much.

    The tuning counts with q, which may be off, so `judge` has the last word on how far to go. The
    steps are short, since a precision's bound falls again once few rows are left.
    """

    def judged(decision: Decision, aims: Tensor) -> _Tried:
        figures = judge(goal, held, decision.predictions)
        return _Tried(decision, aims, figures, _price(goal, held, touching, decision.predictions))

    floors, boldness = goal.thresholds, 1.0
    yield (last := judged(start, aims))
    for _ in range(_TRIES):
        value, low, high = last.figures
        reached = goal.rule_values(_with_q(held, last.decision.predictions).confusion)
        reached = reached.nan_to_num(0).maximum(last.aims)
        lack = (floors + _SPARE * (value - low) - value).minimum(_STRIDE * (1 - reached))
        if not (rising := (low < floors) & (lack > _LEAST_STEP)).any():
            return
        aims = (reached + boldness * lack).where(rising, last.aims)
        aimed = replace(goal, require=tuple(map(with_floor, goal.require, aims.tolist())))
        if (rule := held.tune(aimed, headroom=False)).shortfall:
            boldness /= 2
            continue
        predictions = held.predict(aimed, headroom=False)
        yield (tried := judged(start._replace(decision_rule=rule, predictions=predictions), aims))
        if tried.price <= _DEAR or (high < floors).any():  # A missed rule comes before any price.
            last = tried
        elif (boldness := boldness / 2) < _LEAST_BOLDNESS:
            return


def _is_worth_it(tried: _Tried, best: _Tried, floors: Tensor) -> bool:
    reaches, proves, not_missed = (
        (tried.figures >= floors).sum(1) - (best.figures >= floors).sum(1)
    ).tolist()
    value, low, _ = best.figures
    # A precision rests on fewer rows as it rises, so its low end can fall.
    surer = bool((tried.figures[1] - low).nansum() >= 0)
    thin = bool(((value + low) / 2 < floors).any())  # Short of a proof, half a margin will do.
    most = _DEAR if proves > 0 or (reaches > 0 and surer) else _CHEAP if surer and thin else -1
    return not_missed > 0 or tried.price <= most


def _price(goal: Goal, held: OutOfFold, touching: Decision, predictions: Tensor) -> float:
    if not goal.scorable:
        return 0.0
    before, after = (_with_q(held, x).confusion for x in (touching.predictions, predictions))
    lead = goal.score(before) - goal.score(before.sum(1).outer(before.sum(0)))
    return float((goal.score(before) - goal.score(after)) / lead.clamp(min=1e-9))


def _with_q(held: OutOfFold, predictions: Tensor, power: int = 1) -> Tally:
    """Add up a power of the rows' weights, each spread over the classes by its posterior."""
    weights, n_classes = held.counted.weights**power, held.labels.n_classes
    shares = confusion_matrix(held.posterior, predictions, n_classes, weights=weights)
    return Tally(shares * weights.sum())


def _by_posterior(goal: Goal, held: OutOfFold, predictions: Tensor) -> Tensor:
    squares = _with_q(held, predictions, 2).counts.sum(1)
    tally = _with_q(held, predictions).effective(squares)
    tally = tally.thinned(held.effects(predictions, "given"))
    return rule_figures(goal, *tally).T[_JUDGED_BY]


def _by_labels(goal: Goal, held: OutOfFold, predictions: Tensor) -> Tensor:
    """The rules' figures as their verdicts will have them."""
    kind = held.rule_labels
    if kind == "checked" and held.sample is not None and not held.sample.is_census:
        return held.measure(predictions).rules(goal).T[_JUDGED_BY]
    return rule_figures(goal, *held.tally(predictions, kind)).T[_JUDGED_BY]
