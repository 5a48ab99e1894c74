"""Step 3: from held-out logits to the noise model and calibrated probabilities."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from steadfit.noise import NoiseEstimate
from steadfit.noise.internal import TINY_CLASS, NoiseModel, Recast, is_noisy, try_recast
from steadfit.pipeline._held_out import HeldOut
from steadfit.pipeline._task import Task


@dataclass(frozen=True, eq=False)
class Calibration(NoiseEstimate):
    """A noise estimate, with the `blend` weights and the `bias` that gave its probabilities.

    Where there is a `recast`, that gave them instead.
    """

    blend: Tensor
    bias: Tensor
    recast: Recast | None = None


def calibrate(
    task: Task,
    logits: Tensor,
    folds: Tensor,
    *,
    rows: Tensor | None = None,
    transition: Tensor | None = None,
    linear: bool = True,
    hedge: bool = False,
    measured: bool = True,
) -> tuple[Calibration, HeldOut]:
    """Fit the blend of the learners, and the noise unless it is known.

    Args:
        task: The problem.
        logits: For the held-out rows, shape `(learners, rows, classes)`.
        folds: The fold of each of those rows.
        rows: Which of the task's rows they are, if not all.
        transition: Freezes the noise matrix.
        linear: Only weigh and shift the logits, so that the result can be folded into a network.
        hedge: Where noise cannot be told from overlap, allow for some all the same.
        measured: Whether a frozen matrix is a measurement, and not such a hedge.
    """
    given, checked, weights = (
        each if rows is None else each[rows] for each in (task.given, task.checked, task.weights)
    )
    known = task.transition if transition is None else transition
    related = torch.tensor(task.related)[slice(None) if rows is None else rows]
    effect = design_effect(logits.log_softmax(-1).sum(0).argmax(1) == given, related)
    model = NoiseModel(
        logits,
        given,
        noise="auto" if known is None else known,
        weights=weights / effect,
        checked=checked,
        unmix=not linear,
        hedge=hedge,
        believed=measured,
    )
    noise = Calibration(**vars(model.estimate()), blend=model.fit.blend, bias=model.fit.bias)
    unseen = model.unseen_probabilities(folds)
    if not linear and (found := try_recast(model.evidence, checked, folds, unseen, noise)):
        recast, estimate, unseen = found
        noise = replace(noise, recast=recast, **estimate)
    suspected = noise.recast is not None or is_noisy(noise.transition, noise.prior)
    counts = task.given.bincount(minlength=len(task.classes))
    held = HeldOut(
        probabilities=noise.probabilities.to(torch.float32),
        unseen=unseen.to(torch.float32),
        posterior=noise.posterior.to(torch.float32),
        given=given,
        checked=checked,
        weights=weights,
        folds=folds,
        transition=noise.transition,
        prior=noise.prior,
        tiny=counts < TINY_CLASS,
        design_effect=effect,
        checked_weights=model.stands_for,
        in_doubt=torch.tensor(suspected and math.isnan(noise.rate)),
    )
    return noise, held


def design_effect(right: Tensor, related: Tensor) -> Tensor:
    """How much more an accuracy varies than it would if the rows were independent.

    Examples:
        >>> design_effect(torch.tensor([1, 1, 0, 0]), torch.tensor([0, 0, 1, 1])).item()
        2.0
    """
    residuals = right.double() - right.double().mean()
    ratio = related.bincount(residuals).square().sum() / residuals.square().sum()
    return ratio.nan_to_num(1.0).clamp(min=1)
