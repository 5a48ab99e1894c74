"""One penalised likelihood for the blend of the learners and the transition matrix.

p(true | x) = softmax(sum_m a_m log p_m(x) + b), and a given label y has the probability
sum_c p(c | x) T[c, y].
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from steadfit.noise._minimise import minimise, normal_cost

# Standard deviations of the priors, on the logit scale.
_BLEND_SPREAD = 2.0
_BIAS_SPREAD = 2.0
_SHARED_RATE_SPREAD = 10.0
_RATE_SPREAD = 0.5  # A class's rate around the shared one.
_COLUMN_SPREAD = 2.0  # How much more often one label is the wrong one, whatever the true class.
_UNMIXED_SOFTNESS = 0.03
_BLOCK_CELLS = 2**17  # Rows times classes, to stay in the processor's cache.


class Evidence(NamedTuple):
    """The rows that the likelihood is fitted to."""

    log_probs: Tensor  # (learners, rows, classes)
    labels: Tensor  # (rows,)
    weights: Tensor  # (rows,)
    allowed: Tensor  # (rows, classes): 1 where the class may be the true one, else 0.

    def take(self, rows: Tensor | slice) -> "Evidence":
        """Pick rows by position, mask or slice."""
        return Evidence(self.log_probs[:, rows], *(each[rows] for each in self[1:]))


class Fit(NamedTuple):
    """The fitted parameters."""

    blend: Tensor  # a, (learners,)
    bias: Tensor  # b, (classes,)
    transition: Tensor


def floored_log_probs(logits: Tensor) -> Tensor:
    """Normalise each learner's logits, and limit how far one learner can veto a class."""
    return logits.double().log_softmax(-1).clamp(min=-14)


def with_unmixed(log_probs: Tensor, transition: Tensor) -> Tensor:
    """Follow the learners' log-probabilities with the same again, the flips taken out.

    A learner of the given labels predicts p T. Sharpening undoes flips that go everywhere alike,
    but only T's inverse undoes those that go to one class.
    """
    unmixed = soft_log(log_probs.exp() @ torch.linalg.pinv(transition), _UNMIXED_SOFTNESS)
    return torch.cat([log_probs, unmixed.log_softmax(-1)])


def soft_log(estimates: Tensor, softness: float) -> Tensor:
    """The logarithm, up to a constant, of estimated shares that may have come out below 0."""
    return (estimates / softness).asinh()


def blend_log_probs(log_probs: Tensor, blend: Tensor, bias: Tensor) -> Tensor:
    """Give log p(true | x), shape `(rows, classes)`."""
    return (torch.tensordot(blend.to(log_probs), log_probs, 1) + bias.to(log_probs)).log_softmax(1)


def joint_log_probs(evidence: Evidence, log_true: Tensor, log_transition: Tensor) -> Tensor:
    """Give log p(true class, the given label | x), shape `(rows, classes)`."""
    return log_true + log_transition.T[evidence.labels] + evidence.allowed.log()


def safe_log(transition: Tensor) -> Tensor:
    """The logarithm of T, floored so that a checked row may contradict a zero cell."""
    return transition.clamp(min=1e-12).log()


def fit_blend(evidence: Evidence, transition: Tensor, start: Fit | None = None) -> Fit:
    """Fit the blend for a known transition matrix, from `start` if it is near."""
    log_transition = safe_log(transition)
    blend, bias = _starting_blend(evidence)
    if start is not None:
        blend, bias = start.blend.clone().requires_grad_(), start.bias.clone().requires_grad_()
    cost = partial(_blend_cost, evidence, blend, bias, log_transition)
    minimise(cost, [blend, bias], evidence.weights.sum(), bounded=len(blend))
    return Fit(blend.detach(), bias.detach(), transition)


def fit_given_labels(evidence: Evidence, start: Fit | None = None) -> Fit:
    """Fit the blend that predicts the given labels as they are."""
    as_given = evidence._replace(allowed=torch.ones_like(evidence.allowed))
    return fit_blend(as_given, torch.eye(evidence.allowed.shape[1]).double(), start)


