"""Problems with over 400 classes, and jobs that outgrow the memory."""

import numpy as np
import pandas as pd
import pytest
import torch

from steadfit import InputError, SteadfitClassifier, SteadfitWarning, load
from steadfit._crowded import CROWDED, compact
from steadfit._learners.effort import EFFORTS
from steadfit._learners.prototypes import LEARNERS
from steadfit._notes import collecting_notes
from steadfit._pipeline import memory
from steadfit._pipeline.figures import assess
from steadfit._pipeline.stacking import CrossFit
from steadfit.noise import corrected_confusion
from steadfit.noise._evidence import gather_evidence
from steadfit.noise._likelihood import joint_log_probs
from steadfit.noise._misfit import Misfit
from steadfit.noise.internal import (
    Combiner,
    Labels,
    NoiseModel,
    Tally,
    as_transition,
    count,
    tally_given,
)
from steadfit.objectives import Cost, confusion_matrix, decision_rule, macro_f1, recall
from steadfit.objectives.internal import bind_goal
from tests.tables import blobs, dataset_of, flip

N_CLASSES = CROWDED + 1
NAMES = np.array([f"k{index:03}" for index in range(N_CLASSES)])


def scores(rows_a_class, gap):
    """Calibrated logits, and the true classes."""
    true = torch.arange(rows_a_class * N_CLASSES) % N_CLASSES
    noise = torch.randn(len(true), N_CLASSES, generator=torch.Generator().manual_seed(0))
    return gap * (gap * torch.eye(N_CLASSES)[true] + noise), true


def held_out_accuracy(frame, true, **options):
    with collecting_notes():
        folds = CrossFit(dataset_of(frame, NAMES[true], **options), EFFORTS["quick"], 0)
        folds.train(LEARNERS)
    return {name: (each.argmax(1).numpy() == true).mean() for name, each in folds.logits.items()}


def test_classes_of_three_rows_are_learnt_stored_small_and_retuned(tmp_path):
    rng, true = np.random.default_rng(0), np.arange(4 * N_CLASSES) % N_CLASSES
    features = rng.normal(size=(len(true), 20))
    features[:, :10] += rng.normal(0, 4, (N_CLASSES, 10))[true]
    features, train = features @ rng.normal(size=(20, 20)), slice(3 * N_CLASSES)
    with pytest.warns(SteadfitWarning, match="Too small to judge"):
        model = SteadfitClassifier(effort="quick").fit(features[train], NAMES[true[train]])
    assert model.score(features[train.stop :], NAMES) > 0.9
    assert any(f"over {CROWDED} classes" in text for text in model.notes_)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (tmp_path / "model" / "model.json").stat().st_size < N_CLASSES**2
    assert loaded.predict_proba(features[5:6]) == pytest.approx(model.predict_proba(features)[5:6])
    assert (loaded.transition_matrix_ == np.eye(N_CLASSES)).all()
    assert loaded._result.performance == model._result.performance
    assert loaded.retune("accuracy")._result.performance.stages == pytest.approx(
        model.retune("accuracy")._result.performance.stages
    )


def test_the_nearest_rows_learn_classes_of_two_clusters():
    rng, cluster = np.random.default_rng(0), np.arange(8 * N_CLASSES) % (2 * N_CLASSES)
    features = rng.normal(0, 5, (2 * N_CLASSES, 8))[cluster] + rng.normal(size=(len(cluster), 8))
    found = held_out_accuracy(features, cluster % N_CLASSES)
    assert found["nearest-rows"] > 0.85 > found["class-means"]


def test_texts_are_learnt_by_their_words():
    rng, true = np.random.default_rng(0), np.arange(3 * N_CLASSES) % N_CLASSES
    words = np.array(["".join(each) for each in rng.choice(list("abcdefghijklmnop"), (3000, 6))])
    texts = [f"please send {words[label]} and {rng.choice(words[500:])}" for label in true]
    assert held_out_accuracy(pd.DataFrame({"text": texts}), true, encoder="none")["centroids"] > 0.9


def test_the_shortlists_likelihood_has_autograds_gradient_and_the_whole_ones_value():
    logits, true = scores(10, 2.0)
    evidence = gather_evidence(logits[None], Labels.of(true, N_CLASSES))
    transition = as_transition(0.2, N_CLASSES)
    free = torch.ones(1).double(), torch.zeros(N_CLASSES).double()
    free = [each.requires_grad_() for each in (*free, evidence.log_transition(transition))]
    joint = joint_log_probs(evidence, evidence.log_true(Combiner(*free)), free[2])
    quick, slopes = Misfit(evidence)(*(each.detach() for each in free))
    torch.testing.assert_close(slopes, torch.autograd.grad(-joint.logsumexp(1).sum(), free))
    whole = (logits.double().softmax(1) * transition.T[true]).sum(1).log().sum()
    assert quick == pytest.approx(-whole.item(), rel=0.01)


