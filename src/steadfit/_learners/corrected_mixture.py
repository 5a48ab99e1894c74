"""One cluster a class, each with a shape of its own, fitted by EM through the transition matrix.

A cluster needs few rows, and a flipped label that lies outside it stops counting. So it helps most
on small tables, where the other learners cannot yet tell a flip from a fine edge.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from steadfit._learners.fold import Fold, Inputs
from steadfit._learners.learner import Constant, FittedLearner, Learner
from steadfit._learners.trees import MOST_CLASSES

_MOST_COLUMNS = 64  # The work grows with their square.
_SAMPLE = 5  # Times the effort's `centres`: a few thousand rows settle a cluster's shape.
_EM_STEPS = 4  # Few, since EM that runs on finds clusters, which need not be the classes.
_BORROWED_ROWS = 10  # Of the pooled shape, for each class; and one more for each column.
_RIDGE = 0.04  # Of the mean variance, so that a column that is constant in a class has a width.
_LEAST_CHANCE = 0.01  # A row that counts for less in a class is not worth its time.
# Student's t has tails that forgive a stray row, and columns are less independent than a cluster
# has it. Stored models rely on both.
_DEGREES, _TEMPERATURE = 8, 2.0


@dataclass(frozen=True, eq=False)
class Clusters(FittedLearner, kind="clusters"):
    """A multivariate t distribution for each class.

    Attributes:
        columns: The dense columns in use.
        whiteners: Shape `(classes, columns, columns)`. Each turns its class into a unit sphere.
        centres: Of those spheres, shape `(classes, columns)`.
        bias: The logarithm of each class's size, less that of its volume.
    """

    columns: Tensor
    whiteners: Tensor
    centres: Tensor
    bias: Tensor

    def logits(self, inputs: Inputs) -> Tensor:
        return self.log_densities(inputs.dense[:, self.columns].double()) / _TEMPERATURE

    def log_densities(self, rows: Tensor) -> Tensor:
        """Give log p(row, class), up to a constant, for rows of the `columns`."""
        pairs = zip(self.whiteners.to(rows), self.centres.to(rows), strict=True)
        distances = [torch.addmm(-at, rows, turn).square_().sum(1) for turn, at in pairs]
        decay = torch.stack(distances).div_(_DEGREES).log1p_().T
        return self.bias - (_DEGREES + len(self.columns)) / 2 * decay


def fit_corrected_mixture(fold: Fold) -> Clusters | Constant:
    """Start from the given labels, and then fit each class to its share of every row."""
    dense, labels, weights = fold.sample(_SAMPLE * fold.effort.centres)
    spreads = dense.var(0, correction=0) * fold.column_weights.square()
    columns = spreads.argsort(descending=True, stable=True)[:_MOST_COLUMNS]
    if fold.correction is None or not spreads.sum() > 1e-10:
        return Constant.of(fold)
    ridge = _RIDGE * spreads[columns].mean() / fold.column_weights[columns].square()
    rows, log_flips = dense[:, columns], fold.correction.transition.T.log().float()[labels]
    fit = _clusters(columns, rows, one_hot(labels, fold.n_classes) * weights[:, None], ridge)
    for _ in range(_EM_STEPS):
        posterior = (fit.log_densities(rows) + log_flips).softmax(1)
        fit = _clusters(columns, rows, posterior * weights[:, None], ridge)
    return fit


def _clusters(columns: Tensor, rows: Tensor, shares: Tensor, ridge: Tensor) -> Clusters:
    """Measure each class, given how much each row counts in it."""
    sizes = shares.sum(0) + 0.01
    means, scatters = shares.T @ rows / sizes[:, None], []
    for mean, own in zip(means, shares.T.contiguous(), strict=True):
        members = (own > _LEAST_CHANCE * own.max()).nonzero()[:, 0]
        centred = rows.index_select(0, members).sub_(mean).mul_(own[members, None].sqrt())
        scatters.append(centred.T @ centred)
    scatter, borrowed = torch.stack(scatters).double(), _BORROWED_ROWS + len(columns)
    scatter += borrowed * scatter.sum(0) / sizes.sum()
    lower = torch.linalg.cholesky(scatter / (sizes + borrowed)[:, None, None] + ridge.diag())
    eye = torch.eye(len(columns), dtype=lower.dtype)
    whiteners = torch.linalg.solve_triangular(lower, eye, upper=False).mT.float().contiguous()
    bias = sizes.log() + whiteners.diagonal(dim1=1, dim2=2).log().sum(1)
    return Clusters(columns, whiteners, (means[:, None] @ whiteners)[:, 0], bias)


def _applies(fold: Fold) -> bool:
    """Wide rows are too few for a shape each, and have the plain mixture."""
    is_narrow = fold.n_columns > 0 and not fold.wide
    return is_narrow and fold.n_classes <= MOST_CLASSES and not fold.effort.hurried


LEARNERS = (Learner("corrected-mixture", fit_corrected_mixture, _applies, corrected=True),)
