"""Importances, explanations and deferring, on problems whose cause is known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, precision_recall_curve

from steadfit import InputError, SteadfitClassifier, load
from steadfit._pipeline.defer import regrets
from steadfit._pipeline.explain import column_effects
from steadfit._report import numbers
from steadfit._report.curves import binary_threshold, curves
from steadfit.objectives import DecisionRule
from tests.tables import blobs, small_networks

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")


def two_causes(n_rows, seed=0):
    """A row is "bad" if it is hot, or if it is a red one. Eight further columns say nothing."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 8))).add_prefix("noise")
    X = X.assign(
        heat=rng.normal(size=n_rows), colour=rng.choice(["red", *"abcdef"], n_rows), same=1
    )
    return X, np.where((X["heat"] > 1) | (X["colour"] == "red"), "bad", "good")


@pytest.fixture(scope="module")
def caused():
    X, y = two_causes(900)
    y[np.flatnonzero((X["heat"] > 1.6) & (X["colour"] != "red"))[:2]] = "good"
    y[np.flatnonzero((X["heat"] < 0) & (X["colour"] == "red"))[:2]] = "good"
    return X, SteadfitClassifier(effort="quick").fit(X, y)


def test_the_causes_take_the_importance_and_a_column_left_out_none(caused):
    X, model = caused
    shares = pd.Series(model.feature_importances_, X.columns)
    assert (shares.sum(), shares["same"]) == pytest.approx((1, 0))
    assert shares[["heat", "colour"]].min() > 0.3 > 5 * shares.filter(like="noise").max()


@pytest.mark.parametrize(
    "options", [{"mode": "network"}, {"learners": [RandomForestClassifier(20)]}]
)
def test_columns_that_matter_only_together_are_found(options, monkeypatch):
    small_networks(monkeypatch, 128, 300)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 4)), columns=list("abcd"))
    model = SteadfitClassifier(effort="quick", **options).fit(X, X["b"] * X["d"] > 0)
    for found in (model.feature_importances_, model.explain(X[:40]).abs().mean().to_numpy()):
        assert found[[1, 3]].min() > 2 * found[[0, 2]].max()


def test_a_late_column_is_found_where_there_are_too_many_for_importances(monkeypatch):
    monkeypatch.setattr("steadfit._crowded._BLOCK_CELLS", 100_000)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 301))).add_prefix("c")
    model = SteadfitClassifier(effort="quick", learners=[LogisticRegression()])
    model.fit(X, X["c300"] > 0)
    assert not hasattr(model, "feature_importances_")
    assert set(model.explain(X[X["c300"].abs() > 1][:10]).idxmax(axis=1)) == {"c300"}


def test_each_row_is_explained_by_its_own_cause_whatever_its_batch(caused, tmp_path):
    model, new = caused[1], two_causes(200, seed=1)[0].set_axis(np.arange(200) * 3)
    effects, is_red = model.explain(new), new["colour"] == "red"
    assert set(effects[(new["heat"] > 1.3) & ~is_red].idxmax(axis=1)) == {"heat"}
    assert set(effects[(new["heat"] < 0.7) & is_red].idxmax(axis=1)) == {"colour"}
    model.save(tmp_path)
    pd.testing.assert_frame_equal(load(tmp_path).explain(new[7:9]), effects[7:9])


def test_the_effects_are_the_shapley_values_of_a_known_function(caused):
    class Product:
        n_folds, raw_columns = 1, ()

        def encode(self, features, frame):
            return features.transform(frame)

        def probabilities(self, _frame, rows, _fold):
            a, b, c = torch.tensor(rows.numbers[:, :3]).T
            return torch.stack([a * b + 2 * c, 0 * a], 1)

    X, model = caused
    predictor = model._result.predictor
    start = predictor.typical[:1].assign(noise0=1.0, noise1=2.0, noise2=0.0)
    row = X[:1].assign(noise0=3.0, noise1=5.0, noise2=-1.0)
    found = column_effects(
        replace(predictor, model=Product(), typical=start), row, torch.tensor([0])
    )
    assert found[0] == pytest.approx([2 * 3.5, 3 * 2, -2, *[0] * 7])


def test_each_suspect_shows_first_the_column_that_speaks_against_its_label(caused):
    X, model = caused
    suspects = numbers.suspects(model._result)[:4]
    expected = ["colour" if X["colour"][each.row] == "red" else "heat" for each in suspects]
    assert [next(iter(each.cells)) for each in suspects] == expected
    assert sorted(expected) == ["colour", "colour", "heat", "heat"]


