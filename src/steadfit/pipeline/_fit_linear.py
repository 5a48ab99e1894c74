"""Training the linear learner, the only one that sees n-grams.

It minimises the weighted sum of the rows' cross-entropies plus `penalty / 2` times the squared
weights, by proximal AdaGrad (Duchi et al., 2011). A step touches only the n-grams of its batch, so
a pass costs the same for each row however large the vocabulary is.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from steadfit.pipeline._lesson import Labelled, Lesson
from steadfit.predictor._linear import Linear, weigh_ngrams

_PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)  # Each fit starts from the one before.
_UNVALIDATED_PENALTY = 0.1
_RATE = 1.0
_BATCH = 256
_LEAST_STEPS = 80  # For each penalty.
_MOST_NGRAM_WEIGHTS = 4_000_000  # 8 MB in the model folder.


class Batch(NamedTuple):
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


class Descent:
    """The weights, shape `(1 + dense columns + n-grams, classes)`, and AdaGrad's memory."""

    def __init__(self, n_columns: int, bias: np.ndarray, rng: np.random.Generator) -> None:
        self.weights = np.zeros((n_columns, len(bias)), np.float32)
        self.weights[0] = bias
        self.squares = np.full_like(self.weights, 1e-4)
        self.rng = rng

    def run(self, batches: Sequence[Batch], penalty: float) -> None:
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
                pull = decay[batch.columns, None]
                self.weights[batch.columns] = (inertia * met - gradient) / (inertia + pull)


def fit_linear(lesson: Lesson) -> Linear | None:
    """Choose the penalty on the validation rows, then learn those too; None for a plain table."""
    whole = lesson.train.source.encoded
    if whole.ngrams is None and not whole.embeddings.size:
        return None
    inputs, rng = lesson.train.inputs(), np.random.default_rng(lesson.seed)
    vocabulary, rarity = _vocabulary(inputs.encoded.ngrams, lesson.n_classes)
    if not (len(vocabulary) or inputs.encoded.embeddings.any()):
        return None
    # The dense columns together vary as much as the n-grams, whose rows have unit length.
    variance = float((inputs.dense * lesson.relevance).numpy().var(0).sum())
    scale = lesson.relevance / math.sqrt(max(variance, 1.0))
    width = 1 + len(scale)

    def batches(rows: Labelled) -> list[Batch]:
        ngrams = weigh_ngrams(rows.encoded().ngrams, vocabulary, rarity, len(rows))
        parts = np.array_split(rng.permutation(len(rows)), math.ceil(len(rows) / _BATCH))
        return [_batch(rows, ngrams, scale, part) for part in parts]

    descent = Descent(width + len(vocabulary), lesson.label_shares.log().numpy(), rng)
    train = batches(lesson.train)
    if lesson.validation is lesson.train:
        descent.run(train, _UNVALIDATED_PENALTY)
    else:
        validation = batches(lesson.validation)
        descent.run(train + validation, _choose_penalty(descent, train, validation))
    weights = torch.from_numpy(descent.weights)
    return Linear(
        vocabulary=torch.from_numpy(vocabulary),
        rarity=torch.from_numpy(rarity),
        ngram_weights=weights[width:].half(),
        dense_weights=weights[1:width] * scale[:, None],
        bias=weights[0].clone(),
    )


def _vocabulary(ngrams: sparse.csr_matrix | None, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The n-grams of two rows or more, the commonest if they are too many, and their rarity."""
    if ngrams is None:
        return np.zeros(0, np.int32), np.zeros(0, np.float32)
    counts = np.bincount(ngrams.indices)
    commonest = np.argsort(-counts, kind="stable")[: _MOST_NGRAM_WEIGHTS // n_classes]
    kept = np.sort(commonest[counts[commonest] >= 2])
    rarity = 1 + np.log((1 + ngrams.shape[0]) / (1 + counts[kept]))
    return kept.astype(np.int32), rarity.astype(np.float32)


def _batch(
    rows: Labelled, ngrams: sparse.csr_matrix, scale: torch.Tensor, part: np.ndarray
) -> Batch:
    dense = np.insert((rows.take(part).dense() * scale).numpy(), 0, 1, axis=1)
    block = ngrams[part].astype(np.float32)
    present = np.unique(block.indices)
    columns = np.concatenate([np.arange(dense.shape[1]), dense.shape[1] + present])
    labels, weights = rows.labels[part].numpy(), rows.weights[part].float().numpy()
    return Batch(columns, dense, block[:, present], labels, weights)


def _choose_penalty(descent: Descent, train: list[Batch], validation: list[Batch]) -> float:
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


def _tempered_loss(weights: np.ndarray, batches: list[Batch]) -> float:
    """The cross-entropy at the best temperature, since the blend will choose one anyway."""
    scores = np.concatenate([batch.scores(weights[batch.columns]) for batch in batches])
    labels = np.concatenate([batch.labels for batch in batches])
    row_weights = np.concatenate([batch.weights for batch in batches])

    def loss(sharpness: float) -> float:
        log_probs = log_softmax(scores * sharpness, axis=1)
        return -float(row_weights @ log_probs[np.arange(len(labels)), labels])

    return minimize_scalar(loss, bounds=(0.25, 4), options={"xatol": 0.02}).fun
