"""One penalised likelihood for the blend of the learners and the transition matrix.

p(true | x) = softmax(sum_m a_m log p_m(x) + b), and a given label y has the probability
sum_c p(c | x) T[c, y].
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import logsigmoid
from torch.nn.utils import parameters_to_vector

# Standard deviations of the priors, on the logit scale.
_BLEND_SPREAD = 2.0
_BIAS_SPREAD = 2.0
_SHARED_RATE_SPREAD = 10.0
_RATE_SPREAD = 0.5  # A class's rate around the shared one.
_COLUMN_SPREAD = 2.0  # How much more often one label is the wrong one, whatever the true class.
_UNMIXED_SOFTNESS = 0.03


class Evidence(NamedTuple):
    """The rows that the likelihood is fitted to."""

    log_probs: Tensor  # (learners, rows, classes)
    labels: Tensor  # (rows,)
    weights: Tensor  # (rows,)
    allowed: Tensor  # (rows, classes): 0 where the class may be the true one, else -inf.

    def take(self, rows: Tensor) -> "Evidence":
        """Pick rows by position or mask."""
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
    return log_true + log_transition.T[evidence.labels] + evidence.allowed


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
    _minimise(cost, [blend, bias], evidence.weights.sum(), bounded=len(blend))
    return Fit(blend.detach(), bias.detach(), transition)


def fit_blend_and_transition(evidence: Evidence, counts: Tensor) -> Fit:
    """Fit both together; `counts[c, y]` are further rows of class c that were labelled y."""
    (blend, bias), flips = _starting_blend(evidence), _Flips.start(counts)

    def cost() -> Tensor:
        log_transition = flips.log_transition()
        return _blend_cost(evidence, blend, bias, log_transition) + flips.cost(
            counts, log_transition
        )

    _minimise(cost, [blend, bias, *flips], evidence.weights.sum(), bounded=len(blend))
    return Fit(blend.detach(), bias.detach(), flips.log_transition().detach().exp())


def fit_transition(counts: Tensor) -> Tensor:
    """Smooth counts by [true, given] into a transition matrix."""
    flips = _Flips.start(counts)
    _minimise(lambda: flips.cost(counts, flips.log_transition()), list(flips), counts.sum())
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
            + _normal_cost(self.shared_rate, _SHARED_RATE_SPREAD)
            + _normal_cost(self.class_rates, _RATE_SPREAD)
            + _normal_cost(self.columns, _COLUMN_SPREAD)
            + 2 * (2 * self.cells.square()).log1p().sum()  # Heavy tails: a few cells may stand out.
        )


def _starting_blend(evidence: Evidence) -> tuple[Tensor, Tensor]:
    n_learners, _, n_classes = evidence.log_probs.shape
    blend = evidence.log_probs.new_full((n_learners,), 1 / n_learners)
    return blend.requires_grad_(), blend.new_zeros(n_classes).requires_grad_()


def _normal_cost(values: Tensor, spread: float) -> Tensor:
    return values.square().sum() / (2 * spread**2)


def _blend_cost(evidence: Evidence, blend: Tensor, bias: Tensor, log_transition: Tensor) -> Tensor:
    log_true = blend_log_probs(evidence.log_probs, blend, bias)
    likelihood = joint_log_probs(evidence, log_true, log_transition).logsumexp(1)
    return (
        -(evidence.weights @ likelihood)
        + _normal_cost(blend - 1 / len(blend), _BLEND_SPREAD)
        + _normal_cost(bias, _BIAS_SPREAD)
    )


def _minimise(
    cost: Callable[[], Tensor], parameters: list[Tensor], n_rows: Tensor, *, bounded: int = 0
) -> None:
    """Run L-BFGS-B in place. The first `bounded` values may not go below 0."""
    sizes = [parameter.numel() for parameter in parameters]

    def place(vector: np.ndarray) -> None:
        with torch.no_grad():
            for parameter, values in zip(
                parameters, torch.tensor(vector).split(sizes), strict=True
            ):
                parameter.copy_(values.view_as(parameter))

    def value_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
        place(vector)
        with torch.enable_grad():
            value = cost() / n_rows.clamp(min=1)
            gradients = torch.autograd.grad(value, parameters)
        return value.item(), parameters_to_vector(gradients).numpy()

    start = parameters_to_vector(parameters).detach().numpy()
    bounds = Bounds(np.where(np.arange(len(start)) < bounded, 0, -np.inf), np.inf)
    options = {"maxiter": 200, "ftol": 1e-8, "gtol": 1e-6}
    # SciPy's own BLAS threads would spin against torch's.
    with threadpool_limits(1, user_api="blas"):
        result = minimize(value_and_gradient, start, jac=True, bounds=bounds, options=options)
    place(result.x)
