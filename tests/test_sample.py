"""The difference estimator, on made-up rows whose true classes are known."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given as for_all
from hypothesis import strategies as st
from scipy.stats import binomtest, gamma

from steadfit._sample import CheckedSample
from steadfit.noise._draws import sample_weights
from steadfit.noise.internal import Draw, Labels
from steadfit.objectives import Cost, confusion_matrix
from steadfit.objectives.internal import bind_goal
from tests.tables import flip

ROWS = 2000


def world(n_classes, rate, *, knowing, seed=0):
    """A model that has learnt half of the mistakes, and guesses that know of them or do not."""
    rng = np.random.default_rng(seed)
    shares = np.linspace(3, 1, n_classes)
    true = rng.choice(n_classes, ROWS, p=shares / shares.sum())
    given = flip(true, rate, seed + 1)
    predicted = np.where(rng.random(ROWS) < 0.5, given, flip(true, 0.1, seed + 2))
    likely = np.where(knowing & (rng.random(ROWS) < 0.8), true, given)
    guesses = 0.9 * np.eye(n_classes)[likely] + 0.1 / n_classes
    return map(torch.tensor, (true, given, predicted, guesses))


def checked_at_random(true, given, guesses, size, seed):
    drawn = torch.tensor(np.random.default_rng(seed).permutation(ROWS) < size)
    labels = Labels.of(given, guesses.shape[1], true.where(drawn, -1), None, drawn * Draw.SAMPLE)
    return labels, CheckedSample(guesses, sample_weights(labels, torch.zeros(ROWS)))


def test_the_rate_and_the_accuracy_equal_those_worked_by_hand():
    given, checked = torch.tensor([0, 0, 1, 1]), torch.tensor([1, -1, 1, -1])
    guesses = torch.tensor([[0.5, 0.5], [1, 0], [0, 1], [0.25, 0.75]])
    labels, sample = (
        Labels.of(given, 2, checked),
        CheckedSample(guesses, torch.tensor([2.0, 0, 2, 0]).double()),
    )
    # The guessed hits are 0.5 + 1 + 1 + 0.75, and the first check takes 2 * 0.5 off them.
    score = sample.measure(labels, given).score(bind_goal("accuracy", (), "ab", [2, 2]))
    assert score[0].item() == pytest.approx(2.25 / 4)
    # The guessed share is 0.1875, which the sample finds too low by a mean of 0.25.
    assert sample.noise_rate(labels)[0] == pytest.approx(0.4375)


@pytest.mark.parametrize("knowing", [False, True])
@pytest.mark.parametrize("rate", [0, 0.03, 0.3])
def test_the_rate_is_unbiased_and_its_interval_holds_whatever_the_guesses(rate, knowing):
    true, given, _, guesses = world(5, rate, knowing=knowing)
    truth, found, widths = (true != given).double().mean().item(), [], []
    for seed in range(150):
        labels, sample = checked_at_random(true, given, guesses, 100, seed)
        value, (low, high) = sample.noise_rate(labels)
        alone = binomtest(int(labels.is_wrong.sum()), 100).proportion_ci(0.9, "exact")
        found.append((value, low <= truth <= high))
        widths.append((high - low) / (alone.high - alone.low))
    mean, held = np.mean(found, 0)
    assert mean == pytest.approx(truth, abs=0.01)
    assert held >= 0.87
    assert np.mean(widths) <= (0.8 if knowing and rate > 0.1 else 1)


@pytest.mark.parametrize(
    ("n_classes", "objective"),
    [
        (77, "balanced_accuracy"),
        (77, "min_recall"),
        (4, "macro_f1"),
        (4, "head_tail_recall"),
        (2, Cost([[0, 1], [10, 0]])),
        (2, lambda c: float(np.trace(np.asarray(c)))),
    ],
)
def test_the_objective_and_a_rule_are_measured_with_guesses_that_miss_every_mistake(
    n_classes, objective
):
    true, given, predicted, guesses = world(n_classes, 0.25, knowing=False)
    goal = bind_goal(objective, "precision[0]>=0.5", range(n_classes), given.bincount())
    confusion = confusion_matrix(true, predicted, n_classes)
    truths, found = torch.stack([goal.score(confusion), *goal.rule_values(confusion)]), []
    for seed in range(120):
        labels, sample = checked_at_random(true, given, guesses, 100, seed)
        counted = sample.measure(labels, predicted)
        found.append(torch.cat([counted.score(goal)[None], counted.rules(goal)[:, :3]]))
    value, low, high = torch.stack(found).unbind(-1)
    assert (((low <= truths) & (truths <= high)).double().mean(0) >= 0.85).all()
    if goal.recall_groups is None:  # The least of several rough figures is too low.
        assert abs(value[:, 0].mean() - truths[0]) < 0.15 * (high - low)[:, 0].mean()
        assert (high - low)[:, 0].mean() < 6 * value[:, 0].std()


@pytest.mark.parametrize("metric", ["recall", "precision"])
@pytest.mark.parametrize(("share", "doubt"), [*product([0.01, 0.04, 0.1, 0.4], [0.01]), (0.1, 0.4)])
def test_a_rules_bound_holds_in_nine_samples_of_ten_with_guesses_that_see_no_mistake(
    metric, share, doubt
):
    """The model errs on a few rows more in each world, so one world is the worst for any bound."""
    size, holding = round(share * ROWS), []
    predicted = (torch.arange(ROWS) >= size).long()
    guesses = torch.eye(2)[predicted].lerp(torch.tensor([share, 1 - share]), doubt).double()
    goal = bind_goal("accuracy", f"{metric}[0]>=0.5", range(2), predicted.bincount())
    for mistakes in (ROWS * torch.tensor([0.008, 0.012, 0.02, 0.03])).long().tolist():
        true = predicted.clone()
        true[slice(-mistakes, None) if metric == "recall" else slice(min(mistakes, size - 1))] ^= 1
        truth, bounds = goal.rule_values(confusion_matrix(true, predicted, 2))[0], []
        for seed in range(150):
            labels, sample = checked_at_random(true, predicted, guesses, 200, seed)
            bounds.append(sample.measure(labels, predicted).rules(goal)[0, 3])
        holding.append((torch.stack(bounds) <= truth + 1e-9).double().mean())
    assert min(holding) >= 0.87
    assert np.mean(holding) >= 0.9


@pytest.mark.parametrize("misses", [0, 1, 4, 16])
def test_the_bound_of_a_rare_mistake_is_poissons_limit(misses):
    n_rows, predicted = 200_000, torch.arange(200_000) % 2
    sampled = torch.arange(n_rows) < 1000
    true = predicted.masked_fill(torch.arange(n_rows) < 2 * misses, 1)
    sample = CheckedSample(torch.eye(2)[predicted], sampled.double() * n_rows / 1000)
    counted = sample.measure(Labels.of(predicted, 2, true.where(sampled, -1)), predicted)
    bound = counted.rules(bind_goal("accuracy", "precision[0]>=0.5", "01", [1, 1]))[0, 3]
    assert 500 * (1 - bound) == pytest.approx(gamma.ppf(0.9, misses + 1), rel=0.025)


@pytest.mark.parametrize("metric", ["recall", "precision"])
def test_a_run_of_hits_proves_as_much_as_it_would_with_no_guesses(metric):
    rows = torch.arange(20_000)
    sampled = rows < 200  # By luck they hold 8 rows of the small class, and not 4.
    predicted = (rows % torch.where(sampled, 25, 50) > 0).long()
    guesses = torch.eye(2)[predicted].lerp(torch.tensor([0.02, 0.98]), 0.2)
    sample, exact = CheckedSample(guesses, sampled * 100.0), 0.1 ** (1 / 8)

    def bound(true, rule):
        counted = sample.measure(Labels.of(predicted, 2, true.where(sampled, -1)), predicted)
        return counted.rules(bind_goal("accuracy", rule, "01", [1, 24]))[0, 3].item()

    assert bound(predicted, f"{metric}[0]>=0.5") == pytest.approx(exact, abs=0.005)
    assert bound(predicted, f"{metric}[*]>=0.5") == pytest.approx(exact, abs=0.005)
    once_wrong = predicted ^ (rows == (metric == "recall")).long()
    assert bound(once_wrong, f"{metric}[0]>=0.5") < 0.65


@pytest.mark.parametrize("mended", [0.02, 0.2, 1])
@pytest.mark.parametrize(
    ("n_classes", "objective"),
    [(77, "balanced_accuracy"), (4, "macro_f1"), (2, Cost([[0, 1], [10, 0]]))],
)
def test_the_interval_of_a_gain_holds_with_guesses_that_side_with_the_worse_model(
    n_classes, objective, mended
):
    true, given, old, guesses = world(n_classes, 0.25, knowing=False)
    new = true.where(torch.tensor(np.random.default_rng(5).random(ROWS) < mended), old)
    goal, found = bind_goal(objective, (), range(n_classes), given.bincount()), []
    after, before = (goal.score(confusion_matrix(true, each, n_classes)) for each in (new, old))
    for seed in range(100):
        labels, sample = checked_at_random(true, given, guesses, 100, seed)
        counted = sample.measure(labels, new)
        found.append(
            torch.cat([counted.gain(sample.measure(labels, old), goal), counted.score(goal)])
        )
    value, low, high, _, own_low, own_high = torch.stack(found).T
    assert ((low <= after - before) & (after - before <= high)).double().mean() >= 0.87
    if mended == 0.02:  # Models that hardly differ compare far better than either is measured.
        assert (high - low).mean() < 0.5 * (own_high - own_low).mean()
    if mended == 1:
        assert (high - low).mean() < 6 * value.std()


def test_a_gain_in_the_worst_recall_is_not_stated():
    true, given, old, guesses = world(4, 0.25, knowing=True)
    labels, sample = checked_at_random(true, given, guesses, 100, 0)
    goal = bind_goal("min_recall", (), range(4), given.bincount())
    assert sample.measure(labels, true).gain(sample.measure(labels, old), goal).isnan().all()


def test_the_interval_allows_for_classes_that_the_sample_can_miss_altogether():
    true = torch.arange(4).repeat_interleave(torch.tensor([6, 8, 500, ROWS - 514]))
    # The model is always right, but the guesses see rare classes in many other rows.
    guesses = torch.eye(4)[true].double().lerp(torch.tensor([0.5, 0.5, 0, 0]).double(), 0.015)
    goal, highs = bind_goal("balanced_accuracy", (), range(4), true.bincount()), []
    for seed in range(40):
        labels, sample = checked_at_random(true, true, guesses, 100, seed)
        highs.append(sample.measure(labels, true).score(goal)[2].item())
    assert np.mean(np.array(highs) > 0.99) >= 0.9


def test_rounds_of_suspects_and_samples_give_an_unbiased_total():
    rng, totals = np.random.default_rng(0), []
    wrong = torch.arange(300) < 90  # The suspects are exactly the wrong rows.
    for _ in range(300):
        drawn, rounds = torch.zeros(2, 300, dtype=torch.long)
        for number in (1, 2, 3):
            for kind, size in [(Draw.SAMPLE, 10), (Draw.SUSPECT, 20)]:
                free = (drawn == 0).nonzero()[:, 0].numpy()
                rows = (rng.permutation(free) if kind == Draw.SAMPLE else free)[:size]
                drawn[rows], rounds[rows] = kind, number
        labels = Labels.of(
            torch.zeros(300), 2, wrong.long().where(drawn > 0, -1), None, drawn, rounds
        )
        weights = sample_weights(labels, torch.zeros(300))
        assert weights.sum() == pytest.approx(300)
        totals.append(weights @ wrong.double())
    assert np.mean(totals) == pytest.approx(90, abs=3)


@for_all(st.integers(0, 10_000), st.integers(0, 100))
def test_checks_with_no_record_stand_for_all_rows_only_if_they_look_random(seed, top):
    generator = torch.Generator().manual_seed(seed)
    given, suspicion = torch.arange(600) % 2, torch.rand(600, generator=generator)
    suspects = suspicion.argsort(descending=True).argsort() < top
    at_random = torch.rand(600, generator=generator) < 0.3

    def weights(rows, answers=given):
        return sample_weights(Labels.of(given, 2, answers.where(rows, -1)), suspicion)

    assert weights(suspects) is None
    assert weights(at_random & (given == 1)) is None
    assert weights(at_random & (suspicion < 0.8)) is None  # As if corrected in the source.
    assert weights(at_random, 1 - given) is None  # Only corrections were written down.
    found = weights(suspects | at_random)
    assert found.sum() == pytest.approx(600)
    assert torch.equal(found > 0, suspects | at_random)
    assert (found[suspects] == 1).all()


@pytest.mark.parametrize(("n_suspects", "least", "most"), [(0, 0.85, 0.95), (20, 0, 0.05)])
def test_checks_with_no_record_weigh_alike_unless_they_crowd_among_the_suspects(
    n_suspects, least, most
):
    rng, given, alike = np.random.default_rng(0), torch.arange(ROWS) % 2, []
    for _ in range(300):
        checked = torch.tensor(rng.permutation(ROWS) < 150)
        checked[ROWS - 1 - rng.permutation(100)[:n_suspects]] = True  # By an earlier model.
        weights = sample_weights(Labels.of(given, 2, given.where(checked, -1)), torch.arange(ROWS))
        alike.append(weights is not None and len(weights[weights > 1].unique()) == 1)
    assert least <= np.mean(alike) <= most


def test_checks_of_all_rows_but_the_least_suspect_stand_for_all():
    given, suspicion = torch.arange(200) % 2, torch.arange(200)
    weights = sample_weights(Labels.of(given, 2, given.where(suspicion > 1, -1)), suspicion)
    assert weights[2:] == pytest.approx(200 / 198)
