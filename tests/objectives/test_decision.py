import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load, save

from steadfit import InputError, SteadfitWarning
from steadfit.objectives import Cost, DecisionRule, confusion_matrix, decision_rule, recall
from steadfit.objectives._bind import bind_goal
from steadfit.objectives._decision import bayes_rule, tune_rule

PRIOR = (0.6, 0.25, 0.1, 0.05)
COSTS = [[0, 1, 1, 1], [2, 0, 1, 1], [10, 5, 0, 1], [30, 3, 3, -1]]


def calibrated(rows, prior=PRIOR, seed=0):
    """Exact posteriors and labels of Gaussian classes, of which the first two lie close."""
    generator, prior = torch.Generator().manual_seed(seed), torch.tensor(prior).double()
    means = 2.2 * torch.eye(len(prior)).double()
    means[1] = means[1].lerp(means[0], 0.4)
    labels = torch.multinomial(prior, rows, replacement=True, generator=generator)
    points = means[labels] + torch.randn(rows, len(prior), generator=generator)
    return (prior.log() - torch.cdist(points, means).square() / 2).softmax(1), labels


def goal_for(labels, objective, require=()):
    return bind_goal(objective, require, range(int(labels.max()) + 1), labels.bincount())


def counted(rule, p, labels):
    return confusion_matrix(labels, rule.predict(p), p.shape[1])


def test_linear_objectives_get_their_exact_bayes_rule():
    p, labels = calibrated(500)
    for objective, expected in [
        ("accuracy", p.argmax(1)),
        ("balanced_accuracy", (p / labels.bincount()).argmax(1)),
        (Cost(COSTS), (p @ torch.tensor(COSTS).double()).argmin(1)),
    ]:
        assert torch.equal(decision_rule(objective, p, labels).predict(p), expected)


def test_post_hoc_logit_adjustment_matches_the_worked_example():
    p, prior = torch.tensor([2.0, 1, 0]).softmax(0).expand(3, 3), torch.tensor([0.6, 0.3, 0.1])
    scores = decision_rule("mean_recall", p, torch.arange(3), prior=prior).scores(p)[0]
    expected = torch.tensor([2.510826, 2.203973, 2.302585]).double()
    assert torch.allclose(scores - scores[0], expected - expected[0], atol=1e-5)


@pytest.mark.parametrize(
    "objective",
    [
        *("min_recall", "head_tail_recall", "g_mean", "h_mean", "macro_f1", "mcc"),
        "quadratic_kappa",
        lambda c: (c.diagonal() / c.sum(1)).min(),
        lambda c: np.min(np.diag(c) / np.sum(c, axis=1)),
    ],
)
def test_tuning_undoes_a_bias_and_holds_on_new_rows(objective):
    (p, labels), (new_p, new_labels) = calibrated(3000), calibrated(20_000, seed=1)
    goal, bias = goal_for(labels, objective), torch.tensor([1, 6, 0.2, 1])
    rule = tune_rule(goal, (p * bias) / (p * bias).sum(1, keepdim=True), labels)
    tuned = goal.score(counted(rule, (new_p * bias) / (new_p * bias).sum(1, True), new_labels))
    unbiased = [(new_p / torch.tensor(PRIOR) ** power).argmax(1) for power in (0, 0.5, 1)]
    assert tuned > max(goal.score(confusion_matrix(new_labels, y, 4)) for y in unbiased) - 0.025


@pytest.mark.parametrize("objective", ["accuracy", "macro_f1", "min_recall", Cost(COSTS)])
@pytest.mark.parametrize(
    "rules",
    [
        ["recall[3]>=0.95"],
        ["precision[2]>=0.9"],
        ["coverage[*]>=0.15"],
        ["recall[@tail]>=0.9", "precision[0]>=0.9"],
    ],
)
def test_reachable_rules_are_met(objective, rules):
    p, labels = calibrated(2000)
    goal = goal_for(labels, objective, rules)
    rule = tune_rule(goal, p, labels)
    assert not rule.shortfall
    assert (goal.margins(counted(rule, p, labels)) >= 0).all()


def test_a_floor_usually_holds_on_new_rows_without_being_overshot():
    new, recalls = calibrated(20_000, seed=99), []
    for seed in range(12):
        rule = decision_rule("accuracy", *calibrated(2000, seed=seed), require="recall[2]>=0.9")
        recalls.append(recall(counted(rule, *new))[2])
    assert sum(value >= 0.9 for value in recalls) >= 8
    assert np.mean(recalls) < 0.94


