"""Step 3: from held-out logits to the noise model and calibrated probabilities."""

import torch
from torch import Tensor

from steadfit.noise import NoiseEstimate, estimate_noise
from steadfit.noise._estimate import TINY_CLASS, unseen_probabilities
from steadfit.pipeline._held_out import HeldOut
from steadfit.pipeline._task import Task


def calibrate(
    task: Task,
    logits: Tensor,
    folds: Tensor,
    *,
    rows: Tensor | None = None,
    transition: Tensor | None = None,
) -> tuple[NoiseEstimate, HeldOut]:
    """Fit the blend of the learners, and the noise unless it is known.

    Args:
        task: The problem.
        logits: For the held-out rows, shape `(learners, rows, classes)`.
        folds: The fold of each of those rows.
        rows: Which of the task's rows they are, if not all.
        transition: Freezes the noise matrix.
    """
    given, checked, weights = (
        each if rows is None else each[rows] for each in (task.given, task.checked, task.weights)
    )
    known = task.transition if transition is None else transition
    noise = estimate_noise(
        logits, given, noise="auto" if known is None else known, weights=weights, checked=checked
    )
    unseen = unseen_probabilities(
        logits, given, noise.transition, folds, weights=weights, checked=checked
    )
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
    )
    return noise, held
