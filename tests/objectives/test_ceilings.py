"""Rules that bound a metric from above."""

import numpy as np
import pytest
import torch

from steadfit import InputError, SteadfitClassifier, load
from steadfit._pipeline.verdicts import rule_verdicts
from steadfit._report.words import rule_sentence
from steadfit.objectives import Requirement, decision_rule
from steadfit.objectives.internal import bind_goal, verdicts
from tests.tables import blobs, flip


def test_a_ceiling_reads_back_also_for_a_class_with_such_a_sign():
    rule = Requirement.parse("coverage[<=50K] ≤ 10%")
    assert rule == Requirement("coverage", "<=50K", at_most=0.1) == Requirement.parse(str(rule))
    with pytest.raises(InputError, match="two rules"):
        Requirement("recall", "a", 0.1, at_most=0.2)


def test_margins_and_verdicts_by_hand():
    goal = bind_goal("accuracy", ["coverage[b]<=0.25", "coverage[*]<=0.78"], "ab", [1, 1])
    confusion = torch.tensor([[0.5, 0.0], [0.3, 0.2]]).double()
    assert goal.margins(confusion).tolist() == pytest.approx([0.05, -0.02])
    figures = torch.tensor([[0.8, 0.7, 0.85, 0.74], [0.1, 0.05, 0.2, 0.06]]).double()
    first, second = verdicts(goal, figures)
    assert (first.value, first.margin, *first.interval) == pytest.approx((0.2, 0.05, 0.15, 0.3))
    assert (first.status, second.status) == ("unproven", "missed")
    figures[0, 3] = 0.76
    assert str(verdicts(goal, figures)[0]) == "coverage[b]<=0.25: met with 90% confidence, at 0.200"


@pytest.mark.parametrize("rules", [["coverage[*]<=0.4"], ["coverage[a]<=0.1", "recall[a]>=0.9"]])
def test_ceilings_that_no_classifier_can_meet_are_refused(rules):
    with pytest.raises(InputError, match="contradict"):
        bind_goal("accuracy", rules, "ab", [3, 7])


def test_the_rule_flags_the_likeliest_rows_up_to_the_ceiling():
    generator = torch.Generator().manual_seed(0)
    chances = torch.rand(5000, generator=generator).double() ** 3
    p, labels = (
        torch.stack([1 - chances, chances], 1),
        chances.bernoulli(generator=generator).long(),
    )
    flagged = (
        decision_rule("balanced_accuracy", p, labels, require="coverage[1]<=0.1").predict(p) == 1
    )
    assert 0.085 < flagged.double().mean() <= 0.1
    assert chances[flagged].min() > chances[~flagged].max()


@pytest.mark.parametrize("evidence", ["given", "checked", "stated"])
def test_a_ceiling_that_is_called_met_holds_on_fresh_rows(evidence, tmp_path):
    (X, true), (new, _) = blobs([1300, 500, 200], gap=1.5), blobs([6500, 2500, 1000], 1.5, seed=1)
    noise, checked = (
        0.1 if evidence == "stated" else "auto",
        np.where(np.arange(2000) < 200, true, np.nan),
    )
    model = SteadfitClassifier(require="coverage[2]<=0.1", noise=noise, effort="quick")
    model.fit(X, flip(true, 0.1), checked=checked if evidence == "checked" else None).save(tmp_path)
    (verdict,) = rule_verdicts((again := load(tmp_path))._result)
    assert (verdict.status, again.require[0].at_most) == ("met", 0.1)
    assert verdict.figure.value < verdict.bound <= 0.1
    assert verdict.bound == rule_verdicts(model._result)[0].bound < verdict.figure.high
    assert f"at most {verdict.bound:.1%} with 90% confidence" in rule_sentence(verdict)
    assert 0.06 < np.mean(model.predict(new) == 2) <= 0.1
