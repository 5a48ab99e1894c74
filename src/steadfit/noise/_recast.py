"""Learning from checked rows how consistent mistakes are undone.

A transition matrix takes a wrong label for an accident. People and rules err on the same kind of
row each time, so the learners predict the mistakes, and the likelihood of the given labels favours
those that do it best. Here p(true | x, given) is fitted to the checked rows alone, and

    p(true | x) = sum over labels of p(label | x) p(true | x, label).

Suspects are picked by x and the given label, so checking them first does not bias that fit.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from steadfit.noise._estimate import NoiseEstimate
from steadfit.noise._likelihood import Evidence, Fit, blend_log_probs, fit_given_labels
from steadfit.noise._minimise import minimise, normal_cost

_LEAST_WRONG = 5
_LEAST_UNSUSPECTED = 5
_MOST_CLASSES = 100  # Two parameters have a cell for each pair of classes.
_MOST_ROWS = 20_000  # For the blend of the given labels, which has few parameters.
_USUAL_TRUST = 2.0  # What the given label adds to its own class's logit, before any check.
_SPREADS = (1.0, 1.0, 1.0, 0.15, 2.0, 1.0)  # Of the priors, in the order of `_fit`'s parameters.


class Recast(NamedTuple):
    """The logits of the true class are `blend . learners + bias + log p(label) mix + pull[label]`.

    `given_blend` and `given_bias` give p(label | x).
    """

    given_blend: Tensor
    given_bias: Tensor
    blend: Tensor
    bias: Tensor
    mix: Tensor
    pull: Tensor

    def log_given(self, log_probs: Tensor) -> Tensor:
        """Give log p(label | x) from the learners' log-probabilities."""
        return blend_log_probs(log_probs, self.given_blend, self.given_bias)

    def logits(self, log_probs: Tensor, labels: Tensor) -> Tensor:
        """Of p(true | x, label)."""
        return self._scores(log_probs) + self.pull[labels]

    def probabilities(self, log_probs: Tensor) -> Tensor:
        """Give p(true | x)."""
        leaning, pull = self._scores(log_probs).softmax(1), self.pull.exp()
        return leaning * (self.log_given(log_probs).exp() / (leaning @ pull.T) @ pull)

    def _scores(self, log_probs: Tensor) -> Tensor:
        mixed = self.log_given(log_probs) @ self.mix
        return torch.tensordot(self.blend, log_probs, 1) + self.bias + mixed


def try_recast(
    evidence: Evidence, checked: Tensor, folds: Tensor, unseen: Tensor, noise: NoiseEstimate
) -> tuple[Recast, dict[str, Any], Tensor] | None:
    """Fit a recast, if it predicts checked rows of other folds better than `noise` does.

    Args:
        evidence: The rows.
        checked: The trusted class of each, or -1.
        folds: The fold of each.
        unseen: p(true | x) by the transition matrix, from blends that did not see the row.
        noise: The estimate by the transition matrix.

    Returns:
        The recast, the fields of `noise` that it changes, and its own `unseen`.
    """
    log_probs, labels, weights, allowed = evidence
    known, own = checked >= 0, one_hot(labels, allowed.shape[1]).bool()
    unsuspected = noise.probabilities[own] >= noise.probabilities[own].median()
    if (
        allowed.shape[1] > _MOST_CLASSES
        or (known & (checked != labels)).sum() < _LEAST_WRONG
        or (known & unsuspected).sum() < _LEAST_UNSUSPECTED
    ):
        return None

    sample = torch.arange(len(labels)) % -(-len(labels) // _MOST_ROWS) == 0
    plain = fit_given_labels(evidence.take(sample))
    rival = (unseen * noise.transition.T[labels]).clamp(min=1e-12).log()
    unseen, gain = torch.zeros_like(unseen), 0.0
    for fold in folds == folds.unique()[:, None]:
        rows, others = fold & known, ~fold & known
        without = fit_given_labels(evidence.take(sample & ~fold), plain)
        recast = _fit(evidence.take(others), checked[others], without)
        unseen[fold] = recast.probabilities(log_probs[:, fold])
        both = rival[rows], recast.logits(log_probs[:, rows], labels[rows])
        before, after = (cross_entropy(each, checked[rows], reduction="sum") for each in both)
        gain += float(before - after)
    if gain <= 0:
        return None

    recast = _fit(evidence.take(known), checked[known], plain)
    posterior = (recast.logits(log_probs, labels) + allowed.log()).softmax(1)
    changed = {
        "prior": weights @ posterior / weights.sum(),
        "probabilities": recast.probabilities(log_probs),
        "posterior": posterior,
        "p_wrong": posterior.masked_fill(own, 0).sum(1),
        "suggested": posterior.argmax(1),
    }
    return recast, changed, unseen


def _fit(rows: Evidence, true: Tensor, plain: Fit) -> Recast:
    """With no rows, this gives the blend of the given labels back."""
    identity = plain.transition
    shapes = (), plain.blend.shape, plain.bias.shape, identity.shape, (), identity.shape
    free = [identity.new_zeros(shape, requires_grad=True) for shape in shapes]

    def recast() -> Recast:
        sharpness, blend, bias, mix, trust, pull = free
        mix, pull = mix + (1 + sharpness) * identity, pull + (_USUAL_TRUST + trust) * identity
        return Recast(plain.blend, plain.bias, blend, bias, mix, pull)

    def cost() -> Tensor:
        misfit = cross_entropy(recast().logits(rows.log_probs, rows.labels), true, reduction="sum")
        return misfit + sum(map(normal_cost, free, _SPREADS))

    minimise(cost, free, torch.tensor(len(true)))
    return Recast(*(each.detach() for each in recast()))
