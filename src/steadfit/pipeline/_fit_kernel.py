"""Training the kernel learner.

Least squares is linear in the labels, so a wrong label moves the fit by a bounded amount and
random flips average out. The penalty is chosen by exact leave-one-out error.
"""

import torch
from torch.nn.functional import one_hot

from steadfit.pipeline._lesson import Lesson
from steadfit.predictor._kernel import Kernel, similarity

_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_ROWS_PER_CENTRE = 30  # Beyond this many rows, more add little.


def fit_kernel(lesson: Lesson) -> Kernel | None:
    """Fit ridge regression on Nystrom features; None if there are no dense columns."""
    parts = {lesson.train, lesson.validation}  # It needs no validation rows, so it learns them too.
    ordered = sorted(parts, key=lambda part: part is lesson.validation)
    most = lesson.effort.centres * _ROWS_PER_CENTRE
    generator = torch.Generator().manual_seed(lesson.seed)
    picks = [torch.randperm(len(part), generator=generator)[:most] for part in ordered]
    dense, labels, weights = (
        torch.cat([column(part)[rows] for part, rows in zip(ordered, picks, strict=True)])
        for column in (lambda p: p.inputs.dense, lambda p: p.labels, lambda p: p.weights)
    )
    mean_squared_distance = (
        2 * (dense * lesson.relevance).var(0, correction=0).sum() if dense.numel() else 0
    )
    if not mean_squared_distance > 0:
        return None
    scale = lesson.relevance * (1.5 / mean_squared_distance) ** 0.5
    rows = dense * scale
    centres = rows[: lesson.effort.centres].clone()

    # In the basis L^-T of the centres' Cholesky factor, the kernel's norm is the plain one.
    gram = similarity(centres.double(), centres.double()) + 1e-3 * torch.eye(len(centres))
    upper = torch.linalg.cholesky(gram, upper=True).float()
    root = weights.float().sqrt()[:, None]
    features = similarity(rows, centres).mul_(root)
    features = torch.linalg.solve_triangular(upper, features, upper=True, left=False)
    prior = lesson.label_shares.float()
    targets = (one_hot(labels, lesson.n_classes) - prior) * root
    spectrum, basis = torch.linalg.eigh(features.T @ features)
    rotated = features @ basis
    moments, squares = rotated.T @ targets, rotated.square()

    def leave_one_out_error(penalty: float) -> float:
        shrink = 1 / (spectrum.clamp(min=0) + penalty)
        residuals = targets - rotated @ (moments * shrink[:, None])
        return float((residuals.square().sum(1) / (1 - squares @ shrink).square()).sum())

    penalty = min(_PENALTIES, key=leave_one_out_error)
    solution = basis @ (moments / (spectrum.clamp(min=0) + penalty)[:, None])
    return Kernel(scale, centres, torch.linalg.solve_triangular(upper, solution, upper=True), prior)
