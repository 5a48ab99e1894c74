"""A benchmark's problem with wrong labels."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score


class Problem(NamedTuple):
    """Methods see `train`, `given` and `test`, and of `true` only the rows that get checked.

    `test_given` labels the test rows as `given` does the training rows, where that is known.
    """

    train: pd.DataFrame
    given: np.ndarray
    true: np.ndarray
    test: pd.DataFrame
    test_labels: np.ndarray
    encoder: str | None = None
    test_given: np.ndarray | None = None

    def score(self, predictions: np.ndarray) -> float:
        """The balanced accuracy on the test rows, in percent."""
        present = np.unique(self.test_labels)
        return 100 * recall_score(self.test_labels, predictions, labels=present, average="macro")
