"""The ways in which wrong labels and rare classes mislead a pipeline, and their remedies."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import recall_score
from torch.nn.functional import one_hot

from steadfit import SteadfitClassifier, SteadfitWarning, load
from steadfit._learners import DEFAULT_LEARNERS
from steadfit._learners.effort import EFFORTS
from steadfit._pipeline.figures import held_out_figures
from steadfit._pipeline.stacking import CrossFit
from steadfit._report.words import noise_sentences
from steadfit.noise import flip_labels
from steadfit.noise.internal import stated_transition
from steadfit.objectives import accuracy, confusion_matrix
from steadfit.objectives.internal import bind_goal
from tests.tables import blobs, dataset_of, flip


def goal_for(dataset, objective="balanced_accuracy"):
    return bind_goal(objective, (), dataset.classes, dataset.labels.counts)


def held_out(dataset, logits, noise="auto"):
    """Stack one made-up learner."""
    folds = CrossFit(dataset, EFFORTS["quick"], 0)
    folds.fold_of, folds.fitted = np.arange(len(logits)) % 3, {"made up": []}
    folds.logits = {"made up": torch.tensor(logits)}
    return folds.stack(stated_transition(noise, len(dataset.classes))).held


@pytest.fixture(scope="module")
def noisy():
    features, true = blobs([2400, 1200, 400], gap=2.5)
    return features, true, flip(true, 0.3)


def test_a_model_is_never_judged_with_its_own_posterior(noisy):
    features, true, given = noisy
    dataset = dataset_of(features, given)
    blurred = features + 0.8 * np.random.default_rng(1).normal(size=features.shape)
    weak = held_out(dataset, blurred, 0.3)
    strong = held_out(dataset, features, 0.3)
    # A posterior that only echoes its maker would crown the weak model.
    weak = replace(weak, posterior=one_hot(weak.cross_fitted.argmax(1)).float())
    by_q = [
        accuracy(confusion_matrix(weak.posterior, h.cross_fitted.argmax(1), 3))
        for h in (weak, strong)
    ]
    assert by_q[0] > by_q[1]
    judged = []
    for predictions in (weak.cross_fitted.argmax(1), strong.cross_fitted.argmax(1)):
        judged.append(accuracy(weak.tally(predictions, weak.best_labels).confusion))
        assert judged[-1] == pytest.approx((predictions.numpy() == true).mean(), abs=0.03)
    assert judged[0] < judged[1]


def test_an_interval_is_the_sampling_error_and_reaches_higher_for_a_mean_of_folds():
    features, labels = blobs([1000, 1000], gap=1)
    dataset = dataset_of(features, labels)
    held = held_out(dataset, features, 0)
    predictions = held.cross_fitted.argmax(1)
    one, mean = (
        held_out_figures(goal_for(dataset), held, predictions, "given", of_folds=x).score
        for x in (False, True)
    )
    error = math.sqrt(one.value * (1 - one.value) / 2000)
    assert one.high - one.low == pytest.approx(2 * 1.645 * error, rel=0.15)
    assert mean.low == one.low
    assert mean.high - one.high == pytest.approx(0.1 * (1 - one.value), abs=0.006)


def test_checked_rows_judge_fairly_although_half_are_top_suspects(noisy):
    features, true, given = noisy
    first = held_out(dataset_of(features, given), features)
    looked_at = np.arange(4000) < 400
    looked_at[first.cross_fitted[range(4000), given].argsort()[:400]] = True
    checked = np.where(looked_at, true, np.nan)
    with pytest.warns(SteadfitWarning, match="no record of how the checked rows were chosen"):
        held = held_out(dataset_of(features, given, checked=checked), features)
    assert held.best_labels == "checked"
    predictions = held.cross_fitted.argmax(1)
    judged = accuracy(held.confusion(predictions, "checked"))
    assert judged == pytest.approx((predictions.numpy() == true).mean(), abs=0.025)


@pytest.mark.parametrize(("more_columns", "only_there"), [(20, "mixture"), (2, "corrected-kernel")])
def test_only_the_matrix_and_the_prior_cross_folds(tiny_effort, more_columns, only_there):
    features, true = blobs([150, 100, 50])
    wide = np.c_[features, np.random.default_rng(0).normal(size=(300, more_columns))]
    dataset, effort = dataset_of(wide, flip(true, 0.2)), EFFORTS["quick"]._replace(exhaustive=True)
    honest, spoilt = CrossFit(dataset, effort, 0), CrossFit(dataset, effort, 0)
    held = torch.tensor(honest.fold_of == 0)
    for fold in spoilt.folds:
        for rows in (fold.train, fold.validation):
            rows.labels[held[rows.rows]] = 0
    for folds in (honest, spoilt):
        folds.train(DEFAULT_LEARNERS)
    noise = honest.stack(stated_transition(0.2, 3)).held.noise
    for folds in (honest, spoilt):
        folds.train(DEFAULT_LEARNERS, noise)
    assert {"trees", "kernel", "corrected-trees", only_there} <= set(honest.logits)
    for name, logits in honest.logits.items():
        assert torch.equal(logits[held], spoilt.logits[name][held])
        assert not torch.equal(logits[~held], spoilt.logits[name][~held])


def test_a_fold_is_assessed_by_a_rule_that_never_saw_it(noisy):
    features, _, given = noisy
    dataset = dataset_of(features, given)
    held = held_out(dataset, features)
    fold = held.folds == 0
    spoilt = replace(
        held, posterior=torch.where(fold[:, None], held.posterior.roll(1, 1), held.posterior)
    )
    before, after = (each.predict(goal_for(dataset, "min_recall")) for each in (held, spoilt))
    assert torch.equal(before[fold], after[fold])
    assert not torch.equal(before[~fold], after[~fold])


def test_worst_recall_is_tuned_on_corrected_counts(noisy):
    features, true, given = noisy
    dataset = dataset_of(features, given)
    held = held_out(dataset, features)
    on_raw_labels = replace(held, posterior=one_hot(held.labels.given).float())
    corrected, raw = (
        recall_score(true, each.predict(goal_for(dataset, "min_recall")), average=None).min()
        for each in (held, on_raw_labels)
    )
    assert corrected > 0.9
    assert corrected > raw + 0.1


def test_one_way_flips_are_found_by_the_whole_pipeline():
    features, true = blobs([400, 300, 200], gap=4)
    generator = torch.Generator().manual_seed(0)
    given = flip_labels(torch.tensor(true), 0.2, kind="pair", generator=generator).labels.numpy()
    model = SteadfitClassifier().fit(features, given)
    assert model.noise_rate_ == pytest.approx((given != true).mean(), abs=0.03)
    assert model.transition_matrix_[[0, 1, 2], [1, 2, 0]].min() > 0.12
    findings = model._result.performance
    given, what_if = findings.assessments
    assert (given.labels, what_if.labels) == ("given", "corrected")
    assert what_if.score.value > 0.94 > 0.85 > given.score.high
    assert what_if.score.low is None
    assert model.noise_interval_ is None


def test_overlap_leaves_the_rate_open_and_asks_for_checked_rows():
    model = SteadfitClassifier(effort="quick").fit(*blobs([400, 400], gap=0.5))
    assert math.isnan(model.noise_rate_)
    assert np.array_equal(model.transition_matrix_, np.eye(2))
    assert "is not measured" in noise_sentences(model._result)[0]


def test_flips_under_overlap_are_allowed_for_but_not_stated(tmp_path):
    places = np.random.default_rng(0).uniform(0, 5, (6000, 8))
    true = (places[:, 0] + np.random.default_rng(1).normal(0, 0.8, 6000)).clip(0, 4).astype(int)
    model = SteadfitClassifier(effort="quick").fit(places[:3000], flip(true, 0.3)[:3000])
    findings = model._result.performance
    assert math.isnan(model.noise_rate_)
    assert 1 - model.transition_matrix_.diagonal().mean() == pytest.approx(0.3, abs=0.1)
    assert "allows for" in noise_sentences(model._result)[1]
    (shown,) = findings.assessments
    assert shown.labels == "given"
    model.save(tmp_path / "model")
    assert "Not measured" in (tmp_path / "model/report.html").read_text()
    assert load(tmp_path / "model").retune("macro_f1")._result.noise.source == "uncertain"


def test_a_few_checked_rows_undo_a_consistent_mistake(tmp_path):
    features, true = blobs([1500, 1500], gap=2.5)
    features = np.c_[features, np.random.default_rng(1).normal(size=3000)]
    given = np.where((features[:, 2] > 0.2) & (np.arange(3000) % 5 > 0), 1, true)
    shuffled = np.random.default_rng(2).permutation(3000)
    train, test = shuffled[:1500], shuffled[1500:]
    checked = np.where(np.arange(1500) < 150, true[train], np.nan)
    plain, helped = (
        SteadfitClassifier(effort="quick").fit(features[train], given[train], checked=each)
        for each in (None, checked)
    )
    assert helped._result.predictor.model.combiner.relabeller is not None
    assert helped.score(features[test], true[test]) > plain.score(features[test], true[test]) + 0.05
    helped.save(tmp_path / "model")
    again = load(tmp_path / "model").predict_proba(features[test])
    assert again == pytest.approx(helped.predict_proba(features[test]))
    assert again.sum(1) == pytest.approx(1)


def test_the_model_does_not_depend_on_how_jobs_share_the_threads(tiny_effort):
    features, true = blobs([150, 100, 50])
    one, three = (
        SteadfitClassifier(effort="quick", noise=0.2, n_jobs=n).fit(features, flip(true, 0.2))
        for n in (1, 3)
    )
    assert one.predict_proba(features) == pytest.approx(three.predict_proba(features), abs=1e-3)


def test_labels_are_never_called_clean_and_suspects_are_still_ranked():
    features, labels = blobs([300, 300, 300], gap=3.5)
    worst = features[:, 0].argmax()
    labels[worst] = 1
    model = SteadfitClassifier(effort="quick").fit(features, labels)
    assert model.noise_rate_ < 0.02
    assert "is not measured" in noise_sentences(model._result)[0]
    assert worst in model.label_issues_.nlargest(3, "p_wrong").index


@pytest.mark.parametrize(("size", "flipped"), [(1, 0), (5, 0), (1, 0.2)])
def test_a_tiny_class_is_trusted_named_and_does_not_take_over(size, flipped):
    features, labels = blobs([200, 200, size], gap=3)
    given = np.where(labels < 2, flip(labels.clip(max=1), flipped), 2)
    with pytest.warns(SteadfitWarning, match=rf"Too small to judge.*'2' \({size}\)"):
        model = SteadfitClassifier("min_recall", effort="quick").fit(features, given)
    assert (model.label_issues_["p_wrong"][labels == 2] == 0).all()
    new, new_labels = blobs([500, 500, 200], gap=3, seed=1)
    recalls = recall_score(new_labels, model.predict(new), average=None)
    assert recalls[:2].min() > 0.85
    assert size == 1 or recalls[2] > 0.4
    assert (model.predict(features[labels == 2]) == 2).any()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("size", "copies"), [(60, 5), (20, 1)])
def test_chance_is_not_sold_as_a_good_model_of_noisy_labels(size, copies, seed, tiny_effort):
    features, labels = blobs([size, size], gap=0, seed=seed)
    model = SteadfitClassifier(effort="quick")
    model.fit(features.repeat(copies, 0), labels.repeat(copies))
    assert math.isnan(model.noise_rate_)
    score = model._result.performance.assessments[0].score
    assert score.low < 0.65
    assert copies == 1 or score.high - score.low > 0.1  # As wide as 120 rows make it, not 600.
