"""Adversarial training in several geometries, of which the validation rows choose one.

For a linear model, descent in the norm dual to the threat tends to generalise best, but the data
can overrule that, and for networks no rule is known. So they all compete.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from steadfit._learners.descent import adamw
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._network.attack import ModelSelection, decide_under_attack
from steadfit._network.row_network import RowNetwork
from steadfit._network.setup import Setup
from steadfit._progress import progress_bar
from steadfit.attacks import Threat
from steadfit.attacks.internal import linear_robust_logits
from steadfit.geometry import DiagonalLinear, SteepestDescent
from steadfit.noise.internal import Tally
from steadfit.objectives.internal import Goal, interval

_DIAGONAL_SCALE = 0.1  # A small start is what makes a diagonal network's solution sparse.
_ERRORS_IN_INTERVAL = 3.29  # The width of a normal 90% interval.


class Geometry(NamedTuple):
    """A kind of model, an optimiser, and its usual learning rate."""

    model: str
    optimizer: Callable[..., torch.optim.Optimizer]
    rate: float


_coordinate = partial(SteepestDescent, weight_norm=1)
_gradient = partial(SteepestDescent, weight_norm=2, momentum=0.9)
_sign = partial(SteepestDescent, weight_norm=math.inf, momentum=0.9)

# Simplest first, since the first of equals wins. Each rate is only the middle of those that
# `Effort.rates` tries: it is smaller where a step moves every weight by its full size.
_DUAL_TO_LINF = {
    "linear model by coordinate descent": Geometry("linear", _coordinate, 0.3),
    "linear model as a diagonal network": Geometry("diagonal", _gradient, 0.2),
}
_ALWAYS = {
    "linear model by gradient descent": Geometry("linear", _gradient, 0.3),
    "linear model by sign descent": Geometry("linear", _sign, 0.03),
    "linear model by AdamW": Geometry("linear", adamw, 0.05),
    "network by AdamW": Geometry("network", adamw, 0.01),
    "network by sign descent": Geometry("network", _sign, 0.003),
}


class _WorstCase(nn.Module):
    """A linear layer's scores under the worst change, which need no search."""

    def __init__(self, layer: nn.Linear | DiagonalLinear, threat: Threat) -> None:
        super().__init__()
        self.layer, self.threat = layer, threat

    def forward(self, table: Tensor, labels: Tensor) -> Tensor:
        return linear_robust_logits(self.layer.weight, self.layer.bias, table, labels, self.threat)


def geometries(threat: Threat) -> dict[str, Geometry]:
    """The competitors. Gradient descent is the dual of l2, and sign descent that of l1."""
    return (_DUAL_TO_LINF if threat.norm == math.inf else {}) | _ALWAYS


def most_robust(setup: Setup, threat: Threat) -> tuple[RowNetwork, ModelSelection]:
    """Train every geometry, and keep the best by the rules and the objective under attack.

    AdamW is the usual choice, so it gives way only to a lead that chance is unlikely to explain.
    """
    goal, rows = setup.goal, setup.split.validation
    trials = list(product(geometries(threat).items(), setup.effort.rates))
    merits: dict[str, tuple[float, float]] = {}
    kept: dict[str, tuple[RowNetwork, float]] = {}
    with progress_bar("Training against the threat", len(trials)) as advance:
        for (name, geometry), factor in trials:
            network = _train(setup, threat, geometry._replace(rate=factor * geometry.rate))
            tempered = setup.tempered(network)
            held = held_out_as_trained(setup, tempered, rows, 2)
            worst = decide_under_attack(goal, held, tempered, threat, steps=20, rivals=3).worst
            assert worst is not None
            tally = held.tally(worst, held.hard_labels)
            shortfall, score = setup.merit(tally.confusion)
            head_start = _chance_lead(goal, tally) if geometry.optimizer is adamw else 0.0
            merit = shortfall, score + head_start
            if name not in merits or merit > merits[name]:
                merits[name], kept[name] = merit, (network, score)
            advance(1)
    ranked = sorted(merits, key=merits.__getitem__, reverse=True)
    return kept[ranked[0]][0], ModelSelection(goal.name, {name: kept[name][1] for name in ranked})


def _chance_lead(goal: Goal, tally: Tally) -> float:
    """Half the score's standard error: about that of the gap between models that mostly agree."""
    _, low, high = interval(lambda drawn: goal.score(tally.to_confusion(drawn)), tally.counts)
    return float((high - low).nan_to_num()) / _ERRORS_IN_INTERVAL / 2


def held_out_as_trained(
    setup: Setup, tempered: RowNetwork, rows: Tensor, n_folds: int
) -> OutOfFold:
    """The network's own probabilities: a calibration on clean rows would move its borders."""
    logits = setup.scores(tempered, rows)
    own, held = logits.softmax(1).float(), setup.calibrate(logits, rows, n_folds)[1]
    return replace(held, probabilities=own, cross_fitted=own, table=setup.inputs.table[rows])


def _train(setup: Setup, threat: Threat, geometry: Geometry) -> RowNetwork:
    labels, rows = setup.dataset.labels.best, setup.split.validation
    worth = setup.dataset.labels.weights[rows] * setup.offsets.exp()[labels[rows]]
    options: dict[str, Any] = {
        "optimizer": partial(geometry.optimizer, lr=geometry.rate),
        # What the scores are trained for: accuracy, with the classes weighted as the offsets say.
        "score": lambda scores, targets: worth[scores.argmax(1) == targets].sum(),
    }
    if geometry.model == "network":
        network = setup.new_network(ramps=False)  # A steep ramp is what an attacker looks for.
        steps, fixmatch = setup.effort.attack_steps, setup.unlabelled is not None
        setup.train(network, threat=threat, attack_steps=steps, fixmatch=fixmatch, **options)
        return network

    shape = setup.standardiser.width, len(setup.noise.prior)
    network = RowNetwork(shape).rescaled(0, torch.zeros(shape[1]))
    diagonal = geometry.model == "diagonal"
    layer = DiagonalLinear(*shape, scale=_DIAGONAL_SCALE) if diagonal else network.head
    with_labels = partial(setup.collate, inputs=lambda at: (setup.inputs.table[at], labels[at]))
    setup.train(_WorstCase(layer, threat), collate=with_labels, **options)
    network.head.load_state_dict({"weight": layer.weight, "bias": layer.bias})
    return network
