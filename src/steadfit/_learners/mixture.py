"""One Gaussian a class, for wide rows such as embeddings.

With many columns a learner can fit mistakes that people make consistently. The clusters owe
nothing to the labels, so this one is pulled less far. On narrow tables it adds nothing.
"""

import torch
from torch.nn.functional import one_hot

from steadfit._learners.fold import Fold
from steadfit._learners.learner import Learner
from steadfit._learners.linear import Linear

_MOST_COLUMNS = 2048  # The covariance has their square.
_DOUBT = 0.3  # The share of labels that the mixture takes for random.
_TEMPERATURE = 3.0  # Columns are less independent than a shrunken covariance has it.
_SHRINKAGE = 0.5  # Halfway to a sphere, as wide rows are too few for a full covariance.
_EM_STEPS = 5  # Few, since EM that runs on finds clusters, which need not be the classes.


def _applies(fold: Fold) -> bool:
    return fold.wide and fold.n_columns <= _MOST_COLUMNS and not fold.crowded


def fit_mixture(fold: Fold) -> Linear:
    """Fit one Gaussian a class, with a shared covariance, by EM from the given labels."""
    dense, labels, weights = fold.sample(10 * fold.effort.centres)
    mean, weights = dense.double().mean(0), weights.double()[:, None]
    rows = (dense - mean) * fold.column_weights
    scatter, posterior = rows.T @ (rows * weights), one_hot(labels, fold.n_classes).double()
    log_label = (posterior * (1 - _DOUBT) + _DOUBT / fold.n_classes).log()
    for _ in range(_EM_STEPS):
        sizes = (posterior * weights).sum(0) + 0.01
        means = (posterior * weights).T @ rows / sizes[:, None]
        covariance = (scatter - (means.T * sizes) @ means) / len(rows)
        ridge = _SHRINKAGE * covariance.diagonal().mean() + 1e-6
        covariance.mul_(1 - _SHRINKAGE).diagonal().add_(ridge)
        slopes = torch.linalg.solve(covariance, means.T) / _TEMPERATURE
        bias = sizes.log() / _TEMPERATURE - (means * slopes.T).sum(1) / 2
        posterior = (rows @ slopes + bias + log_label).softmax(1)
    slopes = slopes * fold.column_weights[:, None]
    return Linear.of_dense(slopes, bias - mean @ slopes)


LEARNERS = (Learner("mixture", fit_mixture, _applies, "One cluster for each class"),)
