"""What a fit may say: measured, agreement or what-if, and when a rule is met."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.claims._problems import _gaussians, _grades
from steadfit import InputError, SteadfitClassifier, SteadfitWarning, load
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._pipeline.decide import decide
from steadfit._pipeline.figures import Figure
from steadfit._pipeline.verdicts import rule_verdicts
from steadfit._report import words
from steadfit._sample import CheckedSample
from steadfit.noise.internal import Labels, NoiseFit
from steadfit.objectives import Cost
from steadfit.objectives.internal import bind_goal
from tests.tables import blobs


def quick(**options):
    return SteadfitClassifier(effort="quick", **options)


def said(model):
    return " ".join(words.context_sentences(model._result) + words.noise_sentences(model._result))


def filled(rows, true):
    return rows.assign(checked=true[rows.index])


@pytest.fixture(scope="module")
def biased():
    """Labellers who call nearly every large row "yes", and the first fit."""
    features, true = blobs([600, 600], gap=2.5)
    frame = pd.DataFrame(features, columns=["a", "b"], index=np.arange(1200) * 3 + 7)
    frame["size"] = np.random.default_rng(1).normal(size=1200)
    true = pd.Series(np.array(["no", "yes"], object)[true], frame.index)
    given = true.where(frame["size"] < 0.2, "yes")
    return frame, given, true, quick().fit(frame, given)


def test_consistent_mistakes_are_not_called_rare_and_a_sample_measures_them(biased, tmp_path):
    frame, given, true, first = biased
    assert first.noise_interval_ is None
    assert "is not measured" in said(first)
    rows = first.to_check(200)
    assert rows["reason"].value_counts().tolist() == [100, 100]
    assert rows.query("reason == 'sample'")[["suggested", "p_wrong"]].isna().all(axis=None)
    second = quick().fit(frame, given, checked=filled(rows, true))
    low, high = second.noise_interval_
    assert low < (given != true).mean() < high < low + 0.15
    assert f"corrected {(given != true)[rows.index].sum()}," in said(second)
    second.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert said(loaded) == said(second)
    assert loaded.retune()._result.performance == second._result.performance
    more = loaded.to_check(50)
    assert (more["round"] == 2).all()
    assert more.index.intersection(rows.index).empty


def test_suspects_alone_measure_nothing_with_or_without_a_record(biased):
    frame, given, true, first = biased
    suspects = filled(first.to_check(400), true).query("reason == 'suspect'")
    for checked in (suspects, suspects["checked"].reindex(frame.index)):
        model = quick().fit(frame, given, checked=checked)
        assert model.noise_interval_ is None
        assert model._result.performance.assessments[0].labels == "given"
        assert "no random sample" in said(model)


def test_a_lists_own_given_labels_count_after_the_source_is_corrected(biased):
    frame, given, true, first = biased
    rows = filled(first.to_check(200), true)
    corrected = given.mask(frame.index.isin(rows.index), true)
    before, after = (quick().fit(frame, y, checked=rows) for y in (given, corrected))
    assert after.noise_interval_ == before.noise_interval_
    with pytest.raises(InputError, match="sorted or renumbered"):
        quick().fit(frame[::-1].set_axis(frame.index), given[::-1], checked=rows)


def test_trusted_rows_teach_and_measure_the_model_and_say_nothing_of_the_labels(biased):
    frame, given, true, first = biased
    trusted = np.arange(1200) < 200
    model = quick().fit(frame, given.mask(trusted), checked=true.where(trusted))
    headline = model._result.performance.assessments[0]
    assert (headline.labels, headline.n_rows, model.noise_interval_) == ("trusted", 200, None)
    score = model.score(frame[~trusted], true[~trusted])
    assert headline.score.low - 0.02 < score < headline.score.high + 0.02
    assert score > first.score(frame[~trusted], true[~trusted]) + 0.05


def test_a_model_that_agrees_with_the_labellers_more_than_with_the_truth_is_said_to(
    biased, monkeypatch
):
    monkeypatch.setattr(
        "steadfit._network.fit._taught", lambda setup, *_: setup
    )  # It would mend them.
    frame, given, true, first = biased
    sample = filled(first.to_check(400), true).query("reason == 'sample'")
    model = quick(noise=0, mode="network").fit(frame, given, checked=sample)
    assert "learnt the labellers' mistakes" in said(model)


def test_a_what_if_makes_no_rule_met_and_a_sample_clears_the_labels():
    rng = np.random.default_rng(0)
    smoker = rng.integers(2, size=600)
    frame = pd.DataFrame({"smoker": smoker, "z": rng.normal(size=600)})
    y = pd.Series(1 * (rng.random(600) < np.where(smoker, 0.85, 0.15)))
    first = quick(require=["recall[1]>=0.9", "precision[1]>=0.9"]).fit(frame, y)
    assert first.noise_rate_ > 0.1
    assert "That is a what-if" in said(first)
    assert {each.status for each in rule_verdicts(first._result)} == {"unproven"}
    second = quick(require="recall[1]>=0.75").fit(frame, y, checked=filled(first.to_check(), y))
    assert second.noise_interval_[0] == second.noise_rate_ == 0
    (verdict,) = rule_verdicts(second._result)
    assert (verdict.status, verdict.labels) == ("met", "given")


def test_a_mere_guess_at_the_noise_does_not_cost_a_rule_its_proof():
    features, labels, new, fresh = (
        each for seed in (20, 1) for each in _grades(np.random.default_rng(seed), 2000)
    )
    model = SteadfitClassifier(require="recall[2]>=0.9").fit(features, labels)
    assert model._result.noise.source == "uncertain"
    assert rule_verdicts(model._result)[0].status == "met"
    assert (model.predict(new)[fresh == 2] == 2).mean() > 0.9


@pytest.fixture(scope="module")
def clean():
    return quick(objective="accuracy", noise=0).fit(*blobs([1200, 400], gap=1.3))


def test_a_floor_gets_the_margin_that_proves_it_and_the_cost_is_told(clean):
    model = clean.retune(require="recall[1]>=0.8")
    (verdict,), (new, labels) = rule_verdicts(model._result), blobs([10, 5000], gap=1.3, seed=1)
    assert verdict.status == "met"
    assert 0.8 < (model.predict(new)[labels == 1] == 1).mean() < 0.9
    assert 0 < model._result.performance.margin_cost < 0.08
    assert "margin on the rules cost" in words.margin_sentences(model._result)[0]


def test_a_class_of_few_rows_gets_a_wide_margin_if_that_is_cheap():
    features, labels = _gaussians(np.random.default_rng(11), 22_000, 0.01)
    model = SteadfitClassifier(require="recall[1]>=0.7", random_state=11)
    model.fit(features[:2000], labels[:2000])
    assert labels[:2000].sum() < 15
    assert rule_verdicts(model._result)[0].status == "met"
    assert model.score(features[2000:], labels[2000:]) > 0.7


def test_a_missed_precision_is_raised_no_further_than_it_needs():
    features, true = blobs([1500, 500], gap=1.2)
    sampled = torch.arange(2000) % 20 == 0
    labels = Labels.of(torch.tensor(true), 2, torch.tensor(true).where(sampled, -1))
    chances = torch.tensor(LogisticRegression().fit(features, true).predict_proba(features))
    rosy = chances.lerp(torch.eye(2)[chances[:, 1].gt(0.25).long()].double(), 0.45)
    noise = NoiseFit("none", torch.eye(2).double(), labels.counts.double() / 2000, None)
    sample = CheckedSample(chances, sampled.double() * 20)
    held = OutOfFold(labels, torch.arange(2000) % 5, noise, chances, chances, rosy, sample=sample)
    goal = bind_goal("balanced_accuracy", "precision[1]>=0.7", "01", labels.counts)
    decision = decide(goal, held, None, None)
    before, after = (true[each == 1].mean() for each in (decision.touching, decision.predictions))
    assert before < 0.65
    assert 0.68 < after < 0.8


def test_no_rule_is_proved_by_giving_up_the_model():
    features, labels = blobs([175, 175], gap=1.6)
    true = pd.Series(labels)
    given = true.where(true.index % 6 > 0, 1 - true)
    checks = filled(quick().fit(features, given).to_check(50), true)
    model = quick(require="recall[0]>=0.9").fit(features, given, checked=checks)
    new, labels = blobs([2000, 2000], gap=1.6, seed=1)
    assert [each.status for each in rule_verdicts(model._result)] == ["unproven"]
    assert (model.predict(new)[labels == 1] == 1).mean() > 0.4


@pytest.mark.parametrize("seed", range(3))
def test_a_precision_that_cannot_be_proved_does_not_silence_its_class(seed):
    model = quick(noise=0, require="precision[1]>=0.7")
    model.fit(*blobs([900, 100], gap=1.8, seed=seed))
    new, _ = blobs([1, 2000], gap=1.8, seed=9)
    assert (model.predict(new) == 1).mean() > 0.15


def test_an_unproven_rule_says_how_many_more_rows_would_prove_it():
    few = quick(objective="accuracy", noise=0, require="recall[1]>=0.9")
    (verdict,) = rule_verdicts(few.fit(*blobs([200, 30], gap=2))._result)
    assert verdict.status == "unproven"
    value = verdict.figure.value
    narrowed = (value - verdict.bound) * (230 / (230 + verdict.rows_needed)) ** 0.5
    assert value - narrowed == pytest.approx(0.9, abs=1e-3)
    assert "more labelled rows should prove it" in words.rule_sentence(verdict)


def test_two_rules_that_clash_are_named_together(clean):
    rules = ["recall[0]>=0.3", "recall[1]>=0.9", "precision[1]>=0.8"]
    with pytest.warns(SteadfitWarning, match=r"^recall\[1\]>=0.9 and precision\[1\]>=0.8 can each"):
        clean.retune(require=rules)


def test_the_baseline_is_not_dragged_down_by_the_users_rules(clean):
    free, ruled = (clean.retune(require=rule) for rule in ((), "recall[1]>=0.999"))
    assert ruled._result.performance.baseline == free._result.performance.baseline


def test_the_baseline_gets_the_same_costs_and_a_cost_reads_as_a_cost(clean):
    result = clean.retune(Cost([[0, 1], [10, 0]]))._result
    score, goal = result.performance.assessments[0].score, result.predictor.goal
    assert result.performance.baseline == pytest.approx(score.value, abs=0.1)
    assert result.performance.stages["trees alone"] < score.value - 0.3
    assert words.span(score, goal) == f"{-score.high:.3g} to {-score.low:.3g}"


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ((0.02, 0.1), "is better by at least 2.0 points, and at most 10.0 points"),
        ((-0.1, -0.02), "is worse by at least 2.0 points, and at most 10.0 points"),
        ((-0.05, 0.01), "apart. The new one is between 5.0 points worse and 1.0 points better"),
        ((0, 0), "the same prediction"),
    ],
)
def test_a_model_is_called_better_only_if_the_whole_interval_says_so(clean, ends, expected):
    gain = Figure(sum(ends) / 2, *ends)
    assert expected in words.gain_sentence(gain, clean._result.predictor.goal)


def test_rarity_makes_no_suspect():
    features, labels = blobs([2970, 30], gap=2)
    issues = quick().fit(features, labels).label_issues_
    assert (issues["p_wrong"][labels == 1] > 0.5).mean() < 0.25
    assert (issues["given"] != issues["suggested"])[issues["p_wrong"] > 0.5].all()


@pytest.mark.parametrize("objective", ["balanced_accuracy", "macro_f1"])
def test_a_stray_label_takes_no_predictions_and_may_be_a_typo(objective):
    features, labels = blobs([1000, 1000], gap=0.4)
    names = np.array(["ordinary", "urgent"], object)[labels]
    names[0] = "urgnet"
    with pytest.warns(SteadfitWarning, match="'urgnet' may be a typo for 'urgent'"):
        model = quick(objective=objective).fit(features[:1000], names[:1000])
    assert (model.predict(features[1000:]) == "urgnet").mean() < 0.02


def test_a_group_that_holds_a_whole_class_is_named():
    features, labels = blobs([60, 60, 60])
    with pytest.raises(InputError, match="one group of 'site'"):
        quick().fit(features, labels, groups=pd.Series(labels, name="site"))
    sites = pd.Series(np.where(labels == 2, "far", (np.arange(180) % 6).astype(str)), name="site")
    with pytest.warns(SteadfitWarning, match=r"class '2' lies in one group of 'site' \('far'\)"):
        quick().fit(features, labels, groups=sites)
