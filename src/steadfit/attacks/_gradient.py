"""FGSM, PGD and APGD."""

import math

import torch
from torch import Tensor

from steadfit._arrays import Array
from steadfit._errors import InputError
from steadfit.attacks._losses import Loss, loss_named
from steadfit.attacks._region import Region
from steadfit.attacks._search import Model, Search, as_inputs, attacking, check_count
from steadfit.attacks._threat import Threat


def fgsm(
    model: Model,
    inputs: Array,
    targets: Array,
    threat: Threat,
    *,
    loss: str | Loss = "cross_entropy",
) -> Tensor:
    """Move each row to where the loss would be highest if it were linear: one gradient's work.

    This is the fast gradient sign method, in the threat's norm. It is exact for a linear model
    of two classes. The arguments and the result are those of `pgd`.

    Examples:
        >>> threat = Threat(math.inf, 0.25)
        >>> fgsm(lambda x: x[:, 0] - x[:, 1], torch.ones(1, 2), torch.tensor([1]), threat)
        tensor([[0.7500, 1.2500]])
    """
    with attacking(model):
        region = Region(as_inputs(inputs, model), threat)
        _, gradient = Search(model, region, targets, loss_named(loss)).slope(region.centre())
        return region.inputs_at(region.farthest(gradient))


def pgd(
    model: Model,
    inputs: Array,
    targets: Array,
    threat: Threat,
    *,
    steps: int = 10,
    step_size: float | None = None,
    restarts: int = 1,
    random_start: bool = True,
    loss: str | Loss = "cross_entropy",
    generator: torch.Generator | None = None,
) -> Tensor:
    """Climb the loss by projected steepest ascent (Madry et al., 2018). The defaults suit training.

    A module is attacked in eval mode; its modes, buffers and gradients are left as they were. In
    the 1- and 2-norms, steps and projections take exact account of the bounds, where the paper
    clips afterwards.

    Args:
        model: A module or function that gives logits, shape `(rows, classes)`, or one logit per
            row that is positive for class 1. A function's modules must be in eval mode already.
        inputs: Clean inputs, shape `(rows, ...)`. An array takes a module's type and device.
        targets: Class indices, shape `(rows,)`.
        threat: What may be changed.
        steps: Gradient steps in each run.
        step_size: As a share of the radius. By default `2.5 / steps`, and 1.25 for a single step,
            which is the "fast" adversarial training of Wong et al. (2020).
        restarts: Number of runs.
        random_start: Start the first run at a random point, like the others, not at the input.
        loss: "cross_entropy", "margin", "dlr", or a function from logits of shape
            `(rows, classes)` and targets to one loss per row.
        generator: Source of the random starts; by default torch's global one.

    Returns:
        For each row the worst point visited: a misclassified one if there was any, and of those
        the one with the highest loss. Like `inputs`, and detached.
    """
    check_count("steps", steps)
    check_count("restarts", restarts)
    size = min(2.5 / steps, 1.25) if step_size is None else step_size
    if not 0 < size < math.inf:
        raise InputError(f"step_size is a share of the radius and must be above 0, got {size!r}.")
    with attacking(model):
        region = Region(as_inputs(inputs, model), threat)
        search = Search(model, region, targets, loss_named(loss))
        for run in range(restarts):
            change = region.random(generator) if run or random_start else region.centre()
            for _ in range(steps):
                change = region.ascend(change, search.slope(change)[1], size)
            search.visit(change)
        return search.result()


def apgd(
    model: Model,
    inputs: Array,
    targets: Array,
    threat: Threat,
    *,
    steps: int = 100,
    restarts: int = 1,
    loss: str | Loss = "cross_entropy",
    generator: torch.Generator | None = None,
) -> Tensor:
    """Run Auto-PGD (Croce and Hein, 2020), which finds its own step size for each row.

    The step starts at twice the radius. A row that stops making progress halves it and goes back
    to its best point. The paper covers the 2- and infinity norms; the 1-norm gets the same rules
    here. The arguments and the result are those of `pgd`.
    """
    check_count("steps", steps)
    check_count("restarts", restarts)
    with attacking(model):
        region = Region(as_inputs(inputs, model), threat)
        search = Search(model, region, targets, loss_named(loss))
        for _ in range(restarts):
            _climb(search, region.random(generator), steps)
        return search.result()


def stretches(steps: int) -> list[int]:
    """Split APGD's steps at its checks: after 22%, then at gaps that shrink by 3% down to 6%.

    Examples:
        >>> stretches(100)
        [22, 19, 16, 13, 10, 7, 6, 6, 1]
    """
    gap, shrink, floor = (max(steps * percent // 100, 1) for percent in (22, 3, 6))
    lengths = []
    while steps:
        lengths.append(min(gap, steps))
        steps -= lengths[-1]
        gap = max(gap - shrink, floor)
    return lengths


def _climb(search: Search, change: Tensor, steps: int) -> None:
    """Make one run of APGD from `change`."""
    region = search.region
    losses, gradient = search.slope(change)
    best, best_losses, best_gradient = change, losses, gradient
    size = torch.full_like(change[:, :1], 2.0)
    halved = torch.ones_like(losses, dtype=torch.bool)
    previous = None
    for length in stretches(steps):
        rises, best_at_check = torch.zeros_like(losses), best_losses
        for _ in range(length):
            ahead = region.ascend(change, gradient, size)
            if previous is not None:
                ahead = region.project(
                    change + 0.75 * (ahead - change) + 0.25 * (change - previous)
                )
            previous, change, losses_before = change, ahead, losses
            losses, gradient = search.slope(change)
            rises += losses > losses_before
            better = losses > best_losses
            best_losses = torch.where(better, losses, best_losses)
            best = torch.where(better[:, None], change, best)
            best_gradient = torch.where(better[:, None], gradient, best_gradient)
        halved = (rises <= 0.75 * length) | (~halved & (best_losses <= best_at_check))
        size = torch.where(halved[:, None], size / 2, size)
        change = torch.where(halved[:, None], best, change)
        gradient = torch.where(halved[:, None], best_gradient, gradient)
        losses = torch.where(halved, best_losses, losses)
