"""Learning from checked rows how consistent mistakes are undone.

A transition matrix takes a wrong label for an accident. People and rules err on the same kind of
row each time, so the learners predict the mistakes, and the likelihood of the given labels favours
those that do it best. Here p(true | x, given) is fitted to the checked rows alone, and

    p(true | x) = sum over labels of p(label | x) p(true | x, label).

Suspects are picked by x and the given label, so checking them first does not bias that fit.
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from steadfit.noise._combiner import Combiner, Relabeller
from steadfit.noise._labels import Labels
from steadfit.noise._likelihood import Evidence, fit_given_labels
from steadfit.noise._minimise import minimise, normal_cost

_LEAST_WRONG = 5
_LEAST_UNSUSPECTED = 5
_MOST_CLASSES = 100  # Two parameters have a cell for each pair of classes.
_MOST_ROWS = 20_000  # For the combiner of the given labels, which has few parameters.
_USUAL_TRUST = 2.0  # What the given label adds to its own class's logit, before any check.
_SPREADS = (1.0, 1.0, 1.0, 0.15, 2.0, 1.0)  # Of the priors, in the order of `_fit`'s parameters.


def try_relabeller(
    evidence: Evidence, labels: Labels, folds: Tensor, combiner: Combiner, cross_fitted: Tensor
) -> tuple[Combiner, Tensor]:
    """Add a relabeller, if it predicts checked rows of other folds better than T does.

    Returns:
        The combiner and its cross-fitted p(true | x), which are the arguments if nothing is added.
    """
    log_probs, given, known = evidence.log_probs, labels.given, labels.is_checked
    if labels.n_classes > _MOST_CLASSES or (labels.best != given).sum() < _LEAST_WRONG:
        return combiner, cross_fitted
    expected = combiner.log_true(log_probs).gather(1, given[:, None])[:, 0]
    if (known & (expected >= expected.median())).sum() < _LEAST_UNSUSPECTED:
        return combiner, cross_fitted

    sample = torch.arange(len(labels)) % -(-len(labels) // _MOST_ROWS) == 0
    plain = fit_given_labels(evidence.take(sample))
    rival = (cross_fitted * combiner.transition.T[given]).clamp(min=1e-12).log()
    own, gain = torch.zeros_like(cross_fitted), 0.0
    for fold in folds == folds.unique()[:, None]:
        rows, others = fold & known, ~fold & known
        without = fit_given_labels(evidence.take(sample & ~fold), plain)
        relabeller = _fit(evidence.take(others), labels.checked[others], without)
        own[fold] = relabeller.probabilities(log_probs[:, fold])
        both = rival[rows], relabeller.logits(log_probs[:, rows], given[rows])
        before, after = (
            cross_entropy(each, labels.checked[rows], reduction="sum") for each in both
        )
        gain += float(before - after)
    if gain <= 0:
        return combiner, cross_fitted
    return combiner._replace(
        relabeller=_fit(evidence.take(known), labels.checked[known], plain)
    ), own


def _fit(rows: Evidence, true: Tensor, plain: Combiner) -> Relabeller:
    """With no rows, this gives the combiner of the given labels back."""
    identity = plain.transition
    shapes = (), plain.weights.shape, plain.bias.shape, identity.shape, (), identity.shape
    free = [identity.new_zeros(shape, requires_grad=True) for shape in shapes]

    def model() -> Relabeller:
        sharpness, weights, bias, mix, trust, cells = free
        mix, by_label = mix + (1 + sharpness) * identity, cells + (_USUAL_TRUST + trust) * identity
        return Relabeller(plain.weights, plain.bias, weights, bias, mix, by_label)

    def cost() -> Tensor:
        misfit = cross_entropy(model().logits(rows.log_probs, rows.labels), true, reduction="sum")
        return misfit + sum(map(normal_cost, free, _SPREADS))

    minimise(cost, free, torch.tensor(len(true)))
    return Relabeller(*(each.detach() for each in model()))
