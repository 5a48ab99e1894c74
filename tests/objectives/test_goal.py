import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from steadfit import InputError
from steadfit.objectives import Cost, HeadTailRecall, QuadraticKappa, Requirement, quadratic_kappa
from steadfit.objectives._bind import bind_goal
from steadfit.objectives._custom import UnsavedFunction
from steadfit.objectives._goal import DESCRIPTIONS
from steadfit.objectives._verdict import rule_figures, verdicts

T = torch.tensor([[50, 6, 4], [8, 20, 2], [4, 3, 3]], dtype=torch.float64) / 100
COSTS = [[0, 1, 1], [2, 0, 1], [10, 5, 0]]


def bound(objective="accuracy", require=(), classes="abc"):
    return bind_goal(objective, require, classes, [60, 30, 10])


@given(
    st.sampled_from(["recall", "precision", "coverage"]),
    st.text(min_size=1) | st.text("[]>=<*@ ,\n1.", min_size=1),
    st.floats(0, 1),
)
def test_any_rule_survives_being_written_and_read(metric, label, floor):
    rule = Requirement(metric, label, floor)
    assert Requirement.parse(str(rule)) == rule
    assert Requirement.parse(f" {metric.upper()} [{label}] >= {floor} ") == rule


@given(
    st.text() | st.from_regex(r"(recall|x)?\[?.?\]?[<>=]{0,3}[-0-9.e%naif]{0,4}", fullmatch=True)
)
def test_any_text_gives_a_valid_rule_or_an_input_error(text):
    try:
        rule = Requirement.parse(text)
    except InputError:
        return
    assert 0 <= (rule.at_most if rule.at_least is None else rule.at_least) <= 1


def test_rule_values_margins_and_batches():
    rules = ["recall[b]>=0.5", "precision[*]>=0.4", "coverage[@tail]>=9%", "recall[@head]>=0.8"]
    goal = bound(require=[*rules, Requirement("recall", ["b", "c"], 0.5)])
    assert goal.rule_values(T).tolist() == pytest.approx([2 / 3, 1 / 3, 0.09, 0.75, 29 / 60])
    assert (goal.margins(T) >= 0).tolist() == [True, False, True, False, False]
    batch = torch.stack([T.T, T]).expand(5, 2, 3, 3)
    assert torch.equal(goal.margins(batch)[4, 1], goal.margins(T))
    assert bound().margins(batch).shape == (5, 2, 0)


@pytest.mark.parametrize(
    ("classes", "rule"),
    [
        ([0.0, 1.0, 2.0], "recall[1]>=0"),
        (np.array([5, -1, 7]), "recall[ -1 ]>=0"),
        (torch.arange(3), Requirement("recall", 1, 0)),
        (["a", True, "c"], "recall[True]>=0"),
        (["1", "01", "c"], "recall[01]>=0"),
        (["a", "x[0]>=5", "c"], "recall[x[0]>=5]>=0"),
        (["a", "*", "c"], Requirement("recall", ["*"], 0)),
    ],
)
def test_awkward_class_names_are_found(classes, rule):
    assert bound(require=rule, classes=classes).rule_values(T).item() == pytest.approx(2 / 3)


def test_costs_follow_the_names_not_the_positions():
    frame = pd.DataFrame(COSTS, index=list("abc"), columns=list("abc"))
    shuffled = frame.loc[list("cab"), list("bca")]
    named = Cost(frame.loc[list("bca"), list("bca")].to_numpy(), classes=list("bca"))
    for cost in (Cost(torch.tensor(COSTS)), Cost(shuffled), named):
        assert bound(cost).score(T).item() == pytest.approx(-0.83)


def test_kappa_follows_the_given_order_or_the_numbers():
    expected = quadratic_kappa(T[[1, 2, 0]][:, [1, 2, 0]])
    assert bound(QuadraticKappa(["b", "c", "a"])).score(T).item() == pytest.approx(expected)
    assert bound("quadratic_kappa", classes=["10", "2", "3"]).score(T).item() == pytest.approx(
        expected
    )


def test_the_default_tail_is_the_rarest_tenth_of_the_judged_classes():
    goal = bind_goal("head_tail_recall", None, range(21), [3, *range(50, 68), 1, 7])
    assert goal.tail == [0, 19]
    assert goal.without([19]).tail == [0, 20]


def test_left_out_classes_leave_worst_cases_and_star_rules_only():
    goal = bound("min_recall", ["recall[*]>=0.5", "recall[c]>=0.5"]).without([2])
    assert goal.score(T).item() == pytest.approx(2 / 3)
    assert goal.rule_values(T).tolist() == pytest.approx([2 / 3, 0.3])
    assert bound("mean_recall").without([2]).score(T).item() == pytest.approx(0.6)
    assert bound("min_recall").without(np.array([False, True, True])).ignored == ()


def test_a_rule_on_an_absent_class_is_not_judged():
    goal, absent = bound(require=["recall[c]>=0.5", "recall[*]>=0.5"]), T.clone()
    absent[2] = 0
    named, every = verdicts(goal, rule_figures(goal, 1000 * absent))
    assert not named.met
    assert "not judged" in str(named)
    assert every.met


