import numpy as np
import pytest
import torch
from scipy.stats import beta

from steadfit._pipeline.figures import assess
from steadfit.noise import corrected_confusion
from steadfit.noise.internal import Tally
from steadfit.objectives._bind import bind_goal

GOAL = bind_goal("balanced_accuracy", "recall[b]>=0.8", ["a", "b"], torch.tensor([100, 20]))


def test_a_recalls_interval_is_jeffreys():
    result = assess(GOAL, Tally(torch.tensor([[90.0, 10], [5, 15]]).double()), "given")
    expected = [0.75, *beta(15.5, 5.5).ppf([0.05, 0.95])]
    assert list(result.recall[1]) == pytest.approx(expected, abs=0.025)
    assert result.rules[0].margin == pytest.approx(-0.05)


def test_the_interval_holds_the_truth_nine_times_in_ten():
    rng, held = np.random.default_rng(0), 0
    for _ in range(40):
        cells = rng.multinomial(200, [0.72, 0.08, 0.06, 0.14]).reshape(2, 2)
        score = assess(GOAL, Tally(torch.tensor(cells).double()), "given").score
        held += score.low <= 0.8 <= score.high
    assert 32 <= held <= 39


def test_a_correction_that_overshoots_does_not_claim_certainty():
    transition = torch.tensor([[0.6, 0.4], [0.4, 0.6]]).double()
    counts = torch.tensor([[95.0, 1], [5, 19]]).double()
    tally = Tally(counts, lambda drawn: corrected_confusion(drawn, transition))
    assert all(each.low < 0.999 for each in assess(GOAL, tally, "corrected").recall if each)


def test_a_class_without_rows_gets_no_figure():
    result = assess(GOAL, Tally(torch.tensor([[9.0, 0], [0, 0]]).double()), "given")
    assert (result.recall[1], result.precision[1], result.rules[0].margin) == (None, None, None)


def test_with_many_classes_the_interval_reaches_above_the_score():
    goal = bind_goal("balanced_accuracy", (), range(77), torch.full((77,), 40))
    counts = (37 * torch.eye(77) + 3 * torch.eye(77).roll(1, 1)).double()
    score = assess(goal, Tally(counts), "given").score
    assert score.high - score.value == pytest.approx(1.645 * (0.925 * 0.075 / 3080) ** 0.5, rel=0.3)
