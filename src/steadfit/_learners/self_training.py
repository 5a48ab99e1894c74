"""Kernel ridge regression on the posterior, which lets one checked row correct those like it.

1. A ridge on the given labels predicts each row from the others.
2. A model of p(true | x, given label) is fitted to the checked rows. It has a term in the features,
   so it can undo a mistake that every learner of the given labels has learnt.
3. Each row's posterior is multiplied by what the other rows' posteriors say of it, a few times.
4. The ridge is fitted to the result.

All of it happens inside one fold, so no held-out row's label or check can reach its prediction.
The kernel adds up two parts: Matern on the dense inputs, and linear on the n-grams.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from steadfit._learners.fold import Fold, Inputs
from steadfit._learners.kernel import (
    Kernel,
    best_penalty,
    log_shares,
    place,
    similarity,
    widened,
)
from steadfit._learners.learner import Constant, Learner
from steadfit._learners.linear import ngram_vocabulary, weigh_ngrams
from steadfit.noise.internal import Labels

_ROWS_PER_CENTRE = 2  # The cost is the cube of the rows. Checked ones are taken first.
_TRIAL_ROWS, _MOST_CHECKS = 800, 1000  # Each cost grows as the cube of its rows.
_LEAST_PENALTY = 0.3  # Consistent mistakes are predictable, so leaving one out asks for too little.
_PASSES = 6  # Of step 3. More passes change little.
# The powers of its two factors. Bayes' rule takes the labels' mistakes for independent, so texts
# and images give the other rows more say. With yet more, clean labels lose. Tables gain nothing.
_BAYES_POWERS, _CLUSTER_POWERS = (1.0, 1.0), (0.6, 1.5)
_NGRAM_WEIGHT = 0.4  # Puts the two parts of the kernel about level on single sentences.
_LEAST_PART = 0.25  # Of the kernel, so that n-grams which no two rows share cannot take it all.
_HEDGE = 0.5  # More gains on consistent mistakes, and loses on clean labels.
_ROWS_A_CLASS = 100  # With fewer, the hedge costs the small classes their recall.
# Normal priors, as mean and spread, of the weights of log p(given | x) and of the given label.
_PRIOR_MEANS, _PRIOR_SPREADS = (0.7, 3.0), (0.5, 1.0)
_FEATURE_SPREAD = 3.0  # Of the term in the features, in logits.
_COMMON_SHARE, _COLUMNS_AT_ONCE = 1 / 30, 2048  # Common n-grams multiply faster as dense blocks.


@dataclass(frozen=True, eq=False)
class SelfTrained(Kernel, kind="self_trained"):
    """A `Kernel` with a linear part, whose three fields are as in `Linear`."""

    vocabulary: Tensor
    idf: Tensor
    ngram_weights: Tensor

    def shares(self, inputs: Inputs) -> Tensor:
        vocabulary, idf = self.vocabulary.numpy(), self.idf.numpy()
        ngrams = weigh_ngrams(inputs.encoded.ngrams, vocabulary, idf, len(inputs))
        from_text = torch.from_numpy(ngrams @ self.ngram_weights.double().numpy())
        return super().shares(inputs) + from_text


def fit_self_training(fold: Fold) -> SelfTrained | Constant:
    """Take the four steps."""
    shuffled = np.random.default_rng(fold.seed).permutation(len(fold.labels))
    first = np.argsort(~fold.labels.is_checked.numpy()[shuffled], kind="stable")
    picked = shuffled[first[: _ROWS_PER_CENTRE * fold.effort.centres]]
    inputs, labels = fold.train.source.take(fold.rows[picked]), fold.labels.take(picked)

    metric = fold.column_weights
    if len(metric):
        metric = widened(inputs.dense, metric).nan_to_num(0, 0, 0)
    centres = place(inputs.dense, metric).half()
    vocabulary, idf = ngram_vocabulary(inputs.encoded.ngrams, fold.n_classes)
    ngrams = weigh_ngrams(inputs.encoded.ngrams, vocabulary, idf, len(inputs)).astype(np.float32)
    parts = [similarity(centres.float(), centres.float()), _inner_products(ngrams)]
    means = torch.stack([_centre(each) for each in parts])
    spreads = torch.stack([each.diagonal().mean() for each in parts])
    if not (varies := spreads > 1e-4).any():
        return Constant.of(fold)
    is_tabular = inputs.encoded.is_tabular
    mixture = _mixture(parts) if varies.all() and not is_tabular else 1 / varies.sum()
    scales = (mixture / spreads).where(varies, 0)
    gram = parts.pop(0).mul_(scales[0]).add_(parts.pop().mul_(scales[1]))

    coefficients, prior = _self_train(
        gram, labels, _BAYES_POWERS if is_tabular else _CLUSTER_POWERS
    )
    coefficients -= coefficients.mean(0)  # With the next line, this centres a new row too.
    kept = slice(None if varies[0] else 1)
    return SelfTrained(
        prior=prior - scales @ means @ coefficients,
        metric=metric,
        centres=centres[kept].clone(),
        coefficients=(scales[0] * coefficients[kept]).T.contiguous(),
        vocabulary=torch.from_numpy(vocabulary),
        idf=torch.from_numpy(idf),
        ngram_weights=torch.from_numpy(ngrams.T @ (scales[1] * coefficients).numpy()).half(),
    )


def hedge(fold: Fold) -> float:
    """The share of the stack that this learner gets, however well it predicts the given labels.

    Their likelihood favours the learners that repeat consistent mistakes. But on a table the trees
    see what a kernel cannot, and among many rows the others have seen more.
    """
    if fold.train.source.encoded.is_tabular:
        return 0
    seen = min(len(fold.labels), _ROWS_PER_CENTRE * fold.effort.centres)
    return _HEDGE * (seen / len(fold.labels)) * min(1, seen / fold.n_classes / _ROWS_A_CLASS)


def _centre(gram: Tensor) -> Tensor:
    """Centre a Gram matrix in place, and give the means that its columns had."""
    means = gram.mean(0)
    gram.sub_(means).sub_(means[:, None]).add_(means.mean())
    return means


def _mixture(parts: list[Tensor]) -> Tensor:
    """The shares of the embeddings' centred kernel and of the n-grams'.

    Most n-grams of a long text are its own, so different texts look little alike and that part
    would have little say. Each is therefore weighted by the inverse of how alike it finds them.
    """
    likeness = torch.stack(
        [(each.norm() ** 2 - each.diagonal().norm() ** 2) / each.trace() ** 2 for each in parts]
    )
    weights = torch.tensor([1, _NGRAM_WEIGHT]) / likeness.clamp(min=1e-12)
    return (weights / weights.sum()).clamp(_LEAST_PART, 1 - _LEAST_PART)


def _self_train(gram: Tensor, labels: Labels, powers: tuple[float, float]) -> tuple[Tensor, Tensor]:
    """Give each row's coefficients, and the posterior's mean."""
    rows, classes, shares = labels.answers()
    given = torch.zeros(len(labels), labels.n_classes).index_put_((rows, classes), shares.float())
    weights = (labels.weights / labels.weights.mean()).float().clamp(min=1e-6)

    def mean(targets: Tensor) -> Tensor:
        return weights @ targets / len(weights)

    few = slice(-_TRIAL_ROWS, None)
    spectrum, basis = torch.linalg.eigh(gram[few, few])
    penalty = max(best_penalty(spectrum, basis, given[few] - mean(given)), _LEAST_PENALTY)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram + (penalty / weights).diag()))

    def solve(targets: Tensor) -> Tensor:
        """The inverse lies in memory by columns, and this order is ten times as fast for that."""
        return ((targets - mean(targets)).T.contiguous() @ inverse.T).T.contiguous()

    def from_the_others(targets: Tensor) -> Tensor:
        residuals = solve(targets) / inverse.diagonal()[:, None]
        return log_shares(targets - residuals).log_softmax(1)

    if (trusted := labels.is_trusted).any():  # They get the label that the others would give them.
        given[trusted] -= torch.linalg.solve(inverse[trusted][:, trusted], solve(given)[trusted])
    start = _relabelled(gram, from_the_others(given), given, labels)
    known = labels.is_checked | labels.tiny[labels.given]
    start[known] = one_hot(labels.best[known], labels.n_classes).float().log()
    posterior = start.softmax(1)
    for _ in range(_PASSES):
        shares = mean(posterior).clamp(min=1 / len(labels))
        others = from_the_others(posterior) - shares.log()
        posterior = (powers[0] * start + powers[1] * others).softmax(1)
    return solve(posterior), mean(posterior)


def _relabelled(gram: Tensor, log_given: Tensor, given: Tensor, labels: Labels) -> Tensor:
    """Give the logits of p(true | x, given label): a weighted sum, plus a Gaussian process.

    The process has a constant, a part for each given label, and one in the features. Half of that
    follows the square of the kernel, and so the directions in which the unchecked rows vary most.
    """
    signs, means = torch.stack([log_given, given]), torch.tensor(_PRIOR_MEANS)
    logits, checked = torch.tensordot(means, signs, 1), labels.is_checked.nonzero()[:, 0]
    if not 0 < len(checked) < len(labels):
        return logits
    checked = checked[:_MOST_CHECKS]
    squared = gram @ gram[:, checked] * (len(gram) / gram.square().sum())
    covariance = _FEATURE_SPREAD**2 * (gram[:, checked] + squared) / 2
    covariance += given @ given[checked].T + 1
    lower = torch.linalg.cholesky(covariance[checked].double() + 0.01 * torch.eye(len(checked)))
    basis = torch.linalg.solve_triangular(lower.T, covariance.double(), upper=True, left=False)
    whole = logits, signs * torch.tensor(_PRIOR_SPREADS)[:, None, None], basis.float()
    free = [torch.zeros(shape, requires_grad=True) for shape in (2, (len(checked), given.shape[1]))]
    optimizer = torch.optim.LBFGS(
        free, max_iter=60, tolerance_change=1e-3, history_size=10, line_search_fn="strong_wolfe"
    )

    def moved(logits: Tensor, signs: Tensor, basis: Tensor) -> Tensor:
        return logits + torch.tensordot(free[0], signs, 1) + basis @ free[1]

    seen = whole[0][checked], whole[1][:, checked], whole[2][checked]

    def cost() -> Tensor:
        optimizer.zero_grad()
        misfit = cross_entropy(moved(*seen), labels.checked[checked], reduction="sum")
        (total := misfit + sum(each.square().sum() for each in free) / 2).backward()
        return total.detach()

    optimizer.step(cost)
    return moved(*whole).detach()


def _inner_products(ngrams: sparse.csr_matrix) -> Tensor:
    """Common n-grams go as dense blocks, since a sparse product pays for every pair of rows."""
    columns = ngrams.tocsc()
    is_common = np.diff(columns.indptr) > _COMMON_SHARE * ngrams.shape[0]
    rare, common = columns[:, ~is_common], columns[:, is_common]
    products = torch.from_numpy((rare.tocsr() @ rare.T).toarray())
    for start in range(0, common.shape[1], _COLUMNS_AT_ONCE):
        block = torch.from_numpy(common[:, start : start + _COLUMNS_AT_ONCE].toarray())
        products.addmm_(block, block.T)
    return products


def _applies(fold: Fold) -> bool:
    """Without checks or n-grams it would only repeat the kernel learner."""
    has_ngrams = fold.train.source.encoded.ngrams is not None
    is_taught = fold.n_columns > 0 and bool(fold.labels.is_checked.any())
    return (has_ngrams or is_taught) and not fold.frugal


SELF_TRAINING = "self-training"
LEARNERS = (
    Learner(SELF_TRAINING, fit_self_training, _applies, "A vote of similar rows, as corrected"),
)
