"""SelMix's rounds: measure on validation rows, choose pairs of classes, train on their mixes."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from steadfit._progress import progress_bar
from steadfit.noise.internal import forget_rates
from steadfit.objectives import balanced_accuracy
from steadfit.objectives.internal import (
    LEAST_MIX,
    Goal,
    Policy,
    instant_multipliers,
    logit_gradient,
    pair_chances,
    pair_gains,
    ratio,
    shares,
    shortfall,
    soft_targets,
)
from steadfit.training._augment import Augment
from steadfit.training._data import Rows
from steadfit.training._noisy_rows import NoisyRows
from steadfit.training._peers import Peers
from steadfit.training._selmix_network import SplitNetwork
from steadfit.training._weights import Best

_LOGIT_STEP = 1.0  # By default, how far a full step on one row moves that row's own logit.
_LEAST_RECALL = 1 / 3  # Of the mean recall: a class below it has the gain that it would have there.


@dataclass
class Rounds:
    """One fine-tuning run."""

    network: SplitNetwork
    goal: Goal
    data: NoisyRows
    validation: NoisyRows
    unlabelled: Rows | None
    policy: Policy
    augment: Augment | None
    steps: int

    def __post_init__(self) -> None:
        logits = self.network.logits
        # Training rows are run through the model beforehand only if their labels are in doubt.
        self.pools = self.data.membership(lambda: logits(self.data.rows))
        self.members = self.validation.membership(lambda: logits(self.validation.rows))
        self.headroom = self.validation.headroom(self.goal)

    def default_rate(self) -> float:
        """A step on features f moves their logits by lr (|f|^2 + 1), so the rate undoes that."""
        features = self.network.features(self.validation.rows).float()
        return _LOGIT_STEP / (features.square().sum(1).mean().item() + 1)

    def run(self, rounds: int, lr: float) -> tuple[list[dict[str, Any]], int]:
        """Fine-tune, end with the best round's weights, and give the history and that round."""
        optimizer = self.network.optimizer(lr)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, rounds * self.steps)
        best, history = Best(Peers([self.network.tuned])), []
        try:
            with progress_bar("SelMix", rounds) as advance:
                for done in range(rounds + 1):
                    predictions = self.network.logits(self.validation.rows).argmax(1)
                    confusion = self._confusion(predictions)
                    score, margins = self.goal.score(confusion).item(), self.goal.margins(confusion)
                    by_rule = dict(zip(self.goal.rules, margins.tolist(), strict=True))
                    history.append({"round": done, "score": score, "margins": by_rule})
                    best.offer([self._merit(confusion, score)], done)
                    if done < rounds:
                        self._train(self._gain(confusion), optimizer, schedule)
                        advance(1)
        finally:  # Even an interrupted run leaves the best model so far.
            if best.weights:
                best.apply()
            optimizer.zero_grad()
            self.network.forget()
        return history, best.epochs[0]

    def _confusion(self, predictions: Tensor) -> Tensor:
        """The corrected confusion matrix, steadied by one counted with the start's posterior.

        The correction is very rough for a rare class, whose label is mostly on other classes' rows.
        So each class relies on it only as far as its label is right.
        """
        validation = self.validation
        corrected = validation.confusion(predictions)
        if validation.transition is None:
            return corrected
        counted = shares(self.members.T @ soft_targets(predictions, validation.n_classes))
        wrong = forget_rates(validation.transition, counted.sum(1))
        return shares(corrected.lerp(counted, wrong[:, None]))

    def _merit(self, confusion: Tensor, score: float) -> tuple[float, float]:
        """Rank by the shortfall on the rules, with half their headroom, and then by the score."""
        lack = shortfall(self.goal, confusion, self.headroom / 2)
        return -lack.item(), -math.inf if math.isnan(score) else score

    def _gain(self, confusion: Tensor) -> Tensor:
        features = self.network.features(self.validation.rows)
        prototypes = ratio(self.members, self.members.sum(0)).T @ features.cpu().double()
        with torch.no_grad():
            logits = self.network.head(prototypes.to(features)).cpu().double()
        if self.network.layer.bias is not None:  # The weight of a feature that is always 1.
            prototypes = pad(prototypes, (0, 1), value=1)
        multipliers = instant_multipliers(self.goal, confusion, headroom=self.headroom)
        least = _LEAST_RECALL * balanced_accuracy(confusion).item()
        direction = logit_gradient(self.goal, confusion, *multipliers, least_recall=least)
        return pair_gains(direction, prototypes, logits)

    def _train(
        self,
        gain: Tensor,
        optimizer: torch.optim.Optimizer,
        schedule: torch.optim.lr_scheduler.LRScheduler,
    ) -> None:
        """Take a round's steps on rows of class i mixed with rows of class j, labelled i."""
        partners, partner_pools = self.data.rows, self.pools
        if self.unlabelled is not None:  # A wrong guess is a poor partner, but never a target.
            guesses = self.network.logits(self.unlabelled).argmax(1)
            partners, partner_pools = self.unlabelled, soft_targets(guesses, len(gain))
        possible = self.pools.any(0)[:, None] & partner_pools.any(0)
        chances, size = pair_chances(gain, possible, self.policy), self.network.batch_size
        pairs = chances.flatten().multinomial(self.steps * size, replacement=True)
        labels, others = pairs // len(gain), pairs % len(gain)
        firsts = self.network.stream(
            self.data.rows, draw_rows(self.pools, labels).split(size), self.augment
        )
        seconds = self.network.stream(
            partners, draw_rows(partner_pools, others).split(size), self.augment
        )
        for first, second, targets in zip(firsts, seconds, labels.split(size), strict=True):
            mixed = second.lerp(first, first.new_empty(size, 1).uniform_(LEAST_MIX, 1))
            optimizer.zero_grad()
            cross_entropy(self.network.head(mixed), targets.to(mixed.device)).backward()
            optimizer.step()
            schedule.step()
        self.network.forget()


def draw_rows(pools: Tensor, classes: Tensor) -> Tensor:
    """Draw a row for each of `classes`, in proportion to `pools[row, class]`."""
    rows = torch.empty_like(classes)
    for label in classes.unique():
        wanted = classes == label
        rows[wanted] = pools[:, label].multinomial(int(wanted.sum()), replacement=True)
    return rows
