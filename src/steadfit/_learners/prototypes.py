"""Learners for crowded classes: they compare a row with class means and with single rows.

Trees, the kernel and networks fit a function for each class, at a cost that grows faster than the
classes do. These learn one metric for all classes, in closed form, which also suits classes of a
few rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from steadfit._crowded import CROWDED, by_blocks
from steadfit._learners.fold import Fold, Inputs
from steadfit._learners.learner import Constant, FittedLearner, Learner, pack_sparse, unpack_sparse
from steadfit._learners.linear import weigh_ngrams
from steadfit._notes import note

_MOST_COLUMNS = 2048  # The covariance has their square, so the most telling ones are kept.
_MOST_DIRECTIONS = 128  # Each costs a product for every pair of rows.
_ROWS_A_CLASS = 40  # On average. Every new row is compared with all that are kept.
_SHRINKAGE = 0.05  # Of the covariance within classes, beside what few rows call for.
_LEAST_SPREAD = 0.01  # So that distances mean something where all class means are alike.
_REWEIGHINGS = 2  # Further fits, in which rows far from their class's mean count less.
_SHARPNESSES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)  # Per typical nearest distance.
_PROBES, _VOTERS = 400, 256  # Rows that choose among those, and the nearest that vote on each.
_FARTHEST = -25.0  # The log of the least vote. Stored models rely on it.
_VOTED_AT_ONCE = 32  # Rows, so that their distances to all centres stay in the processor's cache.
_COMMON = 0.1  # An n-gram of a larger share of the classes tells little, and costs the most.
_COSINE_SHARPNESS = 20.0  # Makes logits of cosines; the combiner tunes it.


class Discriminants(NamedTuple):
    """Coordinates `(x - mean) @ directions`, in which a class's rows have unit variance.

    `spread` is the variance of the class means along each direction, and `typical` is lower for
    a row that lies far from its class, as one with a wrong label does.
    """

    mean: Tensor
    directions: Tensor
    spread: Tensor
    typical: Tensor


def discriminants(dense: Tensor, labels: Tensor, weights: Tensor) -> Discriminants | None:
    """Diagonalise the scatter between and within classes together (Ioffe, 2006).

    None if no column varies.
    """
    mean, variances = dense.mean(0), dense.var(0, correction=0)
    if not variances.sum() > 1e-10:
        return None
    rows, kept = dense - mean, torch.arange(len(mean))
    labels = labels.unique(return_inverse=True)[1]
    if len(kept) > _MOST_COLUMNS:
        means, sizes = _class_means(rows, labels, weights)
        kept = (sizes @ means.square() / variances.clamp(min=1e-6)).topk(_MOST_COLUMNS).indices
        rows = rows[:, kept]
    counts, typical = labels.bincount(), torch.ones_like(weights)
    freedom = max(len(rows) - len(counts), 1)
    shrinkage = min(1.0, _SHRINKAGE + len(kept) / freedom)
    for _ in range(1 + _REWEIGHINGS):
        means = _class_means(rows, labels, weights * typical)[0]
        residuals, counted = rows - means[labels], weights * typical / (weights * typical).mean()
        within = ((residuals.T * counted) @ residuals).double() / freedom
        between = (means.T @ means).double() / len(means) - within * counts.reciprocal().mean()
        ridge = shrinkage * within.diagonal().mean() + 1e-3 * variances.mean()
        within.mul_(1 - shrinkage).diagonal().add_(ridge)
        lower = torch.linalg.cholesky(within)
        whiten = torch.linalg.solve_triangular(lower, torch.eye(len(kept)).double(), upper=False)
        spread, basis = torch.linalg.eigh(whiten @ between @ whiten.T)
        spread = spread[-_MOST_DIRECTIONS:].clamp(min=_LEAST_SPREAD).float()
        turn = (whiten.T @ basis[:, -_MOST_DIRECTIONS:]).float()
        misfit = (residuals @ turn).square() @ (spread / (1 + spread))
        usual = misfit[counts[labels] > 1].median().nan_to_num(1.0).clamp(min=1e-6)
        typical = (2 * usual / (usual + misfit)).clamp(max=1).square()
    directions = dense.new_zeros(len(mean), len(spread)).index_copy_(0, kept, turn)
    return Discriminants(mean, directions, spread, typical)


def _class_means(
    rows: Tensor, labels: Tensor, weights: Tensor, n_classes: int = 0
) -> tuple[Tensor, Tensor]:
    sizes = labels.bincount(weights, n_classes)
    totals = rows.new_zeros(len(sizes), rows.shape[1]).index_add_(
        0, labels, rows * weights[:, None]
    )
    return totals / sizes.clamp(min=1e-30)[:, None], sizes


@dataclass(frozen=True, eq=False)
class ClassMeans(FittedLearner, kind="class_means"):
    """With z = `(x - mean) @ directions`, the logits are `[z, z^2] @ weights + bias`."""

    mean: Tensor
    directions: Tensor
    weights: Tensor
    bias: Tensor

    def logits(self, inputs: Inputs) -> Tensor:
        rows = (inputs.dense.double() - self.mean) @ self.directions.double()
        terms = torch.cat([rows, rows.square()], 1)
        return torch.addmm(self.bias.double(), terms, self.weights.double())


def fit_class_means(fold: Fold) -> ClassMeans | Constant:
    """One Gaussian a class. The fewer its rows, the wider it is and the nearer to the middle."""
    note(
        f"With over {CROWDED} classes, rows are compared with class means and with single rows. "
        "--effort thorough adds the slower learners."
    )
    dense, labels, weights = fold.sample(len(fold.train) + len(fold.validation))
    if (found := discriminants(dense, labels, weights)) is None:
        return Constant.of(fold)
    rows = (dense - found.mean) @ found.directions
    means, sizes = _class_means(rows, labels, weights * found.typical, fold.n_classes)
    doubt = found.spread / (1 + sizes[:, None] * found.spread)  # The variance of each mean.
    means, precisions = means * sizes[:, None] * doubt, 1 / (1 + doubt)
    bias = (precisions.log() - means.square() * precisions).sum(1) / 2 + fold.label_shares.log()
    slopes = torch.cat([means * precisions, -precisions / 2], 1).T.contiguous()
    return ClassMeans(found.mean, found.directions, slopes, bias.float())


@dataclass(frozen=True, eq=False)
class NearestRows(FittedLearner, kind="nearest_rows"):
    """Each centre votes for its label with `weight * exp(-distance^2)`.

    Attributes:
        mean: With `directions`, places a row at `(x - mean) @ directions`.
        directions: Shape `(dense columns, directions)`.
        centres: Placed training rows.
        labels: The class of each.
        weights: The weight of each.
        shares: Of the classes; they settle it where no centre of a class is near.
    """

    mean: Tensor
    directions: Tensor
    centres: Tensor
    labels: Tensor
    weights: Tensor
    shares: Tensor

    def logits(self, inputs: Inputs) -> Tensor:
        rows = (inputs.dense.double() - self.mean) @ self.directions.double()
        centres = self.centres.double()
        lengths = centres.square().sum(1, keepdim=True)
        places = self.labels.numpy(), np.arange(len(centres))
        ballots = sparse.csr_array(
            (self.weights.double(), places), (len(self.shares), len(centres))
        )

        def votes(block: slice) -> Tensor:
            nearness = torch.addmm(lengths, centres, rows[block].T, beta=-1, alpha=2)
            nearness.sub_(nearness.amax(0)).clamp_(min=2 * _FARTHEST).exp_()
            return torch.from_numpy(ballots @ nearness.numpy()).T

        whole = by_blocks(votes, len(rows), len(self.shares), most=_VOTED_AT_ONCE)
        return whole.add_(self.shares * len(self.shares) * np.exp(_FARTHEST)).log_()


def fit_nearest_rows(fold: Fold) -> NearestRows | Constant:
    """Stretch the directions that part the classes; choose the width by leaving rows out."""
    dense, labels, weights = fold.sample(_ROWS_A_CLASS * fold.n_classes)
    if (found := discriminants(dense, labels, weights)) is None:
        return Constant.of(fold)
    directions = found.directions * (found.spread / (1 + found.spread)).sqrt()
    rows = (dense - found.mean) @ directions
    distances = torch.cdist(rows[:_PROBES], rows).square_()
    distances.masked_fill_(distances < 1e-3 * distances.mean(), torch.inf)  # Itself, and copies.
    distances, others = distances.topk(min(_VOTERS, len(rows)), largest=False)
    nearest = distances[:, :1]
    unit = float(nearest.median().nan_to_num(posinf=1.0))
    alike = labels[:_PROBES, None] == labels[others]

    def likelihood(sharpness: float) -> float:
        votes = (nearest - distances).mul_(sharpness / unit).clamp_(min=2 * _FARTHEST).exp_()
        right = (votes.mul_(weights[others]) * alike).sum(1) / votes.sum(1)
        # The floor is what a guess would give: some labels are wrong, and some have no mate.
        return float(weights[:_PROBES] @ (right.nan_to_num(0) + 1 / fold.n_classes).log())

    scale = (max(_SHARPNESSES, key=likelihood) / unit) ** 0.5
    return NearestRows(
        found.mean, directions * scale, rows * scale, labels, weights, fold.label_shares
    )


@dataclass(frozen=True, eq=False)
class Centroids(FittedLearner, kind="centroids"):
    """The cosine of a row's n-grams with each class's mean, which is sparse.

    Attributes:
        vocabulary: The columns of the hashed n-grams that are in use.
        idf: The inverse document frequency of each of those.
        cells: The n-gram and the class of each of `weights`.
        weights: The class means, scaled to give logits.
        log_shares: Shape `(classes,)`.
    """

    vocabulary: Tensor
    idf: Tensor
    cells: Tensor
    weights: Tensor
    log_shares: Tensor

    def logits(self, inputs: Inputs) -> Tensor:
        vocabulary, idf = self.vocabulary.numpy(), self.idf.numpy()
        ngrams = weigh_ngrams(inputs.encoded.ngrams, vocabulary, idf, len(inputs))
        return torch.from_numpy((ngrams @ self._means).toarray()).add_(self.log_shares)

    @cached_property
    def _means(self) -> sparse.csr_array:
        return unpack_sparse(self.cells, self.weights, (len(self.idf), len(self.log_shares)))


def fit_centroids(fold: Fold) -> Centroids:
    """Rocchio's classifier. Unlike the linear learner, it keeps every n-gram that is telling."""
    rows = fold.whole
    ngrams = rows.encoded().ngrams
    assert ngrams is not None
    members = rows.by_class(fold.n_classes)
    n_using = np.bincount(sparse.csr_array(members.T @ abs(ngrams)).indices)
    vocabulary = np.flatnonzero((n_using > 0) & (n_using <= _COMMON * fold.n_classes))
    idf = np.log(fold.n_classes / n_using[vocabulary]).astype(np.float32)
    totals = sparse.csr_array(weigh_ngrams(ngrams, vocabulary, idf, len(rows)).T @ members)
    totals.data *= _COSINE_SHARPNESS / np.sqrt(totals.power(2).sum(0))[totals.indices]
    used = torch.from_numpy(vocabulary.astype(np.int32)), torch.from_numpy(idf)
    return Centroids(*used, *pack_sparse(totals), fold.label_shares.log())


def _has_columns(fold: Fold) -> bool:
    return fold.crowded and fold.n_columns > 0


def _has_text(fold: Fold) -> bool:
    return fold.crowded and fold.train.source.encoded.ngrams is not None


LEARNERS = (
    Learner("class-means", fit_class_means, _has_columns, "One Gaussian for each class"),
    Learner("nearest-rows", fit_nearest_rows, _has_columns, "A vote of the nearest rows"),
    Learner("centroids", fit_centroids, _has_text, "The typical words of each class"),
)
