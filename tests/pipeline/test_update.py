"""Further checks of a fitted model, taken in without training."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from steadfit import SteadfitClassifier
from steadfit._pipeline.update import Checking
from steadfit._report.outlook import outlook
from steadfit._report.suspects import draw_rows, next_round, rows_to_check, to_check
from steadfit._report.words import noise_sentences
from steadfit.noise.internal import Draw
from tests.tables import blobs


@pytest.fixture(scope="module")
def confused():
    """The labellers call every row of class 2 a 0, unless its last column is high."""
    X, true = blobs([400, 400, 400], gap=4)
    given = np.where((true == 2) & (X[:, -1] < np.median(X[true == 2, -1])), 0, true)
    return SteadfitClassifier(effort="quick").fit(X, given)._result, torch.tensor(true)


def answered(labels, rows, answers, draw, number):
    checked, drawn, rounds = labels.checked.clone(), labels.drawn.clone(), labels.rounds.clone()
    checked[rows], drawn[rows], rounds[rows] = answers[rows], draw, number
    return replace(labels, checked=checked, drawn=drawn, rounds=rounds)


def test_with_no_further_check_nothing_moves(confused):
    result, _ = confused
    update = Checking(result).update(result.rows.labels)
    assert update.result.rows.p_wrong.equal(result.rows.p_wrong)
    assert update.score is None
    assert outlook(update.result) is None


def test_checks_uncover_a_mistake_that_the_model_had_learnt(confused):
    result, true = confused
    checking, wrong = Checking(result), true != result.rows.labels.given
    for _ in range(3):
        suspects, sample = draw_rows(result, 15, 25)
        number, labels = next_round(result.rows), result.rows.labels
        labels = answered(labels, suspects, true, Draw.SUSPECT, number)
        result, score = checking.update(answered(labels, sample, true, Draw.SAMPLE, number))
    assert result.noise.interval[0] < 1 / 6 < result.noise.interval[1]
    assert score.low < 5 / 6 < score.high < 0.95
    assert result.summary.n_checked == 120
    suspects, sample = draw_rows(result, 25, 25)
    assert wrong[suspects].sum() >= 22
    found = int(wrong[to_check(result, 50).index].sum())
    assert outlook(result).wrong == pytest.approx(found, rel=1 / 3)
    assert "stop checking" not in " ".join(noise_sentences(result))


def test_the_forecast_of_wrong_labels_holds_round_after_round():
    X, true = blobs([500, 500, 500], gap=1.5)
    wrong = np.random.default_rng(0).random(len(true)) < 0.15
    result = SteadfitClassifier(effort="quick").fit(X, (true + wrong) % 3)._result
    checking, true, forecasts, found = Checking(result), torch.tensor(true), [], []
    for number in range(1, 14):
        chosen, sample = rows_to_check(result, 50)
        if number > 1:
            forecasts.append(outlook(result).wrong)
            found.append(wrong[chosen].sum() + wrong[sample].sum())
        labels = answered(result.rows.labels, chosen, true, Draw.SUSPECT, number)
        result, _ = checking.update(answered(labels, sample, true, Draw.SAMPLE, number))
    assert sum(forecasts) == pytest.approx(sum(found), rel=0.2)
    assert np.mean(np.abs(np.subtract(forecasts, found)) <= 6) >= 0.8  # Two standard errors.


def test_intervals_hold_when_every_answer_is_a_round_of_its_own(confused):
    result, true = confused
    checking, held = Checking(result), []
    suspects = result.rows.p_wrong.argsort(descending=True).tolist()
    checking._ranked = lambda _: (result.rows.p_wrong, result.rows.suggested, None)
    for seed in range(40):
        labels, at_random = result.rows.labels, np.random.default_rng(seed).permutation(1200)
        for number in range(1, 121):
            order, draw = (at_random, Draw.SAMPLE) if number % 2 else (suspects, Draw.SUSPECT)
            row = next(row for row in order if labels.checked[row] < 0)
            labels = answered(labels, row, true, draw, number)
        low, high = checking.update(labels).result.noise.interval
        held.append(low <= 1 / 6 <= high)
    assert np.mean(held) >= 0.83


def test_clean_labels_are_soon_not_worth_checking_and_a_new_class_counts_as_wrong():
    X, true = blobs([300, 300], gap=3)
    result = SteadfitClassifier(effort="quick").fit(X, true)._result
    true, (_, sample) = torch.tensor(true), draw_rows(result, 0, 100)
    labels = answered(result.rows.labels, sample, true, Draw.SAMPLE, 1)
    clean, score = Checking(result).update(labels)
    assert score.value > 0.95
    assert noise_sentences(clean)[-1] == "So this is a good place to stop checking."
    novel, score = Checking(result).update(
        answered(labels, sample[0], 0 * true + 2, Draw.SAMPLE, 1)
    )
    assert score is None
    assert novel.noise.rate == pytest.approx(0.01, abs=0.005)