def test_flips_are_found_among_crowded_classes():
    logits, true = scores(16, 5.0)
    given = torch.tensor(flip(true.numpy(), 0.2))
    model = NoiseModel(logits[None], Labels.of(given, N_CLASSES))
    transition, source = model.identify()
    noise, found = model.infer(model.fit(transition), source)
    assert noise.flipped == pytest.approx(0.2, abs=0.02)
    assert (found.suggested == true).double().mean() > 0.95
    assert transition.sum(1).numpy() == pytest.approx(1)
    assert found.posterior.sum(1).numpy() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    "objective",
    ["macro_f1", "mcc", "min_recall", "h_mean", "quadratic_kappa", Cost(1 - np.eye(N_CLASSES))],
    ids=lambda each: each if isinstance(each, str) else "cost",
)
def test_sparse_counts_score_as_dense_ones_do(objective):
    logits, true = scores(10, 4.0)
    counts = count(true, logits.argmax(1), N_CLASSES, torch.ones(len(true)))
    rules = ["recall[*]>=0.5", "precision[3]>=0.5"]
    goal = bind_goal(objective, rules, range(N_CLASSES), counts.sum(1)).without([0])
    for figure in (goal.score, goal.slack, goal.margins):
        torch.testing.assert_close(figure(compact(counts)), figure(counts))


def test_sparse_counts_are_corrected_and_given_intervals_as_dense_ones_are():
    logits, true = scores(10, 3.0)
    given, transition = torch.tensor(flip(true.numpy(), 0.2)), as_transition(0.2, N_CLASSES)
    tally = tally_given(Labels.of(given, N_CLASSES), logits.argmax(1), transition)
    whole = corrected_confusion(tally.counts, transition)
    torch.testing.assert_close(tally.confusion, whole, atol=1e-6, rtol=0)
    goal = bind_goal("accuracy", (), range(N_CLASSES), torch.full((N_CLASSES,), 20))
    counts = (15 * torch.eye(N_CLASSES) + 5 * torch.eye(N_CLASSES).roll(7, 1)).double()
    result = assess(goal, Tally(counts), "given")
    assert np.mean(result.recall, 0) == pytest.approx([0.75, 0.57, 0.89], abs=0.015)
    assert result.confusion == (counts / counts.sum()).tolist()


def test_offsets_are_searched_among_crowded_classes():
    logits, true = scores(10, 3.0)
    skewed = (logits + 3 * (torch.arange(N_CLASSES) % 2)).softmax(1)
    rule = decision_rule("macro_f1", skewed, true, require="recall[0]>=0.9")
    before, after = (
        confusion_matrix(true, each, N_CLASSES) for each in (skewed.argmax(1), rule.predict(skewed))
    )
    assert macro_f1(after) > macro_f1(before) + 0.03
    assert recall(after)[0] >= 0.9 > recall(before)[0]


def test_a_job_that_cannot_fit_is_refused_before_training(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1000)
    with pytest.raises(InputError, match=r"200 rows with 2 classes need at least .* a sample"):
        SteadfitClassifier().fit(*blobs([100, 100]))


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_an_allocation_that_fails_in_a_learner_is_explained(allocate, monkeypatch):
    monkeypatch.setattr("steadfit._learners.trees.tree_matrix", lambda _rows: allocate(2**55))
    with pytest.raises(InputError, match="memory ran out while fitting 200 rows"):
        SteadfitClassifier().fit(*blobs([100, 100]))


def test_a_full_gpu_stops_the_fit_with_its_own_remedy(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB.")

    monkeypatch.setattr("steadfit._learners.networks._ramps", fail)
    with pytest.raises(InputError, match=r"GPU's memory ran out.*--device cpu"):
        SteadfitClassifier(noise=0.2).fit(*blobs([100, 100]))


def test_checked_rows_measure_the_noise_among_crowded_classes():
    rng, true = np.random.default_rng(0), np.arange(4 * N_CLASSES) % N_CLASSES
    features = rng.normal(0, 3, (N_CLASSES, 8))[true] + rng.normal(size=(len(true), 8))
    checked = pd.Series(NAMES[true]).where(rng.random(len(true)) < 0.7)
    model = SteadfitClassifier(effort="quick")
    with pytest.warns(SteadfitWarning, match="Too small to judge"):
        model.fit(features, NAMES[flip(true, 0.2)], checked=checked)
    assert model.noise_rate_ == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("transition", [None, as_transition(0.05, N_CLASSES)])
def test_thinning_sparse_counts_widens_the_intervals_of_those_classes_alone(transition):
    goal = bind_goal("accuracy", (), range(N_CLASSES), torch.full((N_CLASSES,), 200))
    counts = (150 * torch.eye(N_CLASSES) + 50 * torch.eye(N_CLASSES).roll(7, 1)).double()
    tally, factors = Tally.of(counts, transition), 1 + 3.0 * (torch.arange(N_CLASSES) % 2).double()
    whole, thinned = (
        np.array(assess(goal, each, "given").recall) for each in (tally, tally.thinned(factors))
    )
    assert thinned[:, 0] == pytest.approx(whole[:, 0], abs=1e-6)
    widening = (thinned[:, 2] - thinned[:, 1]) / (whole[:, 2] - whole[:, 1])
    assert [widening[::2].mean(), widening[1::2].mean()] == pytest.approx([1, 2], rel=0.1)
