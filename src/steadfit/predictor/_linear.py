"""Softmax regression on the dense inputs and the hashed n-grams."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from steadfit.predictor._learner import Inputs, TensorFields


def weigh_ngrams(
    ngrams: sparse.csr_matrix | None, vocabulary: np.ndarray, rarity: np.ndarray, n_rows: int
) -> sparse.csr_matrix:
    """Keep the vocabulary's columns, weigh each by its rarity, and give the rows unit length."""
    if ngrams is None:
        return sparse.csr_matrix((n_rows, 0))
    kept = ngrams[:, vocabulary].astype(np.float64)
    kept.data *= rarity[kept.indices]
    lengths = np.sqrt(kept.power(2) @ np.ones(len(vocabulary)))
    kept.data /= np.repeat(lengths, np.diff(kept.indptr))
    return kept


@dataclass(frozen=True, eq=False)
class Linear(TensorFields):
    """A linear score for each class.

    Attributes:
        vocabulary: The columns of the hashed n-grams that are in use.
        rarity: The inverse document frequency of each of those.
        ngram_weights: Shape `(vocabulary, classes)`, in half precision, as they are many.
        dense_weights: Shape `(dense columns, classes)`.
        bias: Shape `(classes,)`.
    """

    vocabulary: Tensor
    rarity: Tensor
    ngram_weights: Tensor
    dense_weights: Tensor
    bias: Tensor
    kind: ClassVar[str] = "linear"

    def logits(self, inputs: Inputs) -> Tensor:
        ngrams = weigh_ngrams(
            inputs.encoded.ngrams, self.vocabulary.numpy(), self.rarity.numpy(), len(inputs)
        )
        from_text = torch.from_numpy(ngrams @ self.ngram_weights.double().numpy())
        return from_text + inputs.dense.double() @ self.dense_weights.double() + self.bias