def fit_blend_and_transition(evidence: Evidence, counts: Tensor) -> Fit:
    """Fit both together; `counts[c, y]` are further rows of class c that were labelled y."""
    flips = _Flips.start(counts)
    return _fit_with_flips(evidence, counts, flips, [*_starting_blend(evidence), *flips])


def fit_blend_and_even_flips(evidence: Evidence, start: Fit) -> Fit:
    """Fit the blend with flips that pay no heed to the true class.

    All classes share one rate, and some labels are likelier than others to be the wrong one. This
    needs no class to be beyond doubt anywhere, only each to be out of the question somewhere.
    """
    prior = blend_log_probs(evidence.log_probs, start.blend, start.bias).exp().mean(0)
    joint = prior[:, None] * start.transition
    flips, counts = _Flips.start(joint * evidence.weights.sum()), torch.zeros_like(joint)
    columns = safe_log((joint.sum(0) - joint.diagonal()) / (1 - prior).clamp(min=1e-6))
    flips = flips._replace(columns=(columns - columns.mean()).clamp(-5, 5).requires_grad_())
    blend, bias = start.blend.clone().requires_grad_(), start.bias.clone().requires_grad_()
    return _fit_with_flips(evidence, counts, flips, [blend, bias, flips.shared_rate, flips.columns])


def _fit_with_flips(evidence: Evidence, counts: Tensor, flips: "_Flips", free: list[Tensor]) -> Fit:
    blend, bias, *_ = free

    def cost() -> Tensor:
        log_transition = flips.log_transition()
        misfit = _blend_cost(evidence, blend, bias, log_transition)
        return misfit + flips.cost(counts, log_transition)

    minimise(cost, free, evidence.weights.sum(), bounded=len(blend))
    return Fit(blend.detach(), bias.detach(), flips.log_transition().detach().exp())


def log_likelihood(evidence: Evidence, fit: Fit) -> float:
    """Of the given labels, and of the checked ones."""
    return -float(_Misfit.apply(evidence, fit.blend, fit.bias, safe_log(fit.transition)))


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


def _starting_blend(evidence: Evidence) -> tuple[Tensor, Tensor]:
    n_learners, _, n_classes = evidence.log_probs.shape
    blend = evidence.log_probs.new_full((n_learners,), 1 / n_learners)
    return blend.requires_grad_(), blend.new_zeros(n_classes).requires_grad_()


def _blend_cost(evidence: Evidence, blend: Tensor, bias: Tensor, log_transition: Tensor) -> Tensor:
    return (
        _Misfit.apply(evidence, blend, bias, log_transition)
        + normal_cost(blend - 1 / len(blend), _BLEND_SPREAD)
        + normal_cost(bias, _BIAS_SPREAD)
    )


class _Misfit(torch.autograd.Function):
    """Minus the log-likelihood. Its gradient is p - q, several times quicker than autograd's."""

    @staticmethod
    def forward(
        context: Any, evidence: Evidence, blend: Tensor, bias: Tensor, log_transition: Tensor
    ) -> Tensor:
        by_label, ones = log_transition.T.exp().contiguous(), torch.ones_like(bias)
        misfit, of_blend, of_bias, of_cells = map(
            torch.zeros_like, (bias[0], blend, bias, by_label)
        )
        step = _BLOCK_CELLS // len(bias)
        for start in range(0, len(evidence.labels), step):
            log_probs, labels, weights, allowed = evidence.take(slice(start, start + step))
            flat = log_probs.flatten(1)
            p = (blend @ flat).view_as(allowed).add_(bias)
            p = p.sub_(p.amax(1, keepdim=True)).clamp_(min=-200).exp_()
            q = by_label.index_select(0, labels).mul_(allowed).mul_(p)
            totals, explained = p @ ones, q @ ones
            q *= (weights / explained)[:, None]
            errors = p.mul_((weights / totals)[:, None]).sub_(q)
            misfit += weights @ (totals / explained).log_()
            of_blend += flat @ errors.flatten()
            of_bias += errors.sum(0)
            if context.needs_input_grad[3]:
                of_cells.index_add_(0, labels, q, alpha=-1)
        context.gradients = of_blend, of_bias, of_cells.T
        return misfit

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(scale * each for each in context.gradients)
