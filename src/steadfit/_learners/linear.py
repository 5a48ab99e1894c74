"""Softmax regression on the dense inputs and the hashed n-grams, which no other learner sees.

It minimises the weighted sum of the rows' cross-entropies plus `penalty / 2` times the squared
weights, by proximal AdaGrad (Duchi et al., 2011). A step touches only the n-grams of its batch, so
a pass costs the same for each row however large the vocabulary is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from torch import Tensor

from steadfit._learners.fold import Fold, Inputs, Subset
from steadfit._learners.learner import Constant, FittedLearner, Learner

_PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)  # Each fit starts from the one before.
_UNVALIDATED_PENALTY = 0.1  # For folds too small to spare validation rows.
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

    def logits(self, inputs: Inputs) -> Tensor:
        ngrams = weigh_ngrams(
            inputs.encoded.ngrams, self.vocabulary.numpy(), self.idf.numpy(), len(inputs)
        )
        from_text = torch.from_numpy(ngrams @ self.ngram_weights.double().numpy())
        return from_text + inputs.dense.double() @ self.dense_weights.double() + self.bias


class SparseBatch(NamedTuple):
    """Some rows, with only those n-grams that occur in them."""

    columns: np.ndarray  # The rows of the weights that the dense inputs and then the n-grams meet.
    dense: np.ndarray  # The first column is all ones, for the bias.
    ngrams: sparse.csr_matrix
    labels: np.ndarray
    weights: np.ndarray

    def scores(self, met: np.ndarray) -> np.ndarray:
        """The logits, given the rows `columns` of the weights."""
        width = self.dense.shape[1]
        return self.dense @ met[:width] + self.ngrams @ met[width:]

    def gradient(self, met: np.ndarray) -> np.ndarray:
        """Of the summed cross-entropy, for the rows `columns` of the weights."""
        errors = softmax(self.scores(met), axis=1)
        errors[np.arange(len(errors)), self.labels] -= 1
        errors *= self.weights[:, None]
        return np.concatenate([self.dense.T @ errors, self.ngrams.T @ errors])


class AdaGrad:
    """The weights, shape `(1 + dense columns + n-grams, classes)`, and AdaGrad's memory."""

    def __init__(self, n_columns: int, bias: np.ndarray, rng: np.random.Generator) -> None:
        self.weights = np.zeros((n_columns, len(bias)), np.float32)
        self.weights[0] = bias
        self.squares = np.full_like(self.weights, 1e-4)
        self.rng = rng

    def run(self, batches: Sequence[SparseBatch], penalty: float) -> None:
        """Make whole passes. A weight's penalty is shared among the batches that touch it."""
        touches = np.bincount(np.concatenate([batch.columns for batch in batches]))
        decay = (penalty / touches.clip(min=1)).astype(np.float32)
        decay[0] = 0
        for _ in range(math.ceil(_LEAST_STEPS / len(batches))):
            for index in self.rng.permutation(len(batches)):
                batch = batches[index]
                met = self.weights[batch.columns]
                gradient = batch.gradient(met)
                self.squares[batch.columns] = squares = self.squares[batch.columns] + gradient**2
                inertia = np.sqrt(squares) / _RATE
                shrinkage = decay[batch.columns, None]
                self.weights[batch.columns] = (inertia * met - gradient) / (inertia + shrinkage)


def _applies(fold: Fold) -> bool:
    whole = fold.train.source.encoded
    return (whole.ngrams is not None or whole.embeddings.size > 0) and not fold.frugal


def fit_linear(fold: Fold) -> Linear | Constant:
    """Choose the penalty on the validation rows, then learn those too."""
    encoded, rng = fold.train.encoded(), np.random.default_rng(fold.seed)
    vocabulary, idf = ngram_vocabulary(encoded.ngrams, fold.n_classes)
    if not (len(vocabulary) or encoded.embeddings.any()):
        return Constant.of(fold)
    # The dense columns together vary as much as the n-grams, whose rows have unit length.
    variance = float((fold.train.dense() * fold.column_weights).numpy().var(0).sum())
    scale = fold.column_weights / math.sqrt(max(variance, 1.0))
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


LEARNERS = (Learner("linear", fit_linear, _applies, "A weighted sum of the columns or words"),)
