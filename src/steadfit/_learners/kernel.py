"""Kernel ridge regression on one-hot labels: a vote of similar rows.

Least squares is linear in the labels, so a wrong label moves the fit by a bounded amount and
random flips average out. The best penalty is the ratio of noise to signal, whatever the number of
rows, so it is chosen on a few of them, by exact leave-one-out error.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from steadfit._learners.fold import Fold, Inputs
from steadfit._learners.learner import Constant, FittedLearner, Learner
from steadfit._learners.trees import MANY_CLASSES
from steadfit._notes import note
from steadfit.noise.internal import soft_log

ROWS_PER_CENTRE = 15  # Beyond this many rows, more add little.
_EXACT_ROWS_PER_CENTRE = 2.45  # Up to here, n^3 / 3 is less work than 2 n centres^2.
_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # From almost no noise to ten times the signal.
_MEAN_SQUARED_DISTANCE = 4.5  # Between two placed rows; it sets the width of the kernel.
_TRIAL_ROWS, _PILOT_ROWS, _PROBES = 0.4, 0.9, 300  # The first two are shares of `centres`.
# A fit with fewer degrees of freedom than this share of the trial's rows needs no more centres than
# those rows. Below it, an exact fit was no better on any of the benchmark's tables.
_SMOOTH = 0.6
_MOST_OUTPUTS = 32  # Bounds the cost of the slopes, which grows with the classes.
_CENTRES_A_CLASS, _MOST_CENTRES = 4, 4000  # Where the classes are very many.
_SOFTNESS = 0.05  # Smaller estimates are not told apart as ratios. Stored models rely on it.
_JITTER = 1e-3  # Keeps the penalty positive where centres coincide.
_SIGNS = 32  # The error of a row's leverage falls with the root of their number.
_ROWS_AT_ONCE = 1024  # Their similarities to the centres are all that is held in memory.
_CELLS = 2**17  # Of a block of similarities, so that it stays in the processor's cache.


def similarity_blocks(rows: Tensor, centres: Tensor) -> Iterator[Tensor]:
    """The Matern 3/2 kernel, (1 + r) exp(-r), for a few rows at a time.

    Each block is overwritten by the next. This is most of a prediction's time, and `rsqrt` and
    `exp2` are the quick ones of their kind.
    """
    left = torch.cat([rows, rows.square().sum(1, keepdim=True), rows.new_ones(len(rows), 1)], 1)
    right = [-2 * centres.T, centres.new_ones(1, len(centres)), centres.square().sum(1)[None]]
    against, size = torch.cat(right), max(32, rows.shape[1] // 2, _CELLS // len(centres))
    buffers = rows.new_empty(2, min(size, len(rows)), len(centres))
    for block in left.split(size):
        distances, values = buffers[:, : len(block)]
        torch.mm(block, against, out=distances).clamp_(1e-20, 900)
        distances *= torch.rsqrt(distances, out=values)
        torch.mul(distances, -1 / math.log(2), out=values).exp2_()
        yield values.addcmul_(values, distances)


@dataclass(frozen=True, eq=False)
class Kernel(FittedLearner, kind="kernel"):
    """Estimates the class shares as `coefficients @ similarity(centres, place(x)) + prior`.

    Attributes:
        metric: Places a row: a factor for each dense column, or a square matrix.
        centres: Placed training rows, in half precision, as they are many.
        coefficients: Shape `(classes, centres)`.
        prior: The shares far from every centre.
        probed: The coefficients for `random_signs` as targets, for the second round. Not stored.
    """

    metric: Tensor
    centres: Tensor
    coefficients: Tensor
    prior: Tensor
    probed: Tensor | None = field(default=None, kw_only=True)

    def logits(self, inputs: Inputs) -> Tensor:
        return log_shares(self.shares(inputs))

    def shares(self, inputs: Inputs) -> Tensor:
        """The estimates, which may lie below 0 or above 1."""
        rows, coefficients = place(inputs.dense.double(), self.metric), self.coefficients.double()
        blocks = similarity_blocks(rows, self.centres.double())
        return torch.cat([(coefficients @ block.T).T for block in blocks]) + self.prior

    def state(self) -> dict[str, Any]:
        return {name: each for name, each in super().state().items() if name != "probed"}


def log_shares(estimates: Tensor) -> Tensor:
    """Logits from a ridge's estimates of the class shares."""
    return soft_log(estimates, _SOFTNESS)


def place(dense: Tensor, metric: Tensor) -> Tensor:
    """Move rows to where distances are measured."""
    return dense * metric if metric.ndim == 1 else dense @ metric.to(dense)


