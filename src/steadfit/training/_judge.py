"""Scoring the peers on held-out rows."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from steadfit._errors import SteadfitWarning
from steadfit.noise import corrected_confusion
from steadfit.objectives import confusion_matrix
from steadfit.objectives._goal import Goal
from steadfit.training._adversary import attack
from steadfit.training._criterion import cross_entropy, for_each_peer
from steadfit.training._data import Batch, Rows, labels_of
from steadfit.training._peers import Peers
from steadfit.training._settings import Settings
from steadfit.training._weights import Merit
from steadfit.training._world import World

_ATTACK_STEPS = 10  # At least: training against a one-step attack can collapse unseen by it.
_NO_GRADIENT_ROOM = 4  # How many times more rows fit in memory when no graph is kept.


class Verdict(NamedTuple):
    """Each peer's score and its margins on the rules, and the mean confusion if it was counted."""

    scores: list[float]
    margins: list[list[float]]
    confusion: Tensor

    def summary(self, rules: Sequence[str]) -> dict[str, Any]:
        """Give the history's entries. A rule's margin is that of the peer that does worst."""
        summary: dict[str, Any] = {"score": sum(self.scores) / len(self.scores)}
        margins = dict(zip(rules, map(min, zip(*self.margins, strict=True)), strict=True))
        return summary | {"scores": self.scores} | ({"margins": margins} if rules else {})

    def merits(self, *, together: bool) -> list[Merit]:
        """Rank an epoch by how far it misses the rules, then by its score; NaN ranks last."""
        misses = [sum(min(margin, 0.0) for margin in own) for own in self.margins]
        scores = [-math.inf if math.isnan(score) else score for score in self.scores]
        if together:
            return [(sum(misses) / len(misses), sum(scores) / len(scores))] * len(scores)
        return list(zip(misses, scores, strict=True))


@dataclass
class Judge:
    """Gives the verdict on the validation rows: under attack if there is a threat."""

    goal: Goal
    transition: Tensor | None
    settings: Settings
    world: World

    def __call__(self, peers: Peers, rows: Rows) -> Verdict:
        logits, score = self._logits(peers, rows), self.settings.score
        if score is None:
            return self._by_goal(logits, rows)
        if callable(score):
            scores = [float(score(own, rows.targets)) for own in logits]
        else:
            scores = (-self._mean_loss(logits, rows)).tolist()
        return Verdict(scores, [[] for _ in scores], torch.empty(0))

    def _logits(self, peers: Peers, rows: Rows) -> Tensor:
        settings, threat = self.settings, self.settings.threat
        self.world.reseed(settings.seed)  # Every epoch meets the same random starts.
        if threat is None:
            return peers.logits(rows, self.world, _NO_GRADIENT_ROOM * settings.batch_size)

        def attacked(batch: Batch) -> Tensor:
            steps = max(_ATTACK_STEPS, settings.attack_steps)
            return attack(peers, batch.inputs, labels_of(batch.targets), threat, steps=steps)

        return peers.logits(rows, self.world, settings.batch_size, attacked)

    def _by_goal(self, logits: Tensor, rows: Rows) -> Verdict:
        count = partial(confusion_matrix, n_classes=logits.shape[-1], weights=rows.weights)
        confusion = torch.stack([count(rows.targets, own) for own in logits.argmax(-1)])
        if self.transition is not None:
            confusion = corrected_confusion(confusion, self.transition)
        scores, margins = self.goal.score(confusion), self.goal.margins(confusion)
        return Verdict(scores.tolist(), margins.tolist(), confusion.mean(0))

    def _mean_loss(self, logits: Tensor, rows: Rows) -> Tensor:
        loss, device = self.settings.loss or cross_entropy, self.world.device
        losses = for_each_peer(loss, logits.to(device), rows.targets.to(device)).cpu().double()
        weights = torch.ones(len(rows)) if rows.weights is None else rows.weights
        return (losses * weights).sum(1) / weights.sum()


def warn_of_missed_rules(entry: dict[str, Any]) -> None:
    """Say by how much the epoch that was kept falls short of the rules, if it does."""
    margins = entry.get("margins", {})
    if missed := [f"{rule} by {-margin:.3g}" for rule, margin in margins.items() if margin < 0]:
        warnings.warn(
            f"On the validation rows the nearest epoch, {entry['epoch']}, still misses "
            f"{' and '.join(missed)}. Train towards the rules with balance='csst', fine-tune with "
            "steadfit.selmix, or lower them.",
            SteadfitWarning,
            stacklevel=4,
        )
