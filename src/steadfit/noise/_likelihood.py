"""One penalised likelihood for the combiner of the learners and the transition matrix.

p(true | x) = softmax(sum_m a_m log p_m(x) + b), and a given label y has the probability
sum_c p(c | x) T[c, y].
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from steadfit._crowded import CROWDED, compact, identity, zeros
from steadfit.noise._combiner import Combiner
from steadfit.noise._evidence import Evidence, safe_log
from steadfit.noise._minimise import lbfgs, minimise, normal_cost
from steadfit.noise._misfit import Misfit, Slopes

# Standard deviations of the priors, on the logit scale.
_WEIGHT_SPREAD = 2.0
_BIAS_SPREAD = 2.0
_CROWDED_BIAS_SPREAD = 0.3  # Where a class has a few rows, a free bias fits their luck.
_SHARED_RATE_SPREAD = 10.0  # Almost flat: the data decide.
_RATE_SPREAD = 0.5  # A class's rate around the shared one.
_COLUMN_SPREAD = 2.0  # How much more often one label is the wrong one, whatever the true class.


def joint_log_probs(evidence: Evidence, log_true: Tensor, log_transition: Tensor) -> Tensor:
    """Give log p(true class, the given label | x), from `Evidence.log_transition`."""
    flips = log_transition.T[evidence.labels] if evidence.classes is None else log_transition
    return log_true + flips + evidence.allowed.log()


def fit_combiner(evidence: Evidence, transition: Tensor, start: Combiner | None = None) -> Combiner:
    """Fit the combiner for a known transition matrix, from `start` if it is near."""
    misfit = Misfit(evidence, evidence.log_transition(transition))
    weights, bias = _starting_point(evidence, start)

    def cost() -> tuple[float, list[Tensor]]:
        return _with_priors(evidence, weights, bias, *misfit(weights, bias))

    lbfgs(cost, [weights, bias], evidence.weights.sum(), bounded=len(weights))
    return Combiner(weights, bias, transition)


def fit_given_labels(evidence: Evidence, start: Combiner | None = None) -> Combiner:
    """Fit the combiner that predicts the given labels as they are."""
    as_given = evidence._replace(allowed=torch.ones_like(evidence.allowed))
    return fit_combiner(as_given, identity(evidence.n_classes), start)


def fit_free_flips(evidence: Evidence, counts: Tensor) -> Combiner:
    """Fit both together; `counts[c, y]` are further rows of class c that were labelled y."""
    flips = _Flips.start(counts.diagonal(), counts.sum())
    return _fit_with_flips(evidence, counts, flips, list(flips))


def fit_even_flips(evidence: Evidence, start: Combiner) -> Combiner:
    """Fit the combiner with flips that pay no heed to the true class.

    All classes share one rate, and some labels are likelier than others to be the wrong one. This
    needs no class to be beyond doubt anywhere, only each to be out of the question somewhere.
    """
    prior, n_rows = evidence.mean(evidence.log_true(start).exp()), evidence.weights.sum()
    kept, counts = prior * start.transition.diagonal(), zeros(len(prior), len(prior))
    flips = _Flips.start(kept * n_rows, n_rows)
    columns = safe_log((prior @ start.transition - kept) / (1 - prior).clamp(min=1e-6))
    flips = flips._replace(columns=(columns - columns.mean()).clamp(-5, 5).requires_grad_())
    return _fit_with_flips(evidence, counts, flips, [flips.shared_rate, flips.columns], start)


def _fit_with_flips(
    evidence: Evidence,
    counts: Tensor,
    flips: "_Flips",
    free: list[Tensor],
    start: Combiner | None = None,
) -> Combiner:
    """Fit the combiner, and those of the flips' parameters that are `free`."""
    misfit, counts = Misfit(evidence), compact(counts)
    weights, bias = _starting_point(evidence, start)

    @torch.enable_grad()
    def cost() -> tuple[float, list[Tensor]]:
        if evidence.classes is None:
            log_transition = flips.log_transition()
            of_flips = flips.cost(counts, log_transition)
        else:
            log_transition, of_flips = flips.log_cells(*evidence.cells), flips.cost(counts)
        value, slopes = misfit(weights, bias, log_transition.detach())
        value, gradients = _with_priors(evidence, weights, bias, value + of_flips.item(), slopes)
        assert slopes.log_transition is not None
        tangent = of_flips + (log_transition * slopes.log_transition).sum()
        return value, [*gradients, *torch.autograd.grad(tangent, free)]

    lbfgs(cost, [weights, bias, *free], evidence.weights.sum(), bounded=len(weights))
    return Combiner(weights, bias, flips.transition())


