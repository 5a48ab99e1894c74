"""Leaf masks against LightGBM's own walk down the trees."""

import pickle
from unittest.mock import Mock

import lightgbm
import numpy as np
import pandas as pd
import pytest

from steadfit import SteadfitClassifier
from steadfit._learners import leaf_masks as module
from steadfit._learners.leaf_masks import leaf_masks


def table(rng, n_rows):
    """Numbers without gaps, with gaps, around zero and with telling gaps; few and many codes."""
    x = rng.normal(size=(n_rows, 6))
    x[rng.random(n_rows) < 0.2, 1] = np.nan
    x[:, 2] = rng.integers(-2, 3, n_rows)
    x[:, 3] = np.where(rng.random(n_rows) < 0.5, np.nan, x[:, 3])
    x[:, 4], x[:, 5] = rng.integers(-1, 4, n_rows), rng.integers(-1, 70, n_rows)
    return x


def booster_of(x, rng, n_classes=3, **settings):
    signs = [x[:, 0] > 0.3, x[:, 1] > 0, x[:, 2] < 0, np.isnan(x[:, 3]), x[:, 4] == 2]
    y = sum(signs) + (x[:, 5] % 5 == 1) + (rng.random(len(x)) < 0.2)
    settings = {"min_data_in_leaf": 3, "min_data_per_group": 5, "verbose": -1, **settings}
    settings |= {"objective": "multiclass", "num_class": n_classes, "num_threads": 1}
    rows = lightgbm.Dataset(x, y % n_classes, categorical_feature=[4, 5])
    return lightgbm.train(settings, rows, 12)


def hard_rows(booster, rng):
    """Cells at each threshold and beside it, gaps where training had none, and unseen codes."""
    x = table(rng, 4000)
    nodes = booster.trees_to_dataframe()
    for column in range(4):
        cuts = nodes.loc[nodes["split_feature"] == f"Column_{column}", "threshold"].astype(float)
        near = [np.nextafter(cuts, side) for side in (-np.inf, np.inf)]
        odd = [np.nan, 0.0, -0.0, 1e-36, -1e-36, 1e308, -1e308] * 5
        x[:2000, column] = rng.choice(np.concatenate([cuts, *near, odd]), 2000)
    x[::7, 4:] = rng.integers(-1, 200, x[::7, 4:].shape)
    return x


@pytest.mark.parametrize("n_leaves", [2, 8, 9, 16, 17, 32, 33, 63, 64])
def test_the_scores_are_lightgbms(n_leaves):
    rng = np.random.default_rng(n_leaves)
    booster = booster_of(table(rng, 3000), rng, 2 + n_leaves % 3, num_leaves=n_leaves)
    masks, x = leaf_masks(booster), hard_rows(booster, rng)
    assert masks.values.shape[2] == n_leaves
    for rows in (x, x.clip(-1e38, 1e38).astype(np.float32), np.asfortranarray(x), x[:1]):
        assert np.array_equal(masks.scores(rows), booster.predict(rows, raw_score=True))


def test_a_class_without_rows_has_trees_without_splits():
    rng = np.random.default_rng(0)
    booster = booster_of(x := table(rng, 500), rng, n_classes=12)
    assert {1} < {tree["num_leaves"] for tree in booster.dump_model()["tree_info"]}
    assert np.array_equal(leaf_masks(booster).scores(x), booster.predict(x, raw_score=True))


@pytest.mark.parametrize(
    ("settings", "limits"),
    [
        ({"num_leaves": 65}, {}),
        ({"min_gain_to_split": 1e9}, {}),
        ({}, {"_MOST_BYTES": 1000}),
        ({}, {"_MOST_BYTES_A_TREE": 20}),
    ],
    ids=["too many leaves", "no split", "too large", "too many columns"],
)
def test_some_boosters_are_left_to_lightgbm(settings, limits, monkeypatch):
    for name, value in limits.items():
        monkeypatch.setattr(module, name, value)
    rng = np.random.default_rng(0)
    assert leaf_masks(booster_of(table(rng, 3000), rng, **settings)) is None


def test_the_first_trees_are_enough_to_turn_a_large_booster_down(monkeypatch):
    rng = np.random.default_rng(0)
    booster = booster_of(x := table(rng, 3000), rng)
    monkeypatch.setattr(module, "_FIRST_TREES", 5)
    assert np.array_equal(leaf_masks(booster).scores(x), booster.predict(x, raw_score=True))
    monkeypatch.setattr(module, "_MOST_BYTES", 1000)
    monkeypatch.setattr(module, "_read_tree", reading := Mock(wraps=module._read_tree))
    assert leaf_masks(booster) is None
    assert reading.call_count == 5


def test_a_row_gets_the_same_answer_in_a_small_batch_and_a_large_one():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(table(rng, 4400), columns=list("abcdef")).astype({"e": str})
    y = (x["a"] > 0) ^ x["d"].isna() ^ (x["e"] == "2.0")
    clf = SteadfitClassifier(effort="quick", n_jobs=1).fit(x[:600], y[:600])
    trees, size = clf._result.predictor.model.learners["trees"], len(pickle.dumps(clf))
    small = np.vstack(
        [clf.predict_proba(x[start : start + 1100]) for start in range(0, 4400, 1100)]
    )
    assert not any("_masks" in vars(each) for each in trees)
    assert clf.predict_proba(x) == pytest.approx(small, abs=1e-12)
    assert all(vars(each)["_masks"] for each in trees)
    assert len(pickle.dumps(clf)) < size + 1000
