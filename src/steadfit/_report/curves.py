"""The report's curves: precision against recall, calibration, and the worth of a person's help."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from steadfit._crowded import CROWDED
from steadfit._learners.out_of_fold import LabelKind
from steadfit._pipeline.defer import regrets
from steadfit._pipeline.result import FitResult

Points = list[tuple[float, float]]

_MOST_CLASSES = 3
_STEPS, _BINS = 60, 8
_DEFERRED = (0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
_LEAST_BIN = 0.004  # Of the rows.


class TradeOff(NamedTuple):
    """One class's recall and precision at each threshold, and where the model's rule lies."""

    position: int
    points: Points
    own: tuple[float, float]


class Curves(NamedTuple):
    """All are of the held-out rows, under the final decision rule.

    Attributes:
        labels: What they were counted with.
        trade_offs: For the classes that rules name, or else the rarest.
        calibration: The mean probability in each bin, and how often the class was the true one.
        of_class: The class of those probabilities; None for each row's likeliest.
        deferral: The objective for each share of the rows that a person decides.
    """

    labels: LabelKind
    trade_offs: list[TradeOff]
    calibration: Points
    of_class: int | None
    deferral: Points


class Threshold(NamedTuple):
    """How the decision rule treats a class.

    Attributes:
        position: The class.
        weight: What its probability is multiplied by; the least is 1.
        flagged: The share of the held-out rows on which it is named.
    """

    position: int
    weight: float
    flagged: float


def thresholds(result: FitResult) -> list[Threshold]:
    """The classes that the rule favours most come first."""
    offsets = result.predictor.decision_rule.offsets
    weights = (offsets - offsets.min()).exp().tolist()
    flagged = np.array(result.performance.assessments[0].confusion).sum(0).tolist()
    found = map(Threshold, range(len(weights)), weights, flagged)
    return sorted(found, key=lambda each: (-each.weight, each.flagged))


def binary_threshold(result: FitResult, position: int) -> float:
    """Of two classes, the probability from which this one is named."""
    chances = torch.linspace(-16, 16, 32001).double().sigmoid()
    both = torch.stack([1 - chances, chances][:: 1 if position else -1], 1)
    named = result.predictor.decision_rule.predict(both) == position
    return float(chances[named].min()) if named.any() else 1.0


def curves(result: FitResult) -> Curves | None:
    """None without the held-out rows, and among crowded classes."""
    goal, rule = result.predictor.goal, result.predictor.decision_rule
    if result.rows is None or len(goal.classes) > CROWDED:
        return None
    held, kind = result.rows.held, result.performance.assessments[0].labels
    kind = kind if kind == held.measured_by else "given"
    p, predictions = held.cross_fitted.double(), rule.predict(held.cross_fitted)
    if kind == "checked":
        mass = held.measure(predictions).mass
    else:
        labels = held.counted
        weights = labels.weights * (labels.is_trusted == (kind == "trusted"))
        mass = (
            one_hot(labels.best if kind == "trusted" else labels.given, p.shape[1])
            * weights[:, None]
        )
    counted = mass.sum(1) > 0
    p, predictions, mass = p[counted], predictions[counted], mass[counted] / mass.sum()
    named = [
        at for each in goal.require for at in goal.groups(each).any(0).nonzero()[:, 0].tolist()
    ]
    rarest = [
        at for at in np.argsort(goal.counts, kind="stable").tolist() if at not in goal.ignored
    ]
    shown = [at for at in dict.fromkeys(named + rarest) if mass[:, at].sum() > 0]
    shown = shown[: 1 if p.shape[1] == 2 else _MOST_CLASSES]
    of_class = shown[0] if p.shape[1] == 2 and shown else None
    order, deferral = regrets(rule, p).argsort(descending=True, stable=True), []
    for share in _DEFERRED if goal.scorable else ():
        by_person, by_model = order.tensor_split([round(share * len(order))])
        confusion = (
            mass[by_person].sum(0).diag().index_add(0, predictions[by_model], mass[by_model])
        )
        deferral.append((share, float(goal.score(confusion.T.clamp(min=0)))))
    trade_offs = [_trade_off(p, predictions, mass, position) for position in shown]
    deferral = deferral if np.isfinite(deferral).all() else []
    return Curves(kind, trade_offs, _calibration(p, mass, of_class), of_class, deferral)


def _trade_off(p: Tensor, predictions: Tensor, mass: Tensor, position: int) -> TradeOff:
    true, rows = mass[:, position], mass.sum(1)
    order = p[:, position].argsort(descending=True, stable=True)
    hits, flagged = true[order].cumsum(0), rows[order].cumsum(0)
    levels = true.sum() * torch.linspace(1 / _STEPS, 1 - 1e-9, _STEPS)
    places = torch.searchsorted(hits.cummax(0).values, levels).clamp(max=len(hits) - 1).unique()
    points = torch.stack([hits / true.sum(), hits / flagged], 1)[places].clamp(0, 1)
    named = predictions == position
    own = (
        (true[named].sum() / torch.stack([true.sum(), rows[named].sum()])).nan_to_num(1).clamp(0, 1)
    )
    return TradeOff(position, list(map(tuple, points.tolist())), (float(own[0]), float(own[1])))


def _calibration(p: Tensor, mass: Tensor, of_class: int | None) -> Points:
    classes = p.argmax(1, keepdim=True) if of_class is None else torch.full((len(p), 1), of_class)
    stated, true = (each.gather(1, classes)[:, 0] for each in (p, mass))
    bins, rows = (stated * _BINS).long().clamp(max=_BINS - 1), mass.sum(1)
    sums = torch.stack([bins.bincount(each) for each in (rows * stated, true, rows)], 1)
    sums = sums[(sums[:, 2] >= _LEAST_BIN) & (bins.bincount() >= 10)]
    return list(map(tuple, (sums[:, :2] / sums[:, 2:]).clamp(0, 1).tolist()))
