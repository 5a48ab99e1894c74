"""Softmax regression on the dense inputs and the hashed n-grams, which no other learner sees.

It minimises the weighted sum of the rows' cross-entropies plus `penalty / 2` times the squared
weights, by proximal AdaGrad (Duchi et al., 2011). A step touches only the n-grams of its batch, so
a pass costs the same for each row however large the vocabulary is.

On a table it steadies the blend where a class has few rows, and can learn through the transition
matrix in the second round.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from torch import Tensor

from steadfit._learners.correction import Correction
from steadfit._learners.fold import Fold, Inputs, Subset
from steadfit._learners.learner import Constant, FittedLearner, Learner

_PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)  # Each fit starts from the one before.
_UNVALIDATED_PENALTY = 0.1  # For tables, and for folds too small to spare validation rows.
_RATE = 1.0  # AdaGrad moves a weight by at most this much, which suits rows of unit length.
_BATCH = 256  # Enough rows for a sparse product to outweigh Python's cost of a step.
_LEAST_STEPS = 80  # For each penalty.
_MOST_NGRAM_WEIGHTS = 4_000_000  # 8 MB in the model folder.


def weigh_ngrams(
    ngrams: sparse.csr_matrix | None, vocabulary: np.ndarray, idf: np.ndarray, n_rows: int
) -> sparse.csr_matrix:
    """Keep the vocabulary's columns, weigh each by its IDF, and give the rows unit length."""
    if ngrams is None:
        return sparse.csr_matrix((n_rows, 0))
    kept = ngrams[:, vocabulary].astype(np.float64)
    kept.data *= idf[kept.indices]
    lengths = np.sqrt(kept.power(2) @ np.ones(len(vocabulary)))
    kept.data /= np.repeat(lengths, np.diff(kept.indptr))
    return kept


@dataclass(frozen=True, eq=False)
class Linear(FittedLearner, kind="linear"):
    """A linear score for each class.

    Attributes:
        vocabulary: The columns of the hashed n-grams that are in use.
        idf: The inverse document frequency of each of those.
        ngram_weights: Shape `(vocabulary, classes)`, in half precision, as they are many.
        dense_weights: Shape `(dense columns, classes)`.
        bias: Shape `(classes,)`.
    """

    vocabulary: Tensor
    idf: Tensor
    ngram_weights: Tensor
    dense_weights: Tensor
    bias: Tensor

    @classmethod
    def of_dense(cls, weights: Tensor, bias: Tensor) -> Self:
        """One that uses no n-grams."""
        none = torch.zeros(0, dtype=torch.int32), torch.zeros(0), torch.zeros(0, len(bias))
        return cls(*none, weights.float().contiguous(), bias.float())

    def logits(self, inputs: Inputs) -> Tensor:
        from_dense = inputs.dense.double() @ self.dense_weights.double() + self.bias
        if not len(self.vocabulary):
            return from_dense
        ngrams = weigh_ngrams(
            inputs.encoded.ngrams, self.vocabulary.numpy(), self.idf.numpy(), len(inputs)
        )
        return from_dense + torch.from_numpy(ngrams @ self.ngram_weights.double().numpy())


class SparseBatch(NamedTuple):
    """Some rows, with only those n-grams that occur in them."""

    columns: np.ndarray  # The rows of the weights that the dense inputs and then the n-grams meet.
    dense: np.ndarray  # The first column is all ones, for the bias.
    ngrams: sparse.csr_matrix | None
    labels: np.ndarray
    weights: np.ndarray

    def scores(self, met: np.ndarray) -> np.ndarray:
        """The logits, given the rows `columns` of the weights."""
        if self.ngrams is None:
            return self.dense @ met
        width = self.dense.shape[1]
        return self.dense @ met[:width] + self.ngrams @ met[width:]

    def gradient(self, met: np.ndarray, correction: Correction | None) -> np.ndarray:
        """Of the summed cross-entropy, for the rows `columns` of the weights."""
        errors = softmax(np.asfortranarray(self.scores(met)), axis=1)  # Quicker for few classes.
        if correction is None:
            errors[np.arange(len(errors)), self.labels] -= 1
        else:
            errors = correction.slopes(*map(torch.from_numpy, (errors, self.labels))).numpy()
        errors *= self.weights[:, None]
        if self.ngrams is None:
            return self.dense.T @ errors
        return np.concatenate([self.dense.T @ errors, self.ngrams.T @ errors])


