"""Two learners for wide rows, such as embeddings, that follow the rows' own clusters.

With many columns a learner can fit mistakes that people make consistently. The clusters owe
nothing to the labels, so these two are pulled less far. On narrow tables they add nothing.
"""

import torch
from torch.nn.functional import normalize, one_hot

from steadfit.pipeline._lesson import Lesson
from steadfit.predictor._linear import Linear
from steadfit.predictor._neighbours import Neighbours, nearness

_MOST_COLUMNS = 2048  # The covariance has their square.
_DOUBT = 0.3  # The share of labels that the mixture takes for random.
_TEMPERATURE = 3.0  # Columns are less independent than a shrunken covariance has it.
_SHRINKAGE = 0.5
_EM_STEPS = 5
_PASSED_ON, _SPREADINGS = 0.8, 8


def fit_mixture(lesson: Lesson) -> Linear | None:
    """Fit one Gaussian a class, with a shared covariance, by EM from the given labels."""
    if not lesson.wide or lesson.n_columns > _MOST_COLUMNS:
        return None
    dense, labels, weights = lesson.sample(10 * lesson.effort.centres)
    mean, weights = dense.double().mean(0), weights.double()[:, None]
    rows = (dense - mean) * lesson.relevance
    scatter, posterior = rows.T @ (rows * weights), one_hot(labels, lesson.n_classes).double()
    log_label = (posterior * (1 - _DOUBT) + _DOUBT / lesson.n_classes).log()
    for _ in range(_EM_STEPS):
        sizes = (posterior * weights).sum(0) + 0.01
        means = (posterior * weights).T @ rows / sizes[:, None]
        covariance = (scatter - (means.T * sizes) @ means) / len(rows)
        ridge = _SHRINKAGE * covariance.diagonal().mean() + 1e-6
        covariance.mul_(1 - _SHRINKAGE).diagonal().add_(ridge)
        slopes = torch.linalg.solve(covariance, means.T) / _TEMPERATURE
        bias = sizes.log() / _TEMPERATURE - (means * slopes.T).sum(1) / 2
        posterior = (rows @ slopes + bias + log_label).softmax(1)
    slopes = slopes * lesson.relevance[:, None]
    return Linear(
        vocabulary=torch.zeros(0, dtype=torch.int32),
        rarity=torch.zeros(0),
        ngram_weights=torch.zeros(0, lesson.n_classes),
        dense_weights=slopes.float().contiguous(),
        bias=(bias - mean @ slopes).float(),
    )


def fit_neighbours(lesson: Lesson) -> Neighbours | None:
    """Spread each label over the graph of nearest rows (Zhou et al., 2004)."""
    if not lesson.wide:
        return None
    dense, labels, weights = lesson.sample(3 * lesson.effort.centres)
    mean = dense.mean(0)
    rows = normalize((dense - mean) * lesson.relevance)
    links = normalize(nearness((rows @ rows.T).fill_diagonal_(-1)).mul_(weights), p=1)
    votes = own = one_hot(labels, lesson.n_classes).float()
    for _ in range(_SPREADINGS):
        votes = own.lerp(links @ votes, _PASSED_ON)
    return Neighbours(mean, lesson.relevance, rows.half(), votes * weights[:, None])
