"""Turning a goal into a linear one: Lagrange multipliers for its worst case and for its rules."""

import torch
from torch import Tensor, nn

from steadfit._errors import InputError
from steadfit.objectives._goal import Goal


def lagrangian_gradient(goal: Goal, confusion: Tensor, parts: Tensor, rules: Tensor) -> Tensor:
    """The gradient in C of `parts @ goal.parts(C) + rules @ goal.slack(C)`."""
    check_differentiable(goal)
    with torch.enable_grad():
        confusion = confusion.detach().requires_grad_()
        terms = torch.cat([goal.parts(confusion), goal.slack(confusion)])
        return torch.autograd.grad(terms, confusion, torch.cat([parts, rules]))[0]


def check_differentiable(goal: Goal) -> None:
    """Refuse to train for a function that has no gradient."""
    if not goal.differentiable:
        raise InputError(
            f"Training for the objective {goal.name!r} needs its gradient. Write it with torch "
            "operations on the confusion matrix, without NumPy, float() or .item()."
        )


def instant_multipliers(
    goal: Goal,
    confusion: Tensor,
    *,
    headroom: Tensor | float = 0,
    omega: float = 50,
    ceiling: float = 100,
    width: float = 0.01,
) -> tuple[Tensor, Tensor]:
    """SelMix's multipliers, which have no memory (Ramasubramanian et al., 2024).

    Args:
        goal: The objective and its rules.
        confusion: The validation confusion matrix.
        headroom: How far above its floor each constraint is aimed.
        omega: How sharply the weights (lambda) favour the worst class or group.
        ceiling: The multiplier of a badly missed rule (mu_max).
        width: The miss at which a multiplier is most of the way to its ceiling (tau).

    Returns:
        The weights of `goal.parts`, which sum to 1, and the multipliers of `goal.slack`.
    """
    parts = (-omega * goal.parts(confusion)).softmax(-1)
    lack = (headroom - goal.slack(confusion)).clamp_min(0)
    return parts, -ceiling * (-lack / width).expm1()


class Multipliers(nn.Module):
    """CSST's multipliers, which have memory, and their gain matrix (Rangwani et al., 2022).

    The gain is the gradient of the Lagrangian, which extends the paper's two cases to any goal.
    The state is float32 buffers, so `.to` and `state_dict` work.

    Args:
        goal: The objective and its rules.
        prior: The class frequencies of the labelled training rows.
        rate: The step of both updates (omega). The default suits one update an epoch, for which
            the paper's 0.1 hardly moves them.

    Attributes:
        gain: H[true, predicted] for `csst_loss` and `csst_mask`. It starts as logit adjustment.
    """

    gain: Tensor
    prior: Tensor
    log_parts: Tensor
    rules: Tensor

    def __init__(self, goal: Goal, prior: Tensor, *, rate: float = 1.0) -> None:
        super().__init__()
        check_differentiable(goal)
        self.goal, self.rate = goal, rate
        perfect = torch.eye(len(prior), dtype=torch.float64)
        prior = prior.where(prior > 0, prior.max()).float()
        self.register_buffer("prior", prior / prior.sum())
        self.register_buffer("gain", torch.diag(1 / (len(prior) * self.prior)))
        self.register_buffer("log_parts", prior.new_zeros(len(goal.parts(perfect))))
        self.register_buffer("rules", prior.new_zeros(len(goal.slack(perfect))))

    def update(self, confusion: Tensor, headroom: Tensor | float = 0) -> None:
        """Refresh `gain` after one step on a validation matrix, aiming `headroom` above floors."""
        confusion = confusion.cpu().double()
        parts, slack = self.goal.parts(confusion), self.goal.slack(confusion) - headroom
        self.log_parts -= self.rate * parts.nan_to_num(posinf=1).float().to(self.gain)
        self.rules.sub_(self.rate * slack.float().to(self.gain)).clamp_(min=0)
        weights, rules = self.log_parts.softmax(0).cpu().double(), self.rules.cpu().double()
        # A class that is never predicted would otherwise leave G-mean or MCC with no gradient.
        smoothed = confusion + 1e-3 * confusion.mean(1, keepdim=True)
        gain = lagrangian_gradient(self.goal, smoothed, weights, rules)
        # A constant added to a row changes no decision, and the loss needs gains of at least 0.
        gain = (gain - gain.amin(1, keepdim=True)) * confusion.sum(1, keepdim=True)
        gain = gain.float().to(self.gain) / self.prior[:, None]
        if gain.isfinite().all() and gain.max() > 0:
            gain.diagonal().clamp_(min=1e-4 * gain.max().item())
            self.gain.copy_(gain)
