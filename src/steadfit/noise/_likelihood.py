"""One penalised likelihood for the combiner of the learners and the transition matrix.

p(true | x) = softmax(sum_m a_m log p_m(x) + b), and a given label y has the probability
sum_c p(c | x) T[c, y].
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from steadfit.noise._combiner import Combiner
from steadfit.noise._minimise import minimise, normal_cost

# Standard deviations of the priors, on the logit scale.
_WEIGHT_SPREAD = 2.0
_BIAS_SPREAD = 2.0
_SHARED_RATE_SPREAD = 10.0
_RATE_SPREAD = 0.5  # A class's rate around the shared one.
_COLUMN_SPREAD = 2.0  # How much more often one label is the wrong one, whatever the true class.
_BLOCK_CELLS = 2**17  # Rows times classes, to stay in the processor's cache.


class Evidence(NamedTuple):
    """The rows that the likelihood is fitted to."""

    log_probs: Tensor  # (learners, rows, classes)
    labels: Tensor  # (rows,)
    weights: Tensor  # (rows,)
    allowed: Tensor  # (rows, classes), from `Labels.likelihood`.

    def take(self, rows: Tensor | slice) -> "Evidence":
        """Pick rows by position, mask or slice."""
        return Evidence(self.log_probs[:, rows], *(each[rows] for each in self[1:]))


def joint_log_probs(evidence: Evidence, log_true: Tensor, log_transition: Tensor) -> Tensor:
    """Give log p(true class, the given label | x), shape `(rows, classes)`."""
    return log_true + log_transition.T[evidence.labels] + evidence.allowed.log()


def safe_log(transition: Tensor) -> Tensor:
    """The logarithm of T, floored so that a checked row may contradict a zero cell."""
    return transition.clamp(min=1e-12).log()


def fit_combiner(evidence: Evidence, transition: Tensor, start: Combiner | None = None) -> Combiner:
    """Fit the combiner for a known transition matrix, from `start` if it is near."""
    log_transition = safe_log(transition)
    weights, bias = _starting_point(evidence)
    if start is not None:
        weights, bias = start.weights.clone().requires_grad_(), start.bias.clone().requires_grad_()
    cost = partial(_combiner_cost, evidence, weights, bias, log_transition)
    minimise(cost, [weights, bias], evidence.weights.sum(), bounded=len(weights))
    return Combiner(weights.detach(), bias.detach(), transition)


def fit_given_labels(evidence: Evidence, start: Combiner | None = None) -> Combiner:
    """Fit the combiner that predicts the given labels as they are."""
    as_given = evidence._replace(allowed=torch.ones_like(evidence.allowed))
    return fit_combiner(as_given, torch.eye(evidence.allowed.shape[1]).double(), start)


def fit_free_flips(evidence: Evidence, counts: Tensor) -> Combiner:
    """Fit both together; `counts[c, y]` are further rows of class c that were labelled y."""
    flips = _Flips.start(counts)
    return _fit_with_flips(evidence, counts, flips, [*_starting_point(evidence), *flips])


def fit_even_flips(evidence: Evidence, start: Combiner) -> Combiner:
    """Fit the combiner with flips that pay no heed to the true class.

    All classes share one rate, and some labels are likelier than others to be the wrong one. This
    needs no class to be beyond doubt anywhere, only each to be out of the question somewhere.
    """
    prior = start.log_true(evidence.log_probs).exp().mean(0)
    joint = prior[:, None] * start.transition
    flips, counts = _Flips.start(joint * evidence.weights.sum()), torch.zeros_like(joint)
    columns = safe_log((joint.sum(0) - joint.diagonal()) / (1 - prior).clamp(min=1e-6))
    flips = flips._replace(columns=(columns - columns.mean()).clamp(-5, 5).requires_grad_())
    weights, bias = start.weights.clone().requires_grad_(), start.bias.clone().requires_grad_()
    return _fit_with_flips(
        evidence, counts, flips, [weights, bias, flips.shared_rate, flips.columns]
    )


def _fit_with_flips(
    evidence: Evidence, counts: Tensor, flips: "_Flips", free: list[Tensor]
) -> Combiner:
    weights, bias, *_ = free

    def cost() -> Tensor:
        log_transition = flips.log_transition()
        misfit = _combiner_cost(evidence, weights, bias, log_transition)
        return misfit + flips.cost(counts, log_transition)

    minimise(cost, free, evidence.weights.sum(), bounded=len(weights))
    return Combiner(weights.detach(), bias.detach(), flips.log_transition().detach().exp())


def log_likelihood(evidence: Evidence, fit: Combiner) -> float:
    """Of the given labels, and of the checked ones."""
    return -float(_Misfit.apply(evidence, fit.weights, fit.bias, safe_log(fit.transition)))


def fit_transition(counts: Tensor) -> Tensor:
    """Smooth counts by [true, given] into a transition matrix."""
    flips = _Flips.start(counts)
    minimise(lambda: flips.cost(counts, flips.log_transition()), list(flips), counts.sum())
    return flips.log_transition().detach().exp()


class _Flips(NamedTuple):
    """The logits of T, arranged so that small classes borrow from the others."""

    shared_rate: Tensor
    class_rates: Tensor
    columns: Tensor
    cells: Tensor

    @classmethod
    def start(cls, counts: Tensor) -> "_Flips":
        rate = (counts.sum() - counts.trace() + 1) / (counts.sum() + 2)
        zeros = map(torch.zeros_like, (counts[0], counts[0], counts))
        return cls(*(each.requires_grad_() for each in (rate.clamp(max=0.5).logit(), *zeros)))

    def log_transition(self) -> Tensor:
        own = torch.eye(len(self.cells), dtype=torch.bool)
        rates = (self.shared_rate + self.class_rates)[:, None]
        targets = (self.columns + self.cells).masked_fill(own, -1e9).log_softmax(1)
        return torch.where(own, logsigmoid(-rates), logsigmoid(rates) + targets)

    def cost(self, counts: Tensor, log_transition: Tensor) -> Tensor:
        return (
            -(counts * log_transition).sum()
            + normal_cost(self.shared_rate, _SHARED_RATE_SPREAD)
            + normal_cost(self.class_rates, _RATE_SPREAD)
            + normal_cost(self.columns, _COLUMN_SPREAD)
            + 2 * (2 * self.cells.square()).log1p().sum()  # Heavy tails: a few cells may stand out.
        )


def _starting_point(evidence: Evidence) -> tuple[Tensor, Tensor]:
    n_learners, _, n_classes = evidence.log_probs.shape
    weights = evidence.log_probs.new_full((n_learners,), 1 / n_learners)
    return weights.requires_grad_(), weights.new_zeros(n_classes).requires_grad_()


def _combiner_cost(
    evidence: Evidence, weights: Tensor, bias: Tensor, log_transition: Tensor
) -> Tensor:
    return (
        _Misfit.apply(evidence, weights, bias, log_transition)
        + normal_cost(weights - 1 / len(weights), _WEIGHT_SPREAD)
        + normal_cost(bias, _BIAS_SPREAD)
    )


class _Misfit(torch.autograd.Function):
    """Minus the log-likelihood. Its gradient is p - q, several times quicker than autograd's."""

    @staticmethod
    def forward(
        context: Any, evidence: Evidence, weights: Tensor, bias: Tensor, log_transition: Tensor
    ) -> Tensor:
        by_label, ones = log_transition.T.exp().contiguous(), torch.ones_like(bias)
        misfit, of_weights, of_bias, of_cells = map(
            torch.zeros_like, (bias[0], weights, bias, by_label)
        )
        step = _BLOCK_CELLS // len(bias)
        for start in range(0, len(evidence.labels), step):
            log_probs, labels, counted, allowed = evidence.take(slice(start, start + step))
            flat = log_probs.flatten(1)
            p = (weights @ flat).view_as(allowed).add_(bias)
            p = p.sub_(p.amax(1, keepdim=True)).clamp_(min=-200).exp_()
            q = by_label.index_select(0, labels).mul_(allowed).mul_(p)
            totals, explained = p @ ones, q @ ones
            q *= (counted / explained)[:, None]
            errors = p.mul_((counted / totals)[:, None]).sub_(q)
            misfit += counted @ (totals / explained).log_()
            of_weights += flat @ errors.flatten()
            of_bias += errors.sum(0)
            if context.needs_input_grad[3]:
                of_cells.index_add_(0, labels, q, alpha=-1)
        context.gradients = of_weights, of_bias, of_cells.T
        return misfit

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(scale * each for each in context.gradients)