def fit_kernel(fold: Fold) -> Kernel | Constant:
    """Choose the penalty and the metric on a few rows, and then fit."""
    n_centres, (dense, labels, weights) = _most_centres(fold), training_rows(fold)
    if not ((dense - dense[:1]) * fold.column_weights).square().sum() > 1e-10:
        return Constant.of(fold)  # No column varies.
    prior, roots = fold.label_shares.float(), weights.sqrt()[:, None]
    targets, metric = one_hot(labels, fold.n_classes) - prior, widened(dense, fold.column_weights)
    rows = place(dense, metric)

    penalty, needed = try_on_a_few(fold, rows, targets, roots)
    if not fold.wide:
        few = slice(round(_PILOT_ROWS * n_centres))
        pilot = solve_exactly(rows[few], targets[few], roots[few], penalty)
        pilot *= (prior + 0.02) ** -0.25  # Rare classes have a say too.
        turn = _along_the_slopes(rows[-_PROBES:], rows[few], pilot, fold.seed)
        metric = widened(dense, metric[:, None] * turn)
        rows = place(dense, metric)
        n_centres = needed
    if may_be_refitted(fold):
        targets = torch.cat([targets, random_signs(fold, len(rows))], 1)

    centres, solved = solve(rows, targets, roots, penalty, n_centres)
    own, probed = solved[: fold.n_classes].clone(), solved[fold.n_classes :].clone()
    return Kernel(metric.contiguous(), centres, own, prior, probed=probed if len(probed) else None)


def may_be_refitted(fold: Fold) -> bool:
    """Tell whether a second round would fit the kernel again.

    With two classes that gains about 0.2 points, and would slow an otherwise short fit. Where the
    rows are more than the kernel takes, it gains nothing. But with many classes it can gain several
    points at any size, and costs little beside the trees.
    """
    has_time = fold.effort.exhaustive or (fold.n_classes > 2 and not fold.effort.hurried)
    pays = has_time and len(fold.train) <= ROWS_PER_CENTRE * fold.effort.centres
    return not fold.wide and (pays or (fold.n_classes > MANY_CLASSES and not fold.crowded))


def training_rows(fold: Fold) -> tuple[Tensor, Tensor, Tensor]:
    """The dense inputs, labels and weights that the kernel learns from; the same every time."""
    return fold.sample(_most_centres(fold) * ROWS_PER_CENTRE)


def random_signs(fold: Fold, n_rows: int) -> Tensor:
    """Targets that the rows share nothing of; the same every time."""
    generator = torch.Generator().manual_seed(fold.seed)
    return torch.randint(2, (n_rows, _SIGNS), generator=generator) * 2.0 - 1


def _most_centres(fold: Fold) -> int:
    return max(fold.effort.centres, min(_CENTRES_A_CLASS * fold.n_classes, _MOST_CENTRES))


def try_on_a_few(fold: Fold, rows: Tensor, targets: Tensor, roots: Tensor) -> tuple[float, int]:
    """Give the best penalty, and how many centres a fit with it needs."""
    few = slice(round(_TRIAL_ROWS * fold.effort.centres))
    gram = similarity(rows[few], rows[few]).mul_(roots[few]).mul_(roots[few].T)
    spectrum, basis = torch.linalg.eigh(gram)
    penalty = best_penalty(spectrum, basis, targets[few] * roots[few])
    # Among all the rows, the same penalty weighs less by their number.
    is_smooth = degrees_of_freedom(spectrum, penalty * len(gram) / len(rows)) < _SMOOTH * len(gram)
    return penalty, len(gram) if is_smooth else _most_centres(fold)


def solve(
    rows: Tensor, targets: Tensor, roots: Tensor, penalty: float, n_centres: int
) -> tuple[Tensor, Tensor]:
    """Give the centres and their coefficients: of all rows or, if many, of some (Nystrom)."""
    if len(rows) <= _EXACT_ROWS_PER_CENTRE * n_centres:
        centres = rows.half()
        coefficients = solve_exactly(centres.float(), targets, roots, penalty)
    else:
        centres = rows[:n_centres].half()
        coefficients = solve_through(centres.float(), rows, targets, roots, penalty)
    return centres, coefficients.T.contiguous()


def best_penalty(spectrum: Tensor, basis: Tensor, targets: Tensor) -> float:
    """The penalty with the least leave-one-out error, from the Gram matrix's eigendecomposition."""
    moments, squares = basis.T @ targets, basis.square()

    def error(penalty: float) -> float:
        shrink = 1 / (spectrum.clamp(min=0) + penalty)
        residuals = basis @ (moments * shrink[:, None]) / (squares @ shrink)[:, None]
        return float(residuals.square().sum())

    return min(_PENALTIES, key=error)


