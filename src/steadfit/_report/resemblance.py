"""Which columns tell the classes apart, and which rows are alike, by a model's own features."""

import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer

from steadfit._data.encoded import Encoded
from steadfit._learners.scaling import Scaling
from steadfit._pipeline.predictor import Predictor
from steadfit._pipeline.telling import telling_columns, tree_gains


class Resemblance:
    """Measures some labelled rows once, and then answers quickly.

    Numbers and categories count as far as they are telling. Together they weigh as much as the
    embeddings do, and as the n-grams, which serve where text has no encoder.

    Attributes:
        columns: The model's columns: images and text, and then the most telling first.
    """

    def __init__(self, predictor: Predictor, rows: Encoded, labels: np.ndarray) -> None:
        scaling, features = Scaling.fit(rows), predictor.features
        self._dense, sources = scaling.dense(rows).numpy(), scaling.sources
        table, embeddings = np.hsplit(self._dense, [len(sources)])
        scores = tree_gains(predictor.model)
        if scores is None:
            scores = np.zeros(rows.numbers.shape[1] + rows.codes.shape[1])
            np.maximum.at(scores, sources, _explained(table, labels))
        self.columns = telling_columns(features, scores)
        table *= np.sqrt(scores[sources])
        for block in (table, embeddings):
            block /= np.sqrt(block.var(0).sum()) or 1
        self._halves = np.square(self._dense).sum(1) / 2
        self._ngrams = None
        if rows.ngrams is not None and "text" not in features.encoders:
            self._ngrams = TfidfTransformer().fit_transform(rows.ngrams)

    def nearest(self, row: int, among: np.ndarray) -> np.ndarray:
        """Sort the positions `among`, with those that are most like `row` first."""
        nearness = self._dense @ self._dense[row] - self._halves
        if self._ngrams is not None:
            nearness += self._ngrams @ self._ngrams[row].toarray()[0]
        return among[np.argsort(-nearness[among], kind="stable")]


def _explained(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The share of each column's variance that lies between the classes; -1 is no class.

    Examples:
        >>> table = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
        >>> _explained(table, np.array([0, 0, 1, 1])).tolist()
        [1.0, 0.0]
    """
    known = labels >= 0
    centred, counts = table[known] - table[known].mean(0), np.bincount(labels[known])
    sums = np.zeros((len(counts), table.shape[1]))
    np.add.at(sums, labels[known], centred)
    return (1 / counts.clip(min=1)) @ sums**2 / np.square(centred).sum(0).clip(min=1e-12)
