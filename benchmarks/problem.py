"""A benchmark's problem with wrong labels."""

from typing import NamedTuple

import numpy as np
import pandas as pd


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
