"""Judging in order of time, and noticing new rows that are unlike the training rows."""

import warnings

import numpy as np
import pandas as pd
import pytest

from steadfit import InputError, SteadfitClassifier, SteadfitWarning, load
from steadfit._data.drift import Histograms
from steadfit._data.features import fit_features
from steadfit._data.periods import assign_periods
from tests.shipping.conftest import every_kind
from tests.tables import blobs


def turning(n_rows=1000):
    """The border turns by half a circle as time passes, and a column tells the time."""
    rng, days = np.random.default_rng(0), np.random.default_rng(1).permutation(n_rows)
    X, angle = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"]), np.pi * days / n_rows
    y = X["a"] * np.cos(angle) + X["b"] * np.sin(angle) > 0
    return X.assign(wear=days + rng.normal(size=n_rows)), y, days


def headline(model):
    return model._result.performance.assessments[0]


def test_a_changing_world_scores_lower_in_order_and_the_model_is_the_same(tmp_path):
    X, y, days = turning()
    dated = X.assign(
        day=(pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y")
    )
    shuffled = SteadfitClassifier(effort="quick").fit(X, y)
    ordered = SteadfitClassifier(effort="quick").fit(dated, y, time="day")
    assert headline(ordered).score.value < headline(shuffled).score.value - 0.08
    assert headline(ordered).n_rows == 800
    assert np.array_equal(ordered.predict_proba(X), shuffled.predict_proba(X))
    ordered.save(tmp_path)
    assert headline(load(tmp_path).retune()) == headline(ordered)
    assert "model of earlier rows" in (tmp_path / "report.html").read_text()
    with pytest.warns(SteadfitWarning, match="judged on shuffled rows"):
        ordered.compact(X)


def test_no_later_label_changes_how_a_period_is_predicted():
    X, y, days = turning(400)
    found = [
        SteadfitClassifier(effort="quick").fit(X, labels, time=days)._result.rows.held.cross_fitted
        for labels in (y, y ^ (days >= 240))
    ]
    assert found[0][days < 320].equal(found[1][days < 320])
    assert not found[0][days >= 320].allclose(found[1][days >= 320], atol=0.05)


def test_checks_and_rules_are_judged_in_order_too():
    (X, true), (new, truth) = blobs([900, 600], gap=2), blobs([3000, 2000], gap=2, seed=1)
    given, checked = true ^ (np.arange(1500) % 7 == 0), np.where(np.arange(1500) % 5, np.nan, true)
    model = SteadfitClassifier(require="recall[1]>=0.85", effort="quick")
    figures = headline(model.fit(X, given, checked=checked, time=np.arange(1500)))
    assert (figures.labels, figures.n_rows) == ("checked", 240)
    assert figures.score.low < model.score(new, truth) < figures.score.high
    assert model.predict(new)[truth == 1].mean() > 0.85


def test_rows_of_one_moment_share_a_period():
    times = pd.Series([2021] * 50 + [2019] * 30 + [2020] * 20)
    assert assign_periods(times).tolist() == [2] * 50 + [0] * 30 + [1] * 20


@pytest.mark.parametrize(
    ("time", "options", "message"),
    [
        ("dya", {}, "no column 'dya'"),
        ([1] * 60, {}, "same time"),
        ([None, *range(59)], {}, "an empty cell"),
        (["soon"] * 30 + ["later"] * 30, {}, "such as 'soon'"),
        (np.arange(60) // 30 + np.arange(60) % 2 * 2, {}, "1 class"),
        (range(60), {"mode": "network"}, "Network mode"),
    ],
)
def test_a_time_that_cannot_serve_is_refused(time, options, message):
    X = pd.DataFrame({"a": np.random.default_rng(0).normal(size=60)})
    with pytest.raises(InputError, match=message):
        SteadfitClassifier(**options).fit(X, np.arange(60) % 2, time=time)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": lambda rows: rows["size"] / 1000}, "units and source: 'size'.$"),
        ({"age": lambda rows: rows["age"] * 12, "ratio": 0.001}, "source: 'ratio', 'age'.$"),
        ({"weight": np.nan}, "empty or unknown .* 'weight'.$"),
        ({"seen": None}, "empty or unknown .* 'seen'.$"),
        ({"colour": ""}, "empty or unknown .* 'colour'.$"),
    ],
)
def test_other_units_and_an_emptied_column_are_named(shipped, change, message):
    new = every_kind(100, seed=1)[0].assign(**change)
    for model in shipped[1:]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.predict(new)
        (text,) = (str(each.message) for each in caught if "may be poor" in str(each.message))
        assert pd.Series([text]).str.contains(message).all()


def test_like_rows_seldom_raise_a_warning_in_batches_of_any_size():
    def rows(n_rows, seed):
        rng = np.random.default_rng(seed)
        more = {
            "heavy": rng.lognormal(0, 2, n_rows),
            "zeros": rng.exponential(size=n_rows).round() // 3,
        }
        X = every_kind(n_rows, seed=seed)[0].assign(**more)
        return X.assign(seen=X["seen"] + pd.Timedelta(days=2000 * bool(seed)))

    features = fit_features(training := rows(500, 0))
    known, fresh = (
        Histograms.fit(features, features.transform(training)),
        features.transform(rows(20_000, 1)),
    )

    def warnings_of(batch):
        return known.warnings(features, known.count(features, batch))

    for size in (1, 3, 10, 50, 400):
        starts = range(0, min(20_000, 200 * size), size)
        assert (
            np.mean([bool(warnings_of(fresh.take(slice(at, at + size)))) for at in starts]) <= 0.01
        )
    assert "'age'" in warnings_of(features.transform(training[:1].assign(age=40 * 365)))[0]
