import warnings

import numpy as np
import pandas as pd
import pytest

from steadfit import SteadfitClassifier
from tests.tables import mixed_table, small_networks


def every_kind(n_rows, flipped=0.0, seed=0):
    """`mixed_table` with a date, a yes-or-no column, and categories of which some are rare."""
    features, given, true = mixed_table(n_rows, flipped, seed)
    rng = np.random.default_rng(seed)
    more = {
        "seen": pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(3e4, size=n_rows), "h"),
        "member": rng.random(n_rows) < 0.4,
        "town": [f"town{number}" for number in rng.geometric(0.2, n_rows)],
    }
    return features.assign(**more), given, true


@pytest.fixture(scope="package", autouse=True)
def _small():
    with pytest.MonkeyPatch.context() as patch:
        small_networks(patch, 32, 100)
        yield


@pytest.fixture(scope="package")
def shipped(_small):
    """The training rows, a blend with a rule, and its compact form."""
    X, y, _ = every_kind(900, 0.15)
    with warnings.catch_warnings(action="ignore"):
        full = SteadfitClassifier(require="recall[common]>=0.7", effort="quick").fit(X, y)
        return X, full, full.compact(X)