def degrees_of_freedom(spectrum: Tensor, penalty: float) -> float:
    """The trace of the ridge's hat matrix, from 0 to the number of rows."""
    spectrum = spectrum.clamp(min=0)
    return float((spectrum / (spectrum + penalty)).sum())


def solve_exactly(rows: Tensor, targets: Tensor, roots: Tensor, penalty: float) -> Tensor:
    """The coefficient of each row; `roots` is a column of the square roots of their weights."""
    return _solve(lambda: similarity(rows, rows), targets, penalty / roots[:, 0].square())


def solve_through(
    centres: Tensor, rows: Tensor, targets: Tensor, roots: Tensor, penalty: float
) -> Tensor:
    """The coefficient of each centre. The normal equations need float64."""
    gram = similarity(centres.double(), centres.double())
    gram.diagonal().add_(_JITTER)
    gram, moments = gram.mul_(penalty), gram.new_zeros(len(centres), targets.shape[1])
    parts = (each.split(_ROWS_AT_ONCE) for each in (rows, targets, roots.double()))
    room = gram.new_empty(min(len(rows), _ROWS_AT_ONCE), len(centres))
    for part, own_targets, own_roots in zip(*parts, strict=True):
        features = similarity(part, centres, out=room[: len(part)]).mul_(own_roots)
        # NumPy sees that this product is symmetric, and does half the work.
        gram += torch.from_numpy(features.numpy().T @ features.numpy())
        moments.addmm_(features.T, own_targets * own_roots)
    return _solve(gram.clone, moments, 0.0).float()


def _solve(make_gram: Callable[[], Tensor], targets: Tensor, penalty: float | Tensor) -> Tensor:
    lower, failed = make_gram().T, torch.empty((), dtype=torch.int32)
    lower.diagonal().add_(penalty)
    torch.linalg.cholesky_ex(lower, out=(lower, failed))  # In place, which is a quarter quicker.
    if failed:  # Rounding has outweighed the penalty.
        note("The kernel learner needed a larger penalty than it had chosen, to be solvable.")
        gram = make_gram().double()
        gram.diagonal().add_(penalty + 0.1)
        lower = torch.linalg.cholesky(gram)
    halfway = torch.linalg.solve_triangular(lower, targets.to(lower), upper=False)
    return torch.linalg.solve_triangular(lower.T, halfway, upper=True).to(targets)


def similarity(rows: Tensor, centres: Tensor, out: Tensor | None = None) -> Tensor:
    """All of `similarity_blocks` in one matrix."""
    whole, start = rows.new_empty(len(rows), len(centres)) if out is None else out, 0
    for block in similarity_blocks(rows, centres):
        whole[start : (start := start + len(block))] = block
    return whole


def widened(dense: Tensor, metric: Tensor) -> Tensor:
    """Scale a metric to the width of the kernel."""
    spread = 2 * place(dense, metric).var(0, correction=0).sum()
    return metric * (_MEAN_SQUARED_DISTANCE / spread) ** 0.5


def _along_the_slopes(probes: Tensor, centres: Tensor, coefficients: Tensor, seed: int) -> Tensor:
    """A matrix that stretches the directions in which a first fit changes most.

    It is the fourth root of the mean outer product of the gradient: half a step of a recursive
    feature machine (Radhakrishnan et al., 2024).
    """
    if coefficients.shape[1] > _MOST_OUTPUTS:  # Random mixtures have the same mean product.
        generator = torch.Generator().manual_seed(seed)
        mixtures = torch.randn(coefficients.shape[1], _MOST_OUTPUTS, generator=generator)
        coefficients = coefficients @ mixtures
    slopes = torch.cdist(probes, centres).neg_().exp_()
    toward = slopes @ (coefficients[:, :, None] * centres[:, None]).flatten(1)
    gradients = ((slopes @ coefficients)[:, :, None] * probes[:, None]).flatten(1) - toward
    gradients = gradients.view(-1, probes.shape[1]).double()
    spectrum, basis = torch.linalg.eigh(gradients.T @ gradients)
    stretch = (spectrum.clamp(min=0) / spectrum.mean()).nan_to_num(0, 0, 0) + 0.02
    return (basis * stretch**0.25).float()


def _applies(fold: Fold) -> bool:
    return fold.n_columns > 0 and not fold.frugal


LEARNERS = (Learner("kernel", fit_kernel, _applies, "A smooth vote of similar rows"),)
