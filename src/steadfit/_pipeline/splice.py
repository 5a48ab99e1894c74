"""New rows that take some columns from one row and the others from another."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from steadfit._data.dialect import attached_dialect
from steadfit._data.encoded import Encoded
from steadfit._data.features import Features, select_columns
from steadfit._data.ngrams import NGRAM_WIDTH
from steadfit._pipeline.predictor import Predictor


class Rows(NamedTuple):
    """The arguments of a model's `probabilities`. Unless it reads the frame, that may be empty."""

    frame: pd.DataFrame
    encoded: Encoded


def encode(predictor: Predictor, frame: pd.DataFrame) -> Rows:
    """Pick the columns that the model reads, and encode them."""
    frame = select_columns(frame, predictor.columns)
    return Rows(frame, predictor.model.encode(predictor.features, frame))


def splice(
    predictor: Predictor, a: Rows, b: Rows, of_a: np.ndarray, of_b: np.ndarray, shares: np.ndarray
) -> Rows:
    """Make a row of each pair of positions.

    `shares` has b's part in each row and each of `predictor.columns`. Numbers, embeddings and
    n-grams are blended, and any other cell comes from the row with the larger part.
    """
    if not predictor.model.raw_columns:
        both = a.encoded.take(of_a), b.encoded.take(of_b)
        return Rows(pd.DataFrame(), _of_encoded(predictor.features, *both, shares))
    cells = {}
    for name, share in zip(predictor.columns, shares.T, strict=True):
        joined = pd.concat([a.frame[name], b.frame[name]], ignore_index=True)
        if joined.dtype in ("float32", "float64"):
            pair = joined.to_numpy()[of_a], joined.to_numpy()[len(a.frame) + of_b]
            cells[name] = pd.Series(_blend(*pair, share), dtype=joined.dtype)
        else:
            picked = joined.iloc[np.where(share > 0.5, len(a.frame) + of_b, of_a)]
            cells[name] = picked.reset_index(drop=True)
    return encode(predictor, attached_dialect(a.frame).attach(pd.DataFrame(cells)))


def _of_encoded(features: Features, a: Encoded, b: Encoded, shares: np.ndarray) -> Encoded:
    places = {name: place for place, name in enumerate(features.columns)}

    def of(names: list[str]) -> np.ndarray:
        return shares[:, [places.get(name, 0) for name in names]]  # A sparse row is one column.

    parts = of(features.number_sources)
    numbers = _blend(a.numbers, b.numbers, np.where(features.raw_numbers, parts, parts > 0.5))
    codes = np.where(of(features.category_names) > 0.5, b.codes, a.codes)
    embeddings = np.empty_like(a.embeddings)
    for name, span in features.embedding_spans.items():
        embeddings[:, span] = _blend(a.embeddings[:, span], b.embeddings[:, span], of([name]))
    if a.ngrams is None or b.ngrams is None:
        return Encoded(numbers, codes, embeddings)
    parts = of(features.text_columns or features.columns)
    ngrams = _scaled(a.ngrams, 1 - parts) + _scaled(b.ngrams, parts)
    return Encoded(numbers, codes, embeddings, ngrams)


def _blend(a: np.ndarray, b: np.ndarray, shares: np.ndarray) -> np.ndarray:
    blended = (1 - shares) * a + shares * b
    return np.where(np.isnan(blended), np.where(shares > 0.5, b, a), blended)


def _scaled(ngrams: sparse.csr_matrix, factors: np.ndarray) -> sparse.csr_matrix:
    """Multiply each text column's n-grams by the row's factor for that column."""
    cells = ngrams.tocoo(copy=True)
    cells.data *= factors[cells.row, (cells.col // NGRAM_WIDTH).clip(max=factors.shape[1] - 1)]
    cells.eliminate_zeros()
    return cells.tocsr()