class AdaGrad:
    """The weights, shape `(1 + dense columns + n-grams, classes)`, and AdaGrad's memory."""

    def __init__(self, n_columns: int, bias: np.ndarray, rng: np.random.Generator) -> None:
        self.weights = np.zeros((n_columns, len(bias)), np.float32)
        self.weights[0] = bias
        self.squares = np.full_like(self.weights, 1e-4)
        self.rng = rng

    def run(
        self, batches: Sequence[SparseBatch], penalty: float, correction: Correction | None = None
    ) -> None:
        """Make whole passes. A weight's penalty is shared among the batches that touch it."""
        touches = np.bincount(np.concatenate([batch.columns for batch in batches]))
        decay = (penalty / touches.clip(min=1)).astype(np.float32)
        decay[0] = 0
        for _ in range(math.ceil(_LEAST_STEPS / len(batches))):
            for index in self.rng.permutation(len(batches)):
                batch = batches[index]
                met = self.weights[batch.columns]
                gradient = batch.gradient(met, correction)
                self.squares[batch.columns] = squares = self.squares[batch.columns] + gradient**2
                inertia = np.sqrt(squares) / _RATE
                shrinkage = decay[batch.columns, None]
                self.weights[batch.columns] = (inertia * met - gradient) / (inertia + shrinkage)


def _is_table(fold: Fold) -> bool:
    whole = fold.train.source.encoded
    return whole.ngrams is None and not whole.embeddings.size


def _applies(fold: Fold) -> bool:
    """On the benchmark's tables with more classes than two, only the corrected form helped."""
    if _is_table(fold):
        return fold.n_columns > 0 and fold.n_classes == 2
    return not fold.frugal


def _applies_corrected(fold: Fold) -> bool:
    return _is_table(fold) and fold.n_columns > 0 and not fold.frugal


def fit_linear(fold: Fold) -> Linear | Constant:
    """Choose the penalty on the validation rows, then learn those too."""
    if _is_table(fold):
        return _fit_to_a_table(fold)
    encoded, rng = fold.train.encoded(), np.random.default_rng(fold.seed)
    vocabulary, idf = ngram_vocabulary(encoded.ngrams, fold.n_classes)
    if not (len(vocabulary) or encoded.embeddings.any()):
        return Constant.of(fold)
    scale = _scale(fold, fold.train.dense())
    width = 1 + len(scale)

    def batches(rows: Subset) -> list[SparseBatch]:
        ngrams = weigh_ngrams(rows.encoded().ngrams, vocabulary, idf, len(rows))
        parts = np.array_split(rng.permutation(len(rows)), math.ceil(len(rows) / _BATCH))
        return [_batch(rows, ngrams, scale, part) for part in parts]

    descent = AdaGrad(width + len(vocabulary), fold.label_shares.log().numpy(), rng)
    train = batches(fold.train)
    if fold.validation is fold.train:
        descent.run(train, _UNVALIDATED_PENALTY)
    else:
        validation = batches(fold.validation)
        descent.run(train + validation, _choose_penalty(descent, train, validation))
    weights = torch.from_numpy(descent.weights)
    return Linear(
        vocabulary=torch.from_numpy(vocabulary),
        idf=torch.from_numpy(idf),
        ngram_weights=weights[width:].half(),
        dense_weights=weights[1:width] * scale[:, None],
        bias=weights[0].clone(),
    )


