"""The noise model over out-of-fold logits: its transition matrix, combiner and posterior."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from steadfit._crowded import identity, row_blocks, zeros
from steadfit.noise._combiner import Combiner, with_unmixed
from steadfit.noise._draws import sample_weights
from steadfit.noise._evidence import Evidence, Logits, gather_evidence, log_probs_of
from steadfit.noise._identify import choose_transition, confident_counts, fit_without_overlap
from steadfit.noise._labels import Labels
from steadfit.noise._likelihood import (
    fit_combiner,
    fit_given_labels,
    fit_transition,
    joint_log_probs,
)
from steadfit.noise._tally import count
from steadfit.noise._transition import NEGLIGIBLE, NoiseFit, Source

_ASSUMED_FLIPS = 0.05  # To rank suspects where no flips are seen.
_CHANCE = 2.5  # Standard errors.
_MOST_CELLS = 1_000_000  # Rows times classes; the few parameters need no more.


class Inference(NamedTuple):
    """What the noise model says of each row; `NoiseEstimate` describes the fields."""

    probabilities: Tensor
    posterior: Tensor
    p_wrong: Tensor
    suggested: Tensor


class NoiseModel:
    """One likelihood over logits of shape `(learners, rows, classes)` and the rows' labels."""

    def __init__(self, logits: Logits, labels: Labels) -> None:
        self._logits, self.labels = logits, labels
        self.evidence = gather_evidence(logits, labels)
        size = max(_MOST_CELLS // labels.n_classes, 20 * labels.n_classes)
        shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        self._sample = shuffled[:size].sort().values

    def identify(self) -> tuple[Tensor, Source]:
        """Give T from the best evidence that there is."""
        transition, source = self._transition_from_learners()
        if self.stands_for is None:
            return transition, source
        # Count T, unless the checked rows bear out the learners', which rests on far more rows.
        labels, weights = self.labels, self.stands_for * self._of_given.weights
        counts = count(labels.best, labels.given, labels.n_classes, weights)
        counts *= weights.sum() / weights.square().sum()  # To their effective number (Kish).
        kept = transition.diagonal()
        error = (counts.sum(1) @ (kept * (1 - kept))).sqrt()
        agrees = (counts.trace() - counts.sum(1) @ kept).abs() <= _CHANCE * error
        return transition if source == "estimated" and agrees else fit_transition(counts), "checked"

    def flips_without_overlap(self) -> tuple[Tensor, Tensor] | None:
        """Give T and the prior if no classes overlap; None if nothing was learnt."""
        sample = self._of_given.take(self._sample)
        if (free := fit_without_overlap(sample, self._plain)) is None:
            return None
        return free.transition, sample.mean(sample.log_true(free).exp())

    def rate_among_the_surest(self) -> float:
        """The share of the surest rows whose label is not the predicted class.

        A likelihood with one T reads flips as overlap if the row decides which wrong label it gets.
        This count does not.
        """
        counts = confident_counts(self._of_given.take(self._sample), self._plain)
        return float((counts.sum() - counts.trace()) / counts.sum().clamp(min=1e-12))

    def fit(self, transition: Tensor) -> Combiner:
        """Weigh each learner as it is, and with T undone."""
        return fit_combiner(self._unmixed(self._sample, transition), transition)

    def calibrate(self, transition: Tensor) -> Combiner:
        """Only scale and shift the logits, so that the result can be folded into a network."""
        return fit_combiner(self.evidence.take(self._sample), transition)

    def cross_fit(self, combiner: Combiner, folds: Tensor) -> Tensor:
        """Give p(true | x) for each fold's rows from a combiner fitted to the other folds alone."""
        probabilities, transition = self._room(), combiner.transition
        unmixes = len(combiner.weights) > len(self.evidence.log_probs)
        sample = self._sample
        evidence = self._unmixed(sample, transition) if unmixes else self.evidence.take(sample)
        for fold in folds.unique():
            refitted = fit_combiner(evidence.take(folds[sample] != fold), transition, combiner)
            self._fill(probabilities, refitted, (folds == fold).nonzero()[:, 0])
        return probabilities

    def hedged(
        self, combiner: Combiner, cross_fitted: Tensor, folds: Tensor, learner: int, share: float
    ) -> tuple[Combiner, Tensor]:
        """Take a geometric mean of the stack and of one learner, which is calibrated alone."""
        alone = NoiseModel([self._logits[learner]], self.labels)
        own = alone.calibrate(combiner.transition)
        weights = combiner.weights * (1 - share)
        weights[learner] += share * own.weights[0]
        mean = alone.cross_fit(own, folds).pow_(share).mul_(cross_fitted.pow(1 - share))
        hedged = combiner._replace(weights=weights, bias=combiner.bias.lerp(own.bias, share))
        return hedged, mean.div_(mean.sum(1, keepdim=True))

    def infer(self, combiner: Combiner, source: Source) -> tuple[NoiseFit, Inference]:
        """Apply a fitted combiner to every row."""
        evidence, transition, relabeller = self.evidence, combiner.transition, combiner.relabeller
        log_true = self._log_true(
            combiner._replace(relabeller=None), torch.arange(len(self.labels))
        )
        joint = joint_log_probs(evidence, log_true, evidence.log_transition(transition))
        posterior, own = joint.softmax(1), evidence.own
        if relabeller is not None:
            logits = relabeller.logits(evidence.log_probs, evidence.labels) + evidence.allowed.log()
            posterior = posterior.lerp(logits.softmax(1), combiner.share)
        prior = evidence.mean(posterior, evidence.weights)
        # Checked rows also show the consistent mistakes, which the learners take for right.
        counted = self._of_given.weights * (1 if self.stands_for is None else self.stands_for)
        p_wrong, suggested = posterior.masked_fill(own, 0).sum(1), evidence.top(posterior)[1]
        rate = float(counted @ p_wrong / counted.sum())
        noise = NoiseFit(source, transition, prior, rate)
        informed = noise.matters or relabeller is not None
        if source in ("uncertain", "none"):
            noise = NoiseFit("uncertain" if informed else "none", transition, prior, None)
        if not informed:  # Then q only repeats the label, and the features must decide.
            features = (log_true + evidence.allowed.log()).softmax(1)
            p_wrong = _unexpected(features[own], prior, evidence.labels)
            suggested = evidence.top(features)[1].where(p_wrong > _ASSUMED_FLIPS, evidence.labels)
        elif noise.source == "uncertain" and relabeller is None:
            # A guess at T may have the wrong shape, so how unexpected the label is counts as much.
            surprise = 1 - joint.exp().sum(1)
            p_wrong = p_wrong.lerp(surprise, 0.5 * (evidence.allowed.sum(1) > 1).double())
        probabilities = self._fill(self._room(), combiner, torch.arange(len(self.labels)))
        return noise, Inference(probabilities, evidence.spread(posterior), p_wrong, suggested)

    @cached_property
    def stands_for(self) -> Tensor | None:
        """How many rows each checked row stands for, if they can stand for all."""
        labels = self.labels
        if not (labels.is_checked & ~labels.is_trusted).any():
            return None
        log_given = self.evidence.log_true(self._plain)[self.evidence.own]
        return sample_weights(labels, -log_given)

    @property
    def checks_find_clean(self) -> bool:
        """Whether there is a sample, and next to none of its labels were wrong."""
        if self.stands_for is None:
            return False
        counted = self.stands_for * self._of_given.weights
        return bool(counted[self.labels.is_wrong].sum() < NEGLIGIBLE * counted.sum())

    @cached_property
    def _of_given(self) -> Evidence:
        """Trusted rows have no label of their own, so they say nothing of T."""
        return self.evidence._replace(weights=self.labels.weights * ~self.labels.is_trusted)

    @cached_property
    def _plain(self) -> Combiner:
        return fit_given_labels(self._of_given.take(self._sample))

    def _transition_from_learners(self) -> tuple[Tensor, Source]:
        sample, tiny = self._of_given.take(self._sample), self.labels.tiny
        if not (sample.allowed.sum(1) > 1).any():  # No row is open to doubt.
            return identity(len(tiny)), "none"
        transition, source = choose_transition(sample, self._plain)
        trusting = torch.mul(transition, ~tiny, out=zeros(*transition.shape)).mul_(~tiny[:, None])
        trusting.diagonal().add_(tiny)
        return trusting.div_(trusting.sum(1, keepdim=True)), source

    def _unmixed(self, rows: Tensor, transition: Tensor) -> Evidence:
        evidence = self.evidence.take(rows)
        if evidence.classes is not None:  # Flips among so many go everywhere nearly alike.
            return evidence
        return evidence._replace(log_probs=with_unmixed(evidence.log_probs, transition))

    def _log_true(self, combiner: Combiner, rows: Tensor) -> Tensor:
        chunks = map(self.evidence.take, rows.split(len(self._sample)))
        return torch.cat([chunk.log_true(combiner) for chunk in chunks])

    def _room(self) -> Tensor:
        """For the probability of each row and class, as precise as `Evidence.spread`."""
        dtype = torch.float64 if self.evidence.classes is None else torch.float32
        return zeros(len(self.labels), self.labels.n_classes, dtype=dtype)

    def _fill(self, room: Tensor, combiner: Combiner, rows: Tensor) -> Tensor:
        """Give some rows p(true | x) for every class: a shortlist would betray their labels."""
        for block in row_blocks(len(rows), room.shape[1] * len(self._logits)):
            log_probs = log_probs_of(self._logits, rows[block])
            room[rows[block]] = combiner.log_true(log_probs).exp_()
        return room


def _unexpected(chance: Tensor, shares: Tensor, labels: Tensor) -> Tensor:
    """The chance that a label is wrong, were a few labels drawn anew, all classes alike.

    A rare class gets fewer of them, by its share. Otherwise all its labels would look wrong, as the
    `chance` of such a class is small for any row.
    """
    redrawn = _ASSUMED_FLIPS * shares.clamp(max=0.5 / len(shares))[labels]
    return redrawn * (1 - chance) / ((1 - _ASSUMED_FLIPS) * chance + redrawn).clamp(min=1e-300)