@pytest.mark.parametrize(
    "objective",
    [
        *(name for name in DESCRIPTIONS if name != "cost"),
        Cost(COSTS, classes=[3, 1, 2]),
        HeadTailRecall([1]),
        QuadraticKappa([2, 3, 1]),
    ],
)
def test_a_goal_survives_pickling_and_gives_its_arguments_back(objective):
    rules = ["coverage[*]>=0.05", Requirement("recall", [1, 2], 0.4)]
    goal = bound(objective, rules, [1, 2, 3]).without([2])
    loaded = pickle.loads(pickle.dumps(goal))
    assert loaded == goal
    assert loaded.score(T) == goal.score(T)
    assert bound(loaded.objective, loaded.require, [1, 2, 3]).without([2]) == goal


@pytest.mark.parametrize(
    ("function", "differentiable"),
    [
        (lambda c: (c.diagonal() / c.sum(1))[2], True),
        (lambda c: float(c.diag()[2] / c.sum(dim=1)[2]), False),
        (lambda c: np.min(np.diag(c) / np.sum(c, axis=1)), False),
    ],
)
def test_a_function_is_scored_on_batches_and_only_its_name_is_saved(function, differentiable):
    goal = bound(function, "recall[a]>=0.5")
    assert goal.differentiable is differentiable
    assert goal.score(T.expand(2, 3, 3)).tolist() == pytest.approx([0.3, 0.3])
    loaded = replace(goal, objective=UnsavedFunction(goal.name))
    assert (loaded.name, loaded.scorable) == ("<lambda>", False)
    assert loaded.margins(T) == goal.margins(T)
    with pytest.raises(InputError, match="code is never saved"):
        loaded.score(T)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bound("min_recal"), "Did you mean 'min_recall'"),
        (lambda: bound("cost"), "needs a cost matrix"),
        (lambda: bound(Cost(np.eye(2))), "2 x 2, but there are 3 classes"),
        (lambda: Cost(np.ones((2, 3))), "must be square"),
        (lambda: Cost([[0, 1], [1]]), "square of numbers"),
        (lambda: Cost([[0, np.nan], [1, 0]]), "missing or infinite"),
        (lambda: bound(Cost(np.eye(2), classes=["a", "b"])), "leaves out 'c'"),
        (lambda: bound("quadratic_kappa"), "needs the order"),
        (lambda: QuadraticKappa(["a", "a"]), "each once"),
        (lambda: bound(HeadTailRecall(["a", "b", "c"])), "every class"),
        (lambda: bound(lambda c: c.sum(1)), "one number"),
        (lambda: bound(lambda true, predicted: 1), "one confusion matrix"),
        (lambda: bound(require="recall[aa]>=0.9"), "Did you mean 'a'"),
        (lambda: bound(require="recal[a]>=0.9"), "Did you mean 'recall'"),
        (lambda: bound(require="recall[a]>=90"), "write 0.9"),
        (lambda: bound(require="recall[a]<0.9"), "Use >="),
        (lambda: bound(require="recall[a]"), "in quotes"),
        (lambda: bound(require=0.9), "not a rule"),
        (lambda: bound(require="coverage[*]>=0.34"), "contradict"),
        (lambda: bound(require=["coverage[a]>=0.7", "coverage[b]>=0.4"]), "contradict"),
        (lambda: bound(require=["coverage[c]>=0.5", "recall[a]>=0.9"]), "contradict"),
        (lambda: bound(require=["coverage[c]>=0.2", "precision[c]>=0.6"]), "contradict"),
    ],
)
def test_bad_input_is_explained(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_rules_that_can_just_be_met_together_are_accepted():
    goal = bound(require=["coverage[c]>=0.2", "precision[c]>=0.5", "recall[a]>=1"])
    witness = torch.tensor([[0.6, 0, 0], [0, 0.2, 0.1], [0, 0, 0.1]], dtype=torch.float64)
    assert (goal.margins(witness) >= 0).all()


def test_intervals_are_those_of_jeffreys_for_a_proportion():
    from scipy.stats import beta

    counts = torch.tensor([[5.0, 0, 0], [30, 160, 10], [0, 0, 9]]).double()
    goal = bound(require=["recall[a]>=0.9", "recall[b]>=0.9"])
    perfect, missed = verdicts(goal, rule_figures(goal, counts))
    assert (perfect.value, perfect.met) == (1, False)  # Five rows prove no such floor.
    assert (missed.met, missed.margin) == (False, pytest.approx(-0.1))
    assert perfect.interval == pytest.approx((beta.ppf(0.05, 5.5, 0.5), 1), abs=0.08)
    assert missed.interval == pytest.approx(beta.ppf([0.05, 0.95], 160.5, 40.5), abs=0.015)


@pytest.mark.parametrize(("hits", "misses"), [(5, 0), (13, 0), (28, 2), (160, 40)])
def test_a_rules_bound_is_that_of_clopper_and_pearson(hits, misses):
    from scipy.stats import binomtest

    counts = torch.tensor([[hits, misses, 0], [30, 160, 10], [0, 0, 9]]).double()
    exact = binomtest(hits, hits + misses, alternative="greater").proportion_ci(0.9).low
    found = rule_figures(bound(require="recall[a]>=0.9"), counts)[0, 3]
    assert 1 - found == pytest.approx(1 - exact, rel=0.15)
