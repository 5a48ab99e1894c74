"""Intervals and verdicts on rows that tell less than their count: copies, groups and weights."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from steadfit import SteadfitClassifier, SteadfitWarning, load
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._pipeline.evaluate import evaluate
from steadfit._pipeline.figures import held_out_figures
from steadfit._sample import CheckedSample
from steadfit.noise.internal import Draw, Labels, NoiseFit, class_effects
from steadfit.objectives.internal import bind_goal
from tests.tables import blobs, visits

# The patients of the first class, and the rows that a patient of each class has.
ALL_GROUPED, RARE_GROUPED = (30, [10, 10]), (1000, [1, 12])


def samples_of(common, each, n):
    """The second class has 15 to 44 patients: for any one number, coverage is uneven."""
    return [visits([common, 15 + seed % 30], each, seed) for seed in range(n)]


def coverage(assessments, true):
    """How often the intervals of the score and of each recall hold."""
    _, low, high = np.array([[each.score, *each.recall] for each in assessments]).transpose(2, 0, 1)
    return ((low <= true) & (true <= high)).mean(0)


def held_out(kind, rows, labels, groups, weights=None):
    """The figures of a fixed rule, whose recall is 85.4% in both classes."""
    true, predictions = torch.tensor(labels), torch.tensor(rows["b"] > rows["a"]).long()
    chances, sample, known = torch.eye(2)[predictions], None, Labels.of(true, 2)
    if kind == "trusted":
        known = Labels.of(true, 2, true, drawn=torch.full_like(true, Draw.TRUSTED))
    if kind == "checked":
        drawn = torch.tensor(np.random.default_rng(0).permutation(len(true)) % 2 == 0)
        known = Labels.of(true, 2, true.where(drawn, -1))
        sample = CheckedSample(0.05 + 0.9 * torch.eye(2)[true], 2 * drawn.double())
    if weights is not None:
        known = replace(known, weights=torch.tensor(weights / weights.mean()))
    noise = NoiseFit("none", torch.eye(2), torch.ones(2) / 2, None)
    held = OutOfFold(known, true, noise, *[chances] * 3, groups, sample)
    goal = bind_goal("balanced_accuracy", "recall[1]>=0.86", np.arange(2), true.bincount())
    return held_out_figures(goal, held, predictions, kind)


@pytest.mark.parametrize("design", [ALL_GROUPED, RARE_GROUPED])
@pytest.mark.parametrize("kind", ["given", "trusted", "checked"])
def test_a_fits_intervals_and_bounds_hold_where_a_patients_rows_fare_alike(kind, design):
    samples = samples_of(*design, 120)
    grouped = [held_out(kind, x, y, torch.tensor(who)) for x, y, who in samples]
    naive = [held_out(kind, x, y, None) for x, y, _ in samples[:40]]
    assert coverage(grouped, 0.854).min() >= 0.84
    assert coverage(naive, 0.854).min() < 0.75
    assert np.mean([each.rules[0].bound >= 0.86 for each in grouped]) <= 0.14


@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("kind", ["given", "trusted", "checked"])
def test_they_hold_under_weights_that_balance_the_classes(kind, spread):
    found = []
    for seed, (rows, labels, _) in enumerate(samples_of(1000, [1, 1], 120)):
        uneven = np.random.default_rng([seed, 2]).lognormal(0, spread, len(labels))
        found.append(held_out(kind, rows, labels, None, uneven / np.bincount(labels)[labels]))
    assert coverage(found, 0.854).min() >= 0.84
    assert np.mean([each.rules[0].bound >= 0.86 for each in found]) <= 0.14


@pytest.mark.parametrize("noise", [0, 0.01, 0.1])
def test_large_weights_prove_no_floor_that_twenty_rows_cannot(noise):
    X, y = blobs([980, 20], gap=2.5)
    model = SteadfitClassifier(effort="quick", noise=noise, require="recall[1]>=0.92")
    model.fit(X, y, sample_weight=1 / np.bincount(y)[y])
    assert model._result.performance.assessments[0].rules[0].bound < 0.9  # 20 hits prove 0.89.


@pytest.fixture(scope="module")
def predictor():
    rows, labels, _ = visits([200, 200], [1, 1], 1000)
    return SteadfitClassifier(effort="quick", noise=0).fit(rows, labels)._result.predictor


@pytest.mark.parametrize("design", [ALL_GROUPED, RARE_GROUPED])
def test_so_do_the_intervals_of_evaluate(predictor, design):
    whole = evaluate(predictor, *visits([10_000, 10_000], [1, 1], 1001)[:2]).assessment
    true = np.array([whole.score, *whole.recall])[:, 0]
    samples = samples_of(*design, 90)
    grouped = [evaluate(predictor, *each).assessment for each in samples]
    naive = [evaluate(predictor, *each[:2]).assessment for each in samples[:30]]
    assert coverage(grouped, true).min() >= 0.82
    assert coverage(naive, true).min() < 0.7
    assert grouped[0].score.value == pytest.approx(naive[0].score.value)


def test_a_class_with_no_miss_takes_its_effect_from_the_others():
    labels, groups = torch.arange(80) // 40, torch.arange(80) // 4

    def effects(missed):
        predictions = labels.index_fill(0, torch.tensor(missed, dtype=torch.long), 1)
        return class_effects(labels, predictions, groups, 3).tolist()

    assert effects([]) == [4, 4, 1]
    assert effects([0, 1, 2, 3])[:2] == pytest.approx([4, 4])
    correlation, student = (2.4 - 3.6 + 3) / (3 * 3.6 + 3), (1.8331 / 1.6849) ** 2
    assert effects([0, 4, 8, 12])[1] == pytest.approx((1 + 3 * correlation) * student, rel=1e-4)


@pytest.mark.parametrize("mode", ["blend", "network"])
def test_copying_the_rare_rows_proves_no_more_of_their_class_also_after_saving(mode, tmp_path):
    X, y = blobs([900, 100], gap=1.5)
    rows = np.r_[np.arange(1000), np.tile(np.flatnonzero(y), 8)]
    with pytest.warns(SteadfitWarning, match="Nearly every row of '1' has copies"):
        SteadfitClassifier(effort="quick", noise=0, mode=mode).fit(X[rows], y[rows]).save(tmp_path)
    held = load(tmp_path)._result.rows.held
    counts = held.tally(held.cross_fitted.argmax(1), "given").counts
    assert counts[1].sum() == pytest.approx((held.labels.given == 1).sum() / 9)


@pytest.mark.parametrize("n_rare", [15, 50])
def test_an_oversampled_class_is_not_judged_on_its_own_copies(n_rare):
    X, y = blobs([1000 - n_rare, n_rare], gap=1.0)
    rows = np.r_[np.arange(1000), np.random.default_rng(0).choice(np.flatnonzero(y), 900)]
    with pytest.warns(SteadfitWarning, match="fit the original rows"):
        model = SteadfitClassifier(effort="quick").fit(X[rows], y[rows])
    stated = model._result.performance.assessments[0].score
    assert stated.low < model.score(*blobs([3000, 3000], gap=1.0, seed=1)) + 0.02
    assert stated.high - stated.low > 0.08


def test_evaluate_counts_copies_once(predictor):
    rows, labels, _ = visits([100, 100], [1, 1], 0)
    once = evaluate(predictor, rows, labels)
    copied = evaluate(predictor, pd.concat([rows] * 5), pd.concat([labels] * 5))
    assert copied.assessment.score == pytest.approx(once.assessment.score)
    assert (copied.assessment.n_rows, copied.counts) == (1000, [500, 500])
    assert (once.notes, "tell less than their number" in copied.notes[-1]) == ([], True)


def test_a_few_copies_that_chain_all_groups_do_not_hide_them_from_evaluate(predictor):
    rows, labels, who = visits([30, 30], [10, 10], 0)
    plain = evaluate(predictor, rows, labels, who).assessment.score
    rows.iloc[10::10] = rows.iloc[9:-1:10].to_numpy()
    chained = evaluate(predictor, rows, labels, who).assessment.score
    assert chained.high - chained.low > 0.7 * (plain.high - plain.low)
