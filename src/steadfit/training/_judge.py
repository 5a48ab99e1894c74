"""Scoring the peers on held-out rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from steadfit.noise import corrected_confusion
from steadfit.objectives import confusion_matrix
from steadfit.objectives.internal import Goal, Verdict, shortfall
from steadfit.training._adversary import attack
from steadfit.training._criterion import cross_entropy, for_each_peer
from steadfit.training._data import Minibatch, Rows, labels_of
from steadfit.training._noisy_rows import NoisyRows
from steadfit.training._peers import Peers
from steadfit.training._settings import Settings
from steadfit.training._weights import Merit
from steadfit.training._world import World

_ATTACK_STEPS = 10  # At least: training against a one-step attack can collapse unseen by it.
_NO_GRADIENT_ROOM = 4  # How many times more rows fit in memory when no graph is kept.


class EpochScores(NamedTuple):
    """Each peer's score, margins and shortfall on the rules; the mean confusion if counted."""

    scores: list[float]
    margins: list[list[float]]
    shortfalls: list[float]
    confusion: Tensor

    def summary(self, rules: Sequence[str]) -> dict[str, Any]:
        """Give the history's entries. A rule's margin is that of the peer that does worst."""
        summary: dict[str, Any] = {"score": sum(self.scores) / len(self.scores)}
        margins = dict(zip(rules, map(min, zip(*self.margins, strict=True)), strict=True))
        return summary | {"scores": self.scores} | ({"margins": margins} if rules else {})

    def merits(self, *, together: bool) -> list[Merit]:
        """Rank an epoch by how far it misses the rules, then by its score; NaN ranks last."""
        misses = [-lack for lack in self.shortfalls]
        scores = [-math.inf if math.isnan(score) else score for score in self.scores]
        if together:
            return [(sum(misses) / len(misses), sum(scores) / len(scores))] * len(scores)
        return list(zip(misses, scores, strict=True))


class Judge:
    """Marks each epoch and judges the rules at the end: under attack if there is a threat.

    Attributes:
        steering: The validation rows that mark the epochs.
        unseen: The rows on which the rules are judged: the test rows, or else some set aside.
        headroom: How far above its floor to aim each constraint.
    """

    def __init__(
        self,
        goal: Goal,
        validation: Rows,
        transition: Tensor | None,
        settings: Settings,
        world: World,
    ) -> None:
        self.goal, self.settings, self.world = goal, settings, world
        self.steering = self.unseen = NoisyRows.unchecked(validation, len(goal.classes), transition)
        if settings.test is not None:
            self.unseen = NoisyRows.unchecked(settings.test, len(goal.classes), None)
        elif goal.require:
            self.steering, self.unseen = self.steering.set_aside(settings.seed)
        if isinstance(settings.noise, str):  # An estimated T may choose the epoch, but not judge.
            self.unseen = replace(self.unseen, transition=None)
        self.headroom = self.steering.headroom(goal)

    def rules(self, peers: Peers) -> tuple[Verdict, ...]:
        """Judge the peers' mean probabilities by each rule."""
        if not self.goal.require:
            return ()
        predictions = self._logits(peers, self.unseen.rows).softmax(-1).mean(0).argmax(-1)
        return self.unseen.verdicts(self.goal, predictions)

    def __call__(self, peers: Peers) -> EpochScores:
        rows = self.steering.rows
        logits, score = self._logits(peers, rows), self.settings.score
        if score is None:
            return self._by_goal(logits, rows)
        if callable(score):
            scores = [float(score(own, rows.targets)) for own in logits]
        else:
            scores = (-self._mean_loss(logits, rows)).tolist()
        return EpochScores(scores, [[] for _ in scores], [0.0] * len(scores), torch.empty(0))

    def _logits(self, peers: Peers, rows: Rows) -> Tensor:
        settings, threat = self.settings, self.settings.threat
        self.world.reseed(settings.seed)  # Every epoch meets the same random starts.
        if threat is None:
            return peers.logits(rows, self.world, _NO_GRADIENT_ROOM * settings.batch_size)

        def attacked(batch: Minibatch) -> Tensor:
            steps = max(_ATTACK_STEPS, settings.attack_steps)
            return attack(peers, batch.inputs, labels_of(batch.targets), threat, steps=steps)

        return peers.logits(rows, self.world, settings.batch_size, attacked)

    def _by_goal(self, logits: Tensor, rows: Rows) -> EpochScores:
        count = partial(confusion_matrix, n_classes=logits.shape[-1], weights=rows.weights)
        confusion = torch.stack([count(rows.targets, own) for own in logits.argmax(-1)])
        if self.steering.transition is not None:
            confusion = corrected_confusion(confusion, self.steering.transition)
        scores, margins = self.goal.score(confusion), self.goal.margins(confusion)
        lacks = shortfall(self.goal, confusion, self.headroom / 2)
        return EpochScores(scores.tolist(), margins.tolist(), lacks.tolist(), confusion.mean(0))

    def _mean_loss(self, logits: Tensor, rows: Rows) -> Tensor:
        loss, device = self.settings.loss or cross_entropy, self.world.device
        losses = for_each_peer(loss, logits.to(device), rows.targets.to(device)).cpu().double()
        weights = torch.ones(len(rows)) if rows.weights is None else rows.weights
        return (losses * weights).sum(1) / weights.sum()