def _fit_to_a_table(fold: Fold) -> Linear | Constant:
    """The penalty is fixed: a rare class has too few validation rows to choose it."""
    dense, labels, weights = fold.sample(_LEAST_STEPS * _BATCH)
    if (dense == dense[0]).all():
        return Constant.of(fold)
    scale, correction = _scale(fold, dense), fold.correction
    parts = np.insert((dense * scale).numpy(), 0, 1, axis=1), labels.numpy(), weights.numpy()
    split = (np.array_split(each, math.ceil(len(dense) / _BATCH)) for each in parts)
    columns = np.arange(1 + len(scale))
    batches = [SparseBatch(columns, rows, None, *rest) for rows, *rest in zip(*split, strict=True)]
    prior = fold.label_shares if correction is None else correction.prior
    lift = 0 if correction is None else correction.log_weights.float()
    descent = AdaGrad(len(columns), (prior.log() + lift).numpy(), np.random.default_rng(fold.seed))
    descent.run(batches, _UNVALIDATED_PENALTY, correction)
    found = torch.from_numpy(descent.weights)
    return Linear.of_dense(found[1:] * scale[:, None], found[0] - lift)


def _scale(fold: Fold, dense: Tensor) -> Tensor:
    """The dense columns together vary as much as the n-grams, whose rows have unit length."""
    variance = float((dense * fold.column_weights).numpy().var(0).sum())
    return fold.column_weights / math.sqrt(max(variance, 1.0))


def ngram_vocabulary(
    ngrams: sparse.csr_matrix | None, n_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The n-grams of two rows or more, the commonest if they are too many, and their IDF."""
    if ngrams is None:
        return np.zeros(0, np.int32), np.zeros(0, np.float32)
    counts = np.bincount(ngrams.indices)
    commonest = np.argsort(-counts, kind="stable")[: _MOST_NGRAM_WEIGHTS // n_classes]
    kept = np.sort(commonest[counts[commonest] >= 2])
    idf = 1 + np.log((1 + ngrams.shape[0]) / (1 + counts[kept]))
    return kept.astype(np.int32), idf.astype(np.float32)


def _batch(rows: Subset, ngrams: sparse.csr_matrix, scale: Tensor, part: np.ndarray) -> SparseBatch:
    dense = np.insert((rows.take(part).dense() * scale).numpy(), 0, 1, axis=1)
    block = ngrams[part].astype(np.float32)
    present = np.unique(block.indices)
    columns = np.concatenate([np.arange(dense.shape[1]), dense.shape[1] + present])
    labels, weights = rows.labels[part].numpy(), rows.weights[part].float().numpy()
    return SparseBatch(columns, dense, block[:, present], labels, weights)


def _choose_penalty(
    descent: AdaGrad, train: list[SparseBatch], validation: list[SparseBatch]
) -> float:
    """Lower the penalty for as long as that helps, and leave the weights at their best."""
    least, chosen, best = math.inf, _PENALTIES[0], descent.weights
    for penalty in _PENALTIES:
        descent.run(train, penalty)
        loss = _tempered_loss(descent.weights, validation)
        if loss >= least:
            break
        least, chosen, best = loss, penalty, descent.weights.copy()
    descent.weights = best
    return chosen


def _tempered_loss(weights: np.ndarray, batches: list[SparseBatch]) -> float:
    """The cross-entropy at the best temperature, since the combiner will choose one anyway."""
    scores = np.concatenate([batch.scores(weights[batch.columns]) for batch in batches])
    labels = np.concatenate([batch.labels for batch in batches])
    row_weights = np.concatenate([batch.weights for batch in batches])

    def loss(sharpness: float) -> float:
        log_probs = log_softmax(scores * sharpness, axis=1)
        return -float(row_weights @ log_probs[np.arange(len(labels)), labels])

    return minimize_scalar(loss, bounds=(0.25, 4), options={"xatol": 0.02}).fun


LEARNERS = (
    Learner("linear", fit_linear, _applies, "A weighted sum of the columns or words"),
    Learner("corrected-linear", fit_linear, _applies_corrected, corrected=True),
)
