"""The learner that trains on the posterior, and what checked rows teach through it."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge

from steadfit import SteadfitClassifier
from steadfit._learners import self_training
from steadfit._learners.effort import EFFORTS
from steadfit._pipeline.stacking import CrossFit
from steadfit.noise.internal import Labels
from tests.tables import blobs, dataset_of, flip

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")


def mistaken(n_rows=900, seed=0):
    """Every row of class 0 in one region is labelled 1, so no learner of the labels can tell."""
    features, true = blobs([n_rows // 2] * 2, gap=3, seed=seed)
    features = np.c_[features, np.random.default_rng(seed + 1).normal(size=n_rows)]
    return features, np.where(features[:, 2] > 0.2, 1, true), true


def first(true, n_checked):
    return np.where(np.arange(len(true)) < n_checked, true, np.nan)


def test_the_mixed_product_equals_the_plain_one():
    rng = np.random.default_rng(0)
    cells = rng.random((90, 400)) * (rng.random((90, 400)) < np.linspace(0, 0.2, 400))
    found = self_training._inner_products(sparse.csr_matrix(cells, dtype=np.float32))
    assert found.numpy() == pytest.approx(cells @ cells.T, abs=1e-4)


@pytest.mark.parametrize(("likeness", "expected"), [(0.2, 2 / 7), (0.1, 8 / 13), (0, 0.75)])
def test_ngrams_get_more_of_the_kernel_as_different_texts_share_fewer(likeness, expected):
    dense, ngrams = (torch.tensor([[1.0, each], [each, 1]]) for each in (0.2, likeness))
    found = self_training._mixture([3 * dense, ngrams])
    assert found.tolist() == pytest.approx([1 - expected, expected], abs=1e-4)


def test_with_every_row_checked_it_is_scikit_learns_weighted_ridge(monkeypatch):
    monkeypatch.setattr(self_training, "best_penalty", lambda *_: 2.0)
    generator = torch.Generator().manual_seed(0)
    rows, true = torch.randn(60, 5, generator=generator), torch.arange(60) % 3
    weights = 0.5 + torch.arange(60) % 2
    labels = Labels.of(true.roll(1), 3, true, weights)
    coefficients, prior = self_training._self_train(rows @ rows.T, labels, (0.6, 1.5))
    expected = KernelRidge(2.0).fit(rows, torch.eye(3)[true] - prior, weights).dual_coef_
    assert coefficients.numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("embedded", [False, True])
def test_the_stored_form_gives_the_ridges_own_fit_of_both_parts(monkeypatch, embedded):
    features, given, _ = mistaken(120)
    words = np.random.default_rng(0).choice(["red", "green", "tall", "wide", "odd"], (120, 9))
    frame = pd.DataFrame(features).add_prefix("x").assign(note=list(map(" ".join, words)))
    frame, encoder = (frame[["note"]], None) if embedded else (frame, "none")
    dataset = dataset_of(frame, given, encoder=encoder)
    folds = CrossFit(dataset, EFFORTS["quick"], 0)
    fold, solve, fits = folds.folds[0], self_training._self_train, []

    def spy(gram, *rest):
        coefficients, prior = solve(gram, *rest)
        fits.append(gram @ coefficients + prior)
        return coefficients, prior

    monkeypatch.setattr(self_training, "_self_train", spy)
    shares = self_training.fit_self_training(fold).shares(folds.inputs.take(fold.rows))
    assert np.sort(shares[:, 0]) == pytest.approx(np.sort(fits[0][:, 0]), abs=5e-3)


def test_no_label_or_check_of_a_held_out_row_reaches_its_prediction(monkeypatch):
    features, given, true = mistaken(300)
    monkeypatch.setattr("steadfit._pipeline.stacking.assign_folds", lambda *_: np.arange(300) % 3)
    own, found = np.arange(300) % 3 == 0, []
    for labels, checks in [(given, true), (given ^ own, true ^ own)]:
        folds = CrossFit(
            dataset_of(features, labels, checked=first(checks, 60)), EFFORTS["quick"], 0
        )
        folds.train(self_training.LEARNERS)
        found.append(folds.logits[self_training.SELF_TRAINING])
    assert found[0][own].equal(found[1][own])
    assert (found[0] - found[1])[~own].abs().mean() > 0.1


def test_the_model_improves_with_each_batch_of_checks_from_the_first_few():
    (features, given, true), (fresh, _, truth) = mistaken(), mistaken(4000, seed=5)
    scores = [
        SteadfitClassifier(effort="quick")
        .fit(features, given, checked=first(true, n_checked))
        .score(fresh, truth)
        for n_checked in (0, 5, 15, 45, 135)
    ]
    assert (np.diff(scores) > -0.01).all()
    assert scores[0] < 0.82 < scores[2]
    assert scores[-1] > 0.95


@pytest.mark.parametrize("n_checked", [1, 4, 100])
def test_checks_do_no_harm_where_the_flips_are_random(n_checked):
    (features, true), (fresh, truth) = blobs([400] * 3), blobs([2000] * 3, seed=1)
    before, after = (
        SteadfitClassifier(effort="quick").fit(features, flip(true, 0.3), checked=checked)
        for checked in (None, first(true, n_checked))
    )
    assert after.score(fresh, truth) > before.score(fresh, truth) - 0.005


def test_checks_teach_among_more_than_a_hundred_classes():
    features, true = blobs([250, 250, *[10] * 102], gap=7)
    given = np.where((true == 0) & (features[:, 0] > 6.5), 1, true)
    model = SteadfitClassifier(effort="quick").fit(features, given, checked=first(true, 300))
    assert (model.predict(features[given != true]) == 0).mean() > 0.8


def test_a_class_that_checks_have_filled_is_no_longer_too_small():
    features, true = blobs([150, 150, 100])
    given = np.where((true == 2) & (np.arange(400) % 40 > 0), 0, true)
    model = SteadfitClassifier("min_recall", effort="quick")
    model.fit(features, given, checked=first(true, 120))
    assert (
        model._result.predictor.goal.ignored == model.retune()._result.predictor.goal.ignored == ()
    )
    assert model.score(*blobs([300] * 3, seed=1)) > 0.85


def test_a_network_learns_the_posterior_and_never_the_held_out_checks(monkeypatch):
    from steadfit._pipeline import fit

    (features, given, true), (fresh, _, truth) = mistaken(), mistaken(2000, seed=5)
    teach, seen = fit.blend_of, []

    def spy(dataset, *recipe):
        seen.append(len(dataset.labels))
        return teach(dataset, *recipe)

    monkeypatch.setattr(fit, "blend_of", spy)
    model = SteadfitClassifier(effort="quick", mode="network")
    assert model.fit(features, given, checked=first(true, 120)).score(fresh, truth) > 0.92
    assert seen == [900 - len(model._result.rows.held.labels)]


def test_a_list_mixes_random_rows_top_suspects_and_close_calls():
    features, true = blobs([300, 300], gap=2.5)
    features[:6], true[:6] = [[1.7, 0.6]] * 6, 1  # Copies of one close call.
    model = SteadfitClassifier(effort="quick").fit(features, flip(true, 0.1))
    rows = model.to_check(120)
    chosen = rows.index[rows["reason"] == "suspect"]
    worst = model.label_issues_.drop(rows.index.difference(chosen))["p_wrong"].nlargest(60).index
    assert (len(chosen), rows.index.is_unique) == (60, True)
    assert set(worst[:20]) <= set(chosen)
    gaps = np.abs(features[:, 0] - features[:, 1])
    assert np.median(gaps[chosen.difference(worst[:20])]) < np.median(gaps) / 2
    assert (chosen < 6).sum() <= 2
