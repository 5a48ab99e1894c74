import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadfit import InputError, SteadfitWarning
from steadfit._data.folds import assign_folds, validation_rows
from tests.tables import blobs, dataset_of


def related(features, labels, groups=None):
    return dataset_of(features, labels, groups=groups).groups


@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(2, 6), st.integers(0, 99))
def test_each_class_is_spread_as_evenly_as_it_can_be(sizes, n_folds, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    folds = assign_folds(labels, np.arange(len(labels)), n_folds, seed)
    counts = pd.crosstab(labels, folds).to_numpy()
    assert counts.shape[1] == min(n_folds, len(labels))
    assert np.ptp(counts, axis=1).max() <= 1
    assert np.ptp(counts.sum(0)) <= 1


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1), st.integers(0, 99))
def test_related_rows_share_a_fold_and_no_fold_is_empty(rows, seed):
    labels, groups = np.array(rows).T
    folds = assign_folds(labels, groups, 5, seed)
    assert (pd.Series(folds).groupby(groups).nunique() == 1).all()
    assert np.bincount(folds).all()
    assert folds.max() >= min(1, len(set(groups)) - 1)


def test_copies_and_groups_are_linked_through_each_other():
    features, labels = blobs([30, 30])
    features[1] = features[0]
    groups = np.arange(60)
    groups[2] = groups[1]
    sets = related(features, labels, groups)
    assert sets[0] == sets[1] == sets[2]
    assert len(set(sets)) == 58


def test_a_table_of_few_patterns_is_not_held_out_pattern_by_pattern():
    features = np.random.default_rng(0).integers(0, 2, (400, 2))
    assert len(set(related(features, features[:, 0] ^ features[:, 1]))) == 400


def test_one_group_is_refused():
    with pytest.raises(InputError, match="one group"):
        related(*blobs([30, 30]), groups=np.zeros(60))


def test_validation_takes_no_row_of_a_scarce_class_and_none_from_tiny_data():
    labels = np.repeat([0, 1, 2], [100, 100, 9])
    spare = validation_rows(labels, np.arange(209), 6, 0)
    assert set(labels[spare]) == {0, 1}
    with pytest.warns(SteadfitWarning, match="Too few rows could be spared"):
        assert not validation_rows(labels[90:110], np.arange(20), 6, 0).any()