def log_likelihood(evidence: Evidence, fit: Combiner) -> float:
    """Of the given labels, and of the checked ones."""
    return -Misfit(evidence, evidence.log_transition(fit.transition))(fit.weights, fit.bias)[0]


def fit_transition(counts: Tensor) -> Tensor:
    """Smooth counts by [true, given] into a transition matrix."""
    flips = _Flips.start(counts.diagonal(), counts.sum())
    minimise(partial(flips.cost, compact(counts)), list(flips), counts.sum())
    return flips.transition()


class _Flips(NamedTuple):
    """The logits of T, arranged so that small classes borrow from the others.

    Crowded classes have no `cells`: the rows are far fewer than the pairs.
    """

    shared_rate: Tensor
    class_rates: Tensor
    columns: Tensor
    cells: Tensor

    @classmethod
    def start(cls, kept: Tensor, n_rows: Tensor) -> "_Flips":
        """From each class's rows that kept their label, and all rows."""
        rate, size = (n_rows - kept.sum() + 1) / (n_rows + 2), len(kept)
        others = map(kept.new_zeros, [[size], [size], [size, size] if size <= CROWDED else [0]])
        return cls(*(each.requires_grad_() for each in (rate.clamp(max=0.5).logit(), *others)))

    @torch.no_grad()
    def transition(self) -> Tensor:
        if len(self.cells):
            return self.log_transition().exp()
        kept, leaving = self._log_factors()
        matrix = torch.outer(leaving.exp(), self.columns.exp(), out=zeros(len(kept), len(kept)))
        matrix.diagonal().copy_(kept.exp())
        return matrix

    def log_cells(self, true: Tensor, given: Tensor) -> Tensor:
        """Some cells of log T, where there are no `cells`."""
        place = true + len(self.columns) * (true != given)
        by_true = torch.cat(self._log_factors()).index_select(0, place.flatten()).view_as(place)
        return by_true + self.columns[given] * (true != given)

    def _log_factors(self) -> tuple[Tensor, Tensor]:
        """For each true class: log T on the diagonal, and elsewhere log T less `columns`."""
        rates, others = self.shared_rate + self.class_rates, 1 - self.columns.softmax(0)
        log_totals = self.columns.logsumexp(0) + safe_log(others)
        return logsigmoid(-rates), logsigmoid(rates) - log_totals

    def log_transition(self) -> Tensor:
        own = torch.eye(len(self.cells), dtype=torch.bool)
        rates = (self.shared_rate + self.class_rates)[:, None]
        targets = (self.columns + self.cells).masked_fill(own, -1e9).log_softmax(1)
        return torch.where(own, logsigmoid(-rates), logsigmoid(rates) + targets)

    def cost(self, counts: Tensor, log_transition: Tensor | None = None) -> Tensor:
        if counts.is_sparse:
            counts, log_transition = counts.values(), self.log_cells(*counts.indices())
        elif log_transition is None:
            log_transition = self.log_transition()
        return (
            -(counts * log_transition).sum()
            + normal_cost(self.shared_rate, _SHARED_RATE_SPREAD)
            + normal_cost(self.class_rates, _RATE_SPREAD)
            + normal_cost(self.columns, _COLUMN_SPREAD)
            + 2 * (2 * self.cells.square()).log1p().sum()  # Heavy tails: a few cells may stand out.
        )


def _starting_point(evidence: Evidence, start: Combiner | None) -> tuple[Tensor, Tensor]:
    if start is not None:
        return start.weights.clone(), start.bias.clone()
    n_learners, n_classes = len(evidence.log_probs), evidence.n_classes
    weights = evidence.log_probs.new_full((n_learners,), 1 / n_learners)
    return weights, weights.new_zeros(n_classes)


def _with_priors(
    evidence: Evidence, weights: Tensor, bias: Tensor, misfit: float, slopes: Slopes
) -> tuple[float, list[Tensor]]:
    """Add the combiner's priors to the misfit, and to its gradient for the weights and the bias."""
    spreads = _WEIGHT_SPREAD, _BIAS_SPREAD if evidence.classes is None else _CROWDED_BIAS_SPREAD
    gradients = [slopes.weights, slopes.bias]
    for gradient, away, spread in zip(
        gradients, (weights - 1 / len(weights), bias), spreads, strict=True
    ):
        misfit += float(away @ away) / (2 * spread**2)
        gradient.add_(away, alpha=spread**-2)
    return misfit, gradients