def test_with_one_percent_positives_every_cut_off_is_tried():
    p, labels = calibrated(3000, (0.99, 0.01))
    goal = goal_for(labels, lambda c: float(c[1, 1] / (c[1].sum() + c[:, 1].sum())))
    hits = labels[p[:, 1].argsort(descending=True)].cumsum(0)
    best = (hits / (hits[-1] + torch.arange(1, 3001))).max()
    assert goal.score(counted(tune_rule(goal, p, labels), p, labels)).item() == pytest.approx(best)


def test_the_cut_off_lies_in_the_middle_of_a_gap():
    positive = torch.tensor([-9.0, -8, -7, -3, -2, -1]).sigmoid()
    p, labels = torch.stack([1 - positive, positive], 1), torch.tensor([0, 0, 0, 1, 1, 1])
    offsets = decision_rule("macro_f1", p, labels).offsets
    assert (offsets[1] - offsets[0]).item() == pytest.approx(5, abs=1)


@pytest.mark.parametrize("prior", [(0.7, 0.3), PRIOR])
def test_unreachable_rules_give_the_nearest_and_a_warning(prior):
    p, labels = calibrated(2000, prior)
    with pytest.warns(SteadfitWarning, match=r"recall\[\*\]>=0.99.*miss it by"):
        rule = decision_rule("accuracy", p, labels, require="recall[*]>=0.99")
    recalls = recall(counted(rule, p, labels))
    assert rule.shortfall == {"recall[*]>=0.99": pytest.approx(0.99 - recalls.min().item())}
    assert recalls.mean() > recall(confusion_matrix(labels, p.argmax(1), len(prior))).mean()


def test_a_tiny_class_takes_next_to_no_rows_and_does_not_steer():
    p, labels = calibrated(2000, (0.6, 0.3, 0.099, 0.001))
    labels[labels == 3], labels[p[:, 3].argmin()] = 0, 3  # Its one row is out of any rule's reach.
    prior, goal = torch.tensor([0.6, 0.3, 0.099, 0.001]).double(), goal_for(labels, "min_recall")
    rule = tune_rule(goal, p, labels, prior=prior, fixed=torch.arange(4) == 3)
    shifts = rule.offsets + prior.log()
    assert counted(rule, p, labels)[:, 3].sum() <= 2 / len(labels) * counted(rule, p, labels).sum()
    assert shifts[:3].sum().abs() < 1e-9
    assert recall(counted(rule, p, labels))[:3].min() > 0.65


def test_rows_of_weight_zero_have_no_say():
    p, labels = calibrated(1000)
    goal, weights = goal_for(labels, "min_recall"), (torch.arange(2000) < 1000).double()
    padded = tune_rule(goal, p.repeat(2, 1), torch.cat([labels, labels.roll(1)]), weights=weights)
    assert torch.allclose(padded.offsets, tune_rule(goal, p, labels).offsets, atol=1e-3)


@given(
    st.sampled_from(["min_recall", "g_mean", "macro_f1", "mcc", "quadratic_kappa"]),
    st.integers(2, 4),
    st.integers(1, 30),
    st.sampled_from([0, 1, 1000]),
)
def test_tuning_is_repeatable_and_never_ends_below_its_start(objective, classes, rows, sharpness):
    generator = torch.Generator().manual_seed(rows)
    p = (sharpness * torch.randn(rows, classes, generator=generator).double()).softmax(1)
    q = (3 * torch.randn(rows, classes, generator=generator).double()).softmax(1)
    goal = bind_goal(objective, (), range(classes), q.sum(0))
    rule, start = tune_rule(goal, p, q), bayes_rule(goal, q.mean(0))
    assert torch.equal(rule.offsets, tune_rule(goal, p, q).offsets)
    if sharpness:  # With every row tied, rounding picks the class.
        assert goal.score(counted(rule, p, q)) >= goal.score(counted(start, p, q)) - 1e-9


@pytest.mark.parametrize("objective", ["g_mean", Cost(COSTS)])
def test_the_state_survives_safetensors(objective):
    p, labels = calibrated(500)
    rule = decision_rule(objective, p, labels, require="precision[d]>=0.8", classes="abcd")
    assert torch.equal(DecisionRule(**load(save(rule.to_state()))).predict(p), rule.predict(p))


def test_bad_input_is_explained():
    p, labels = calibrated(100)
    with pytest.raises(InputError, match="softmax"):
        decision_rule("accuracy", p.log(), labels)
    with pytest.raises(InputError, match="none of class 'd'"):
        decision_rule("min_recall", p, labels.clamp_max(2), classes="abcd")
    with pytest.raises(InputError, match="4 outputs, but there are 2 class names"):
        decision_rule("min_recall", p, labels, classes="ab")
    with pytest.raises(InputError, match="NaN"):
        decision_rule("min_recall", p * torch.nan, labels)
