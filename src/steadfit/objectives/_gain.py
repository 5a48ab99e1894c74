"""SelMix's estimate of which pairs of classes are worth mixing (Ramasubramanian et al., 2024)."""

from typing import Literal

import torch
from torch import Tensor

from steadfit._arrays import Array, as_floats, as_matrix, in_float64
from steadfit._errors import InputError
from steadfit._torch_defaults import cpu_by_default
from steadfit.objectives._bind import bind_goal
from steadfit.objectives._goal import Goal
from steadfit.objectives._metrics import present, ratio, shares
from steadfit.objectives._multipliers import instant_multipliers, lagrangian_gradient
from steadfit.objectives._specs import Objective, Require

Policy = Literal["selmix", "greedy", "uniform"]
LEAST_MIX = 0.6  # The labelled row's share of a mix is uniform between this and 1, as published.
_MEAN_MIX = (LEAST_MIX + 1) / 2
_DEAD_RECALL = 0.05  # A class's gain shrinks with its recall, so at 0 it would be given up.
_INVERSE_TEMPERATURE = 10  # The default of the SelMix paper.
_EXPLORATION = 0.1  # The share of pairs drawn uniformly, so that no class is forgotten.


@cpu_by_default()
def selmix_gain(
    objective: Objective,
    confusion: Array,
    prototypes: Array,
    weight: Array,
    bias: Array | None,
    *,
    require: Require = (),
) -> Tensor:
    """Estimate how the objective moves after a step on class i mixed with class j, labelled i.

    This is the paper's gain G (Ramasubramanian et al., 2024) in closed form, in O(K^2) memory for
    K classes. Unlike the paper's, it holds for unbalanced validation sets, and a class that is
    never found is treated as having recall 0.05, since at 0 it would have no gain at all. The step
    moves `weight` alone; to count the bias too, fold it in as the weight of a constant feature.

    Args:
        objective: A name, a small object or a differentiable function. Classes go by their index.
        confusion: Validation shares or counts C[true, predicted], shape `(classes, classes)`.
        prototypes: The mean validation features of each class, shape `(classes, features)`.
        weight: The last linear layer's, shape `(classes, features)`.
        bias: The last linear layer's, shape `(classes,)`, or None.
        require: Rules, which weigh in while they are missed.

    Returns:
        G[i, j] in float64, on the device of `weight`; on the CPU if that has no float64.

    Examples:
        >>> confusion, identity = [[90, 10], [6, 4]], [[1, 0], [0, 1]]
        >>> gain = selmix_gain("min_recall", confusion, identity, identity, None)
        >>> gain.sum(1).argmax().item()  # Train on the class that is missed.
        1
    """
    weight = in_float64(as_floats(weight, "weight"))
    bias = weight.new_zeros(len(weight)) if bias is None else as_floats(bias, "bias")
    given = [as_matrix(confusion, "confusion"), as_floats(prototypes, "prototypes"), weight, bias]
    confusion, prototypes, weight, bias = [t.detach().to(weight.device).double() for t in given]
    shapes, n_classes = [tuple(tensor.shape) for tensor in given], len(weight)
    if weight.ndim != 2 or shapes != [(n_classes, n_classes), *[weight.shape] * 2, (n_classes,)]:
        raise InputError(
            f"confusion, prototypes, weight and bias have the shapes {shapes}. For K classes and "
            "d features they must be (K, K), (K, d), (K, d) as in nn.Linear, and (K,)."
        )
    if not all(tensor.sum().isfinite() for tensor in (confusion, prototypes, weight, bias)):
        raise InputError("confusion, prototypes, weight and bias must hold no NaN or infinity.")
    if (confusion < 0).any():
        raise InputError("The confusion matrix has a negative cell. Clip it at 0.")
    if not (found := present(confusion)).all():
        raise InputError(
            f"Class {(~found).nonzero()[0].item()} has no rows in the confusion matrix. Count it "
            "on validation rows that hold every class."
        )
    with torch.inference_mode(False):  # The objective is differentiated, even in a validation loop.
        confusion = confusion.clone()
        goal = bind_goal(objective, require, range(n_classes), confusion.sum(1).tolist())
        direction = logit_gradient(goal, confusion, *instant_multipliers(goal, confusion))
    return pair_gains(direction, prototypes, prototypes @ weight.T + bias)


def logit_gradient(
    goal: Goal, confusion: Tensor, parts: Tensor, rules: Tensor, *, least_recall: float = 0
) -> Tensor:
    """D: the Lagrangian's gradient in the logits whose softmax, row by row, gives `confusion`.

    A row of D shrinks with its class's recall, so a class that falls behind is trained on less and
    falls further. Against that, D is taken where each recall is raised to `least_recall`.
    """
    confusion = shares(confusion)
    prior = confusion.sum(1, keepdim=True)
    recall = ratio(confusion.diagonal()[:, None], prior)
    floor = (_DEAD_RECALL * (recall == 0).to(prior)).clamp_min(least_recall)
    confusion = confusion.lerp(prior.flatten().diag(), ratio(floor - recall, 1 - recall).relu())
    gradient = lagrangian_gradient(goal, confusion, parts, rules)
    centred = gradient - ratio((confusion * gradient).sum(1, keepdim=True), prior)
    return confusion * centred / (1 + (rules.max() if len(rules) else 0))


def pair_gains(direction: Tensor, prototypes: Tensor, logits: Tensor) -> Tensor:
    """G, from the gradient D and from the features and logits of the class prototypes.

    With mix B and A = Z Z' D, G_ij = sum_l (B A_il + (1 - B) A_jl) (e_i - p_ij)_l. The head is
    linear, so the softmax p_ijl of a mix is proportional to U_il V_jl, and the sum over l is a
    matrix product.
    """
    effects = prototypes @ (prototypes.T @ direction)
    own, other = _MEAN_MIX * effects, (1 - _MEAN_MIX) * effects
    logits = logits - logits.amax(1, keepdim=True)
    # The floor keeps products from being denormal, which is slow.
    u, v = ((share * logits).clamp_min(-300).exp() for share in (_MEAN_MIX, 1 - _MEAN_MIX))
    normaliser = u @ v.T
    expected = ((u * own) @ v.T + u @ (v * other).T) / normaliser
    for i in (normaliser.amin(1) < 1e-100).nonzero().flatten():  # Where the floor could matter.
        chances = logits.lerp(logits[i], _MEAN_MIX).softmax(1)
        expected[i] = (chances * (own[i] + other)).sum(1)
    return own.diagonal()[:, None] + other.T - expected


def pair_chances(gain: Tensor, possible: Tensor, policy: Policy) -> Tensor:
    """The chance of drawing each pair of classes, among those marked `possible`.

    The paper's P is softmax(10 G) over the positive gains. Here G is first divided by its largest
    size, so that the temperature means the same for features of any scale, and a tenth of the draws
    are uniform, so that no class goes untrained.
    """
    gain, uniform = gain.where(possible, 0), shares(possible.to(gain))
    if policy == "uniform" or not (gain > 0).any():
        return uniform
    if policy == "greedy":
        return shares((gain == gain.max()).to(gain))
    softmax = shares((_INVERSE_TEMPERATURE * gain / gain.abs().max()).exp() * (gain > 0))
    return softmax.lerp(uniform, _EXPLORATION)
