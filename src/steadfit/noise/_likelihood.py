"""One penalised likelihood for the blend of the learners and the transition matrix.

p(true | x) = softmax(sum_m a_m log p_m(x) + b), and a given label y has the probability
sum_c p(c | x) T[c, y].
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

# Standard deviations of the priors, on the logit scale.
_BLEND_SPREAD = 2.0
_BIAS_SPREAD = 2.0
_RATE_SPREAD = 0.5  # A class's rate around the shared one.
_COLUMN_SPREAD = 2.0  # How much more often one label is the wrong one, whatever the true class.


class Evidence(NamedTuple):
    """The rows that the likelihood is fitted to."""

    log_probs: Tensor  # (learners, rows, classes)
    labels: Tensor  # (rows,)
    weights: Tensor  # (rows,)
    allowed: Tensor  # (rows, classes): 0 where the class may be the true one, else -inf.


class Fit(NamedTuple):
    """The fitted parameters."""

    blend: Tensor  # a, (learners,)
    bias: Tensor  # b, (classes,)
    transition: Tensor


def floored_log_probs(logits: Tensor) -> Tensor:
    """Normalise each learner's logits, and limit how far one learner can veto a class."""
    return logits.double().log_softmax(-1).clamp(min=-14)


def blend_log_probs(log_probs: Tensor, blend: Tensor, bias: Tensor) -> Tensor:
    """Give log p(true | x), shape `(rows, classes)`."""
    return (torch.tensordot(blend.to(log_probs), log_probs, 1) + bias.to(log_probs)).log_softmax(1)


def joint_log_probs(evidence: Evidence, log_true: Tensor, log_transition: Tensor) -> Tensor:
    """Give log p(true class, the given label | x), shape `(rows, classes)`."""
    return log_true + log_transition.T[evidence.labels] + evidence.allowed


def safe_log(transition: Tensor) -> Tensor:
    """The logarithm of T, floored so that a checked row may contradict a zero cell."""
    return transition.clamp(min=1e-12).log()


def fit_blend(evidence: Evidence, transition: Tensor) -> Fit:
    """Fit the blend for a known transition matrix."""
    log_transition = safe_log(transition)
    blend, bias = _starting_blend(evidence)
    _minimise(lambda: _blend_cost(evidence, blend, bias, log_transition), [blend, bias], evidence)
    return Fit(blend.detach().abs(), bias.detach(), transition)


def fit_blend_and_transition(evidence: Evidence, anchors: Tensor) -> Fit:
    """Fit both together; `anchors[c, y]` counts rows taken to be of class c and labelled y."""
    n_classes = len(anchors)
    own = torch.eye(n_classes, dtype=torch.bool)
    wrong = anchors.masked_fill(own, 0)
    shared = ((wrong.sum() + 1) / (anchors.sum() + 2)).clamp(max=0.5).logit().requires_grad_()
    by_class, by_column = (anchors.new_zeros(n_classes).requires_grad_() for _ in range(2))
    by_cell = torch.zeros_like(anchors, requires_grad=True)
    blend, bias = _starting_blend(evidence)

    def log_transition() -> Tensor:
        rate = (shared + by_class)[:, None]
        targets = (by_column + by_cell).masked_fill(own, -1e9).log_softmax(1)
        return torch.where(own, logsigmoid(-rate), logsigmoid(rate) + targets)

    def cost() -> Tensor:
        matrix = log_transition()
        return (
            _blend_cost(evidence, blend, bias, matrix)
            - (anchors * matrix).sum()
            + _normal_cost(by_class, _RATE_SPREAD)
            + _normal_cost(by_column, _COLUMN_SPREAD)
            + 2 * (by_cell.square() / 0.5).log1p().sum()  # Heavy tails: a few cells may stand out.
        )

    _minimise(cost, [blend, bias, shared, by_class, by_column, by_cell], evidence)
    return Fit(blend.detach().abs(), bias.detach(), log_transition().detach().exp())


def _starting_blend(evidence: Evidence) -> tuple[Tensor, Tensor]:
    n_learners, _, n_classes = evidence.log_probs.shape
    blend = evidence.log_probs.new_full((n_learners,), 1 / n_learners)
    return blend.requires_grad_(), blend.new_zeros(n_classes).requires_grad_()


def _normal_cost(values: Tensor, spread: float) -> Tensor:
    return values.square().sum() / (2 * spread**2)


def _blend_cost(evidence: Evidence, blend: Tensor, bias: Tensor, log_transition: Tensor) -> Tensor:
    log_true = blend_log_probs(evidence.log_probs, blend.abs(), bias)
    likelihood = joint_log_probs(evidence, log_true, log_transition).logsumexp(1)
    return (
        -(evidence.weights @ likelihood)
        + _normal_cost(blend - 1 / len(blend), _BLEND_SPREAD)
        + _normal_cost(bias, _BIAS_SPREAD)
    )


def _minimise(cost: Callable[[], Tensor], parameters: list[Tensor], evidence: Evidence) -> None:
    optimizer = torch.optim.LBFGS(
        parameters,
        max_iter=150,
        history_size=15,
        tolerance_change=1e-8,
        line_search_fn="strong_wolfe",
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = cost() / evidence.weights.sum()
        value.backward()
        return value

    optimizer.step(closure)