def test_a_category_of_very_many_levels_is_a_reason_too():
    rng = np.random.default_rng(0)
    shops = rng.integers(400, size=2400)
    X = pd.DataFrame({"shop": [f"s{each}" for each in shops], "size": rng.normal(size=2400)})
    model = SteadfitClassifier(effort="quick").fit(X.assign(same=1), shops % 2)
    assert model.feature_importances_[0] > 0.9
    assert set(model.explain(X[:20]).idxmax(axis=1)) == {"shop"}


def test_the_telling_word_is_named():
    rng, true = np.random.default_rng(0), np.arange(200) % 2
    words = rng.choice(["the", "my", "is", "about", "today", "please", "again"], (200, 7))
    words = words.astype(object)
    words[np.arange(200), rng.integers(7, size=200)] = np.array(["refund", "thanks"])[true]
    X = pd.DataFrame({"note": list(map(" ".join, words)), "size": rng.normal(size=200)})
    model = SteadfitClassifier(effort="quick", encoder="none").fit(X, true)
    new = X[:6].assign(note=[*X["note"][:5], None])
    found = model.explain(new, words=True).sort_values("effect").groupby(level=0).last()
    assert found["word"].tolist() == ["refund", "thanks"] * 2 + ["refund"]
    assert set(model.explain(new[:5]).idxmax(axis=1)) == {"note"}


def test_a_regret_is_the_worth_of_the_right_answer_less_that_of_the_prediction():
    p = torch.tensor([[0.9, 0.1], [0.5, 0.5]]).double()
    weighted = DecisionRule(torch.tensor([0.25, 1.0]).double().log())
    assert regrets(weighted, p).tolist() == pytest.approx([0.1, 0.125])
    costs = DecisionRule(torch.zeros(2), torch.tensor([[1.0, 0], [0, 20]]))
    assert regrets(costs, p).tolist() == pytest.approx([0.9, 0.5])


@pytest.fixture(scope="module")
def rare():
    return SteadfitClassifier(effort="quick", noise=0).fit(*blobs([2700, 300], gap=1.5))


def test_deferring_takes_its_share_and_helps_more_than_the_least_sure_rows_do(rare):
    new, true = blobs([18_000, 2000], gap=1.5, seed=1)
    marked, predictions = rare.defer(new, 0.1), rare.predict(new)
    assert marked.mean() == pytest.approx(0.1, abs=0.025)
    assert rare.defer(new[:9], 0.1).tolist() == marked[:9].tolist()

    def scores(marked, predictions, sureness):
        least_sure = sureness <= np.quantile(sureness, marked.mean())
        return [
            balanced_accuracy_score(true, np.where(each, true, predictions))
            for each in (marked, least_sure)
        ]

    ours, usual = scores(marked, predictions, rare.predict_proba(new).max(1))
    log_ratio = 1.5 * (new[:, 1] - new[:, 0])  # Of the two Gaussians' densities.
    p = 1 / (1 + 9 * np.exp(-log_ratio))
    regret = np.minimum(p / 0.1, (1 - p) / 0.9)
    best, plain = scores(regret > np.quantile(regret, 0.9), log_ratio > 0, np.maximum(p, 1 - p))
    # The true probabilities gain 0.016. Over training sets, a model's gain varies by 0.002.
    assert ours - usual == pytest.approx(best - plain, abs=0.004)
    assert dict(curves(rare._result).deferral)[0.1] == pytest.approx(ours, abs=0.025)
    assert (rare.defer(new[:50], 0).sum(), rare.defer(new[:50], 1).sum()) == (0, 50)
    with pytest.raises(InputError, match=r"write 0\.05"):
        rare.defer(new, 5)


def test_the_reports_threshold_and_curves_are_those_of_the_held_out_rows(rare, tmp_path):
    result, held = rare._result, rare._result.rows.held
    assert binary_threshold(result, 1) == pytest.approx(0.1, abs=1e-3)
    found = curves(result)
    precisions, recalls, _ = precision_recall_curve(held.labels.given, held.cross_fitted[:, 1])
    for recall, precision in [*found.trade_offs[0].points, found.trade_offs[0].own]:
        assert np.hypot(recalls - recall, precisions - precision).min() < 0.01
    assert np.mean([abs(stated - true) for stated, true in found.calibration]) < 0.08
    rare.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "from a probability of <b>10%</b> on" in page
    assert page.count("<polyline") == 3


def test_a_folder_of_the_first_release_defers_and_says_why_it_cannot_explain():
    folder = Path(__file__).parents[1] / "fixtures/format-1"
    model, new = load(folder / "blend"), pd.read_csv(folder / "new.csv")
    assert 0 < model.defer(new, 0.5).mean() < 1
    with pytest.raises(InputError, match="Fit it again"):
        model.explain(new)
