"""Learning from checked rows how consistent mistakes are undone.

A transition matrix takes a wrong label for an accident. People and rules err on the same kind of
row each time, so the learners predict the mistakes, and the likelihood of the given labels favours
those that do it best. Here p(true | x, given) is fitted to the checked rows alone, and

    p(true | x) = sum over labels of p(label | x) p(true | x, label).

Rows are asked for by x and the given label, so their choice does not bias that fit. Its share of
the final model is 0 with no checks, and grows as it predicts them better than T does.
"""

from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import nll_loss

from steadfit._crowded import identity
from steadfit.noise._combiner import Combiner, Relabeller, floored_log_probs
from steadfit.noise._evidence import Evidence
from steadfit.noise._labels import Labels
from steadfit.noise._likelihood import fit_given_labels
from steadfit.noise._minimise import minimise, normal_cost

_MOST_CLASSES = 100  # Beyond it, the two parameters with a cell for each pair of classes stay put.
_MOST_ROWS = 20_000  # For the combiner of the given labels, which has few parameters.
_USUAL_TRUST = 2.0  # What the given label adds to its own class's logit, before any check.
_COST_OF_A_SHARE = 3.0  # An exponential prior, so that one lucky check moves little.
_LEAST_SHARE = 1e-3  # Less is not worth the time that it adds to a prediction.
# Of the priors, in the order of `_fit`'s parameters. A learner that has learnt from the checks
# leaves them less to find.
_SPREADS, _SPREADS_AROUND_A_LEARNER = (1, 1, 1, 0.15, 2, 1), (0.5, 0.2, 0.5, 0.005, 2, 0.5)


class CrossFitted(NamedTuple):
    """For each row, from a relabeller that saw no check of the row's fold."""

    probabilities: Tensor  # p(true | x)
    posterior: Tensor  # p(true | x, given label)


def cross_fit_relabeller(
    evidence: Evidence, labels: Labels, folds: Tensor, taught: int | None
) -> CrossFitted:
    """Predict what a check of each row would find, without looking at that check.

    `taught` is the place of a learner that has learnt from the checks, if there is one.
    """
    found = CrossFitted(*torch.zeros(2, *evidence.allowed.shape, dtype=torch.float64))
    plain = _fit_given(evidence, labels, torch.ones_like(labels.is_checked))
    for fold in folds == folds.unique()[:, None]:
        others, log_probs = ~fold & labels.is_checked, evidence.log_probs[:, fold]
        without = _fit_given(evidence, labels, ~fold, plain)
        relabeller = _fit(evidence.log_probs[:, others], labels.take(others), without, taught)
        found.probabilities[fold] = relabeller.probabilities(log_probs)
        found.posterior[fold] = _log_checked(relabeller, log_probs, labels.take(fold)).exp()
    return found


def relabeller_share(labels: Labels, own: CrossFitted, rival: Tensor, transition: Tensor) -> float:
    """The share in a mixture with T's model that best predicts the checks of other folds.

    Args:
        labels: The rows' labels.
        own: From `cross_fit_relabeller`.
        rival: The cross-fitted p(true | x) of the combiner that goes by T.
        transition: That T.
    """
    checks = labels.take(known := labels.is_checked)
    likelihood = transition.T[checks.given].masked_fill(checks.is_trusted[:, None], 1)
    joint, found = rival[known] * likelihood + 1e-12, (torch.arange(len(checks)), checks.checked)
    by_t, by_checks = joint[found] / joint.sum(1), own.posterior[known][found]

    def cost(share: float) -> float:
        return _COST_OF_A_SHARE * share - float(by_t.lerp(by_checks, share).log().sum())

    share = float(minimize_scalar(cost, bounds=(0, 1)).x)
    # The worse model earns some share by its odd hits alone, so the odds are squared.
    share = share**2 / (share**2 + (1 - share) ** 2)
    return share if share > _LEAST_SHARE else 0.0


def fit_relabeller(evidence: Evidence, labels: Labels, taught: int | None) -> Relabeller:
    """Fit it to all the checks."""
    known = labels.is_checked
    plain = _fit_given(evidence, labels, torch.ones_like(known))
    return _fit(evidence.log_probs[:, known], labels.take(known), plain, taught)


def revise_posterior(start: Tensor, probabilities: Tensor, labels: Labels, fresh: Tensor) -> Tensor:
    """Move a posterior as far as the `fresh` checks, which it has not seen, speak against it.

    Args:
        start: Each row's p(true | x, given label) so far.
        probabilities: Its p(true | x).
        labels: The rows' labels.
        fresh: Marks the checked rows to learn from.
    """
    log_probs, n_classes = (
        floored_log_probs(torch.stack([start, probabilities]).log()),
        labels.n_classes,
    )
    as_it_is = Combiner(start.new_tensor([1, 0]), start.new_zeros(n_classes), identity(n_classes))
    relabeller = _fit(log_probs[:, fresh], labels.take(fresh), as_it_is, None, usual_trust=0)
    return relabeller.logits(log_probs, labels.given).softmax(1)


def _fit_given(
    evidence: Evidence, labels: Labels, rows: Tensor, start: Combiner | None = None
) -> Combiner:
    sample = torch.arange(len(labels)) % -(-len(labels) // _MOST_ROWS) == 0
    return fit_given_labels(evidence.take(rows & sample & ~labels.is_trusted), start)


def _log_checked(relabeller: Relabeller, log_probs: Tensor, labels: Labels) -> Tensor:
    """Give log p(true | x, given label); a trusted row has no label to go by."""
    found = relabeller.logits(log_probs, labels.given).log_softmax(1)
    if not labels.is_trusted.any():
        return found
    unlabelled = relabeller.probabilities(log_probs).clamp(min=1e-300).log()
    return unlabelled.where(labels.is_trusted[:, None], found)


def _fit(
    log_probs: Tensor,
    checks: Labels,
    plain: Combiner,
    taught: int | None,
    usual_trust: float = _USUAL_TRUST,
) -> Relabeller:
    """Start from the `taught` learner, or else from the combiner of the given labels."""
    eye, start = plain.transition, torch.zeros_like(plain.weights)
    spreads = _SPREADS if taught is None else _SPREADS_AROUND_A_LEARNER
    if taught is not None:
        start[taught] = 1
    pairs = eye.shape if checks.n_classes <= _MOST_CLASSES else ()
    shapes = (), plain.weights.shape, plain.bias.shape, pairs, (), pairs
    free = [eye.new_zeros(shape, requires_grad=True) for shape in shapes]

    def model() -> Relabeller:
        sharpness, weights, bias, mix, trust, cells = map(torch.mul, free, spreads)
        mix = mix + (float(taught is None) + sharpness) * eye
        by_label = cells + (usual_trust + trust) * eye
        return Relabeller(plain.weights, plain.bias, start + weights, bias, mix, by_label)

    def cost() -> Tensor:
        misfit = nll_loss(_log_checked(model(), log_probs, checks), checks.checked, reduction="sum")
        return misfit + sum(normal_cost(each, 1) for each in free)

    minimise(cost, free, torch.tensor(len(checks)))
    return Relabeller(*(each.detach() for each in model()))
