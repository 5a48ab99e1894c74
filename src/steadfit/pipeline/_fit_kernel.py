"""Training the kernel learner.

Least squares is linear in the labels, so a wrong label moves the fit by a bounded amount and
random flips average out. The penalty is chosen by exact leave-one-out error.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from steadfit.pipeline._lesson import Lesson
from steadfit.predictor._kernel import Kernel, similarity

_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_ROWS_PER_CENTRE = 30  # Beyond this many rows, more add little.
_MEAN_SQUARED_DISTANCE = 1.5  # Between two scaled rows; it sets the width of the kernel.


def fit_kernel(lesson: Lesson) -> Kernel | None:
    """Fit ridge regression on Nystrom features; None if no dense column varies."""
    dense, labels, weights = _sample(lesson)
    spread = 2 * ((dense - dense.mean(0)) * lesson.relevance).square().sum(1).mean()
    if not spread > 1e-10:
        return None
    scale = lesson.relevance * (_MEAN_SQUARED_DISTANCE / spread) ** 0.5
    rows = dense * scale
    centres = rows[: lesson.effort.centres].clone()

    # Dividing by the Cholesky factor of the centres makes the kernel's norm the plain one.
    gram = similarity(centres.double(), centres.double()) + 1e-3 * torch.eye(len(centres))
    upper = torch.linalg.cholesky(gram, upper=True).float()
    root, prior = weights.float().sqrt()[:, None], lesson.label_shares.float()
    features = similarity(rows, centres).mul_(root)
    features = torch.linalg.solve_triangular(upper, features, upper=True, left=False)
    solution = ridge(features, (one_hot(labels, lesson.n_classes) - prior) * root)
    coefficients = torch.linalg.solve_triangular(upper, solution, upper=True)
    return Kernel(scale, centres, coefficients.contiguous(), prior)


def ridge(features: Tensor, targets: Tensor) -> Tensor:
    """Solve ridge regression at the penalty with the least leave-one-out error."""
    spectrum, basis = torch.linalg.eigh(features.T @ features)
    rotated = features @ basis
    moments, squares = rotated.T @ targets, rotated.square()

    def leave_one_out_error(shrink: Tensor) -> float:
        residuals = targets - rotated @ (moments * shrink[:, None])
        return float((residuals.square().sum(1) / (1 - squares @ shrink).square()).sum())

    shrinks = (1 / (spectrum.clamp(min=0) + penalty) for penalty in _PENALTIES)
    return basis @ (moments * min(shrinks, key=leave_one_out_error)[:, None])


def _sample(lesson: Lesson) -> tuple[Tensor, Tensor, Tensor]:
    """The rows in random order. No validation is needed, so those rows are learnt from too."""
    parts = dict.fromkeys([lesson.train, lesson.validation])
    generator = torch.Generator().manual_seed(lesson.seed)
    n_rows = sum(map(len, parts))
    share = min(1, lesson.effort.centres * _ROWS_PER_CENTRE / n_rows)
    columns = []
    for part in parts:
        rows = torch.randperm(len(part), generator=generator)[: round(share * len(part))]
        columns.append((part.inputs.dense[rows], part.labels[rows], part.weights[rows]))
    dense, labels, weights = map(torch.cat, zip(*columns, strict=True))
    return dense, labels, weights
