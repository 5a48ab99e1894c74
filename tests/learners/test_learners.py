from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV

from benchmarks.ablation import _through_train
from steadfit._learners import kernel, mixture, neighbours
from steadfit._learners.correction import Correction
from steadfit._learners.effort import EFFORTS
from steadfit._learners.networks import fit_networks
from steadfit._learners.trees import corrected_objective, fit_trees
from steadfit._notes import collecting_notes
from steadfit._pipeline.stacking import CrossFit
from steadfit.noise import flip_labels
from steadfit.noise._transition import forward_corrected_loss
from steadfit.noise.internal import NoiseFit
from tests.tables import blobs, dataset_of

PAIR = torch.tensor([[0.7, 0.3], [0.0, 1.0]]).double()


@pytest.fixture(scope="module")
def one_way():
    """A fold in which 30% of class 0 is labelled 1, and clean rows to test on."""
    features, true = blobs([900, 600], gap=4)
    features = np.c_[features, np.random.default_rng(1).normal(size=(1500, 4))]
    given = flip_labels(torch.tensor(true), PAIR, generator=torch.Generator().manual_seed(0)).labels
    return first_fold(features, given.numpy(), true == 0)


def first_fold(features, given, wanted):
    folds = CrossFit(dataset_of(features, given), EFFORTS["quick"], 0)
    return folds.folds[0], folds.inputs.take((folds.fold_of == 0) & wanted)


def knowing_the_noise(fold):
    correction = Correction.of(
        NoiseFit("stated", PAIR, torch.tensor([0.6, 0.4]).double(), None), len(fold.train)
    )
    return replace(fold, correction=correction)


def share_of_class_0(learner, inputs):
    return learner.logits(inputs).softmax(1)[:, 0].mean()


def test_the_penalty_equals_scikit_learns_leave_one_out_choice():
    rng = np.random.default_rng(0)
    features, penalties = rng.normal(size=(60, 20)), kernel._PENALTIES
    targets = features @ rng.normal(size=(20, 3)) + rng.normal(size=(60, 3))
    reference = RidgeCV(alphas=penalties, fit_intercept=False).fit(features, targets)
    assert reference.alpha_ not in (penalties[0], penalties[-1])
    gram = torch.tensor(features @ features.T)
    assert kernel.best_penalty(*torch.linalg.eigh(gram), torch.tensor(targets)) == reference.alpha_


def test_both_kernel_solvers_equal_scikit_learns_weighted_answer():
    generator = torch.Generator().manual_seed(0)
    rows, targets = torch.randn(2, 90, 3, generator=generator)
    weights = 0.2 + 2 * torch.rand(90, generator=generator)
    gram = Matern(length_scale=3**0.5, nu=1.5)(rows)
    reference = KernelRidge(0.5, kernel="precomputed").fit(gram, targets, weights).predict(gram)
    problem = rows, targets, weights.sqrt()[:, None], 0.5
    assert gram @ kernel.solve_exactly(*problem).numpy() == pytest.approx(reference, abs=1e-3)
    through_all = kernel.solve_through(rows, *problem)
    assert gram @ through_all.numpy() == pytest.approx(reference, abs=0.01)


def test_the_degrees_of_freedom_are_the_trace_of_the_hat_matrix():
    gram = Matern(nu=1.5)(np.random.default_rng(0).normal(size=(40, 3)))
    hat = KernelRidge(0.5, kernel="precomputed").fit(gram, np.eye(40)).predict(gram)
    spectrum = torch.tensor(np.linalg.eigvalsh(gram))
    assert kernel.degrees_of_freedom(spectrum, 0.5) == pytest.approx(hat.trace())


@pytest.mark.parametrize("smooth", [True, False])
def test_only_an_intricate_fit_keeps_every_row_as_a_centre(smooth):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(1500, 8))
    scores = features[:, 0] + rng.normal(size=1500) if smooth else (features**2).sum(1)
    fold, _ = first_fold(features, (scores > np.median(scores)).astype(int), True)
    fold = replace(fold, effort=EFFORTS["quick"])
    assert len(kernel.fit_kernel(fold).centres) == (280 if smooth else len(fold.rows))


def test_a_matrix_that_rounding_has_spoilt_is_solved_with_a_larger_penalty():
    gram, targets = torch.tensor([[1, 1.05], [1.05, 1]]), torch.ones(2, 1)
    with collecting_notes() as notes:
        solution = kernel._solve(gram.clone, targets, 0.01)
    assert solution[:, 0].tolist() == pytest.approx([1 / 2.16] * 2, rel=1e-4)
    assert "larger penalty" in next(iter(notes))


def test_the_kernel_stretches_the_direction_that_matters():
    features = np.random.default_rng(0).normal(size=(900, 6))
    labels = (features[:, 0] + features[:, 1] > 0).astype(int)
    metric = kernel.fit_kernel(first_fold(features, labels, True)[0]).metric
    along, across = (torch.tensor([1.0, sign, 0, 0, 0, 0]) @ metric for sign in (1, -1))
    assert along.norm() > 1.5 * across.norm()


def test_the_corrected_gradients_equal_autograds(one_way):
    rows, even = (
        one_way[0].train,
        Correction.of(NoiseFit("stated", PAIR, torch.tensor([0.5, 0.5]).double(), None), 1000),
    )
    scores = torch.randn(len(rows), 2, dtype=torch.float64, requires_grad=True)

    def gradient(losses):
        return torch.autograd.grad(losses.sum(), scores)[0].numpy()

    forward = gradient(forward_corrected_loss(scores, rows.labels, PAIR))
    assert gradient(even.loss(scores, rows.labels)) == pytest.approx(forward, abs=1e-3)
    leaning = Correction.of(NoiseFit("stated", PAIR, torch.tensor([0.9, 0.1]).double(), None), 1000)
    for_trees, _ = corrected_objective(rows, leaning)(scores.detach().numpy(), None)
    assert for_trees == pytest.approx(gradient(leaning.loss(scores, rows.labels)), abs=1e-4)


def test_weighing_the_classes_leaves_the_true_probabilities_at_rest():
    true = torch.tensor([0.7, 0.3]).double()
    correction = Correction.of(
        NoiseFit("stated", PAIR, torch.tensor([0.9, 0.1]).double(), None), 1000
    )
    scores = (true.log() + correction.log_weights).requires_grad_()
    (correction.loss(scores.expand(2, 2), torch.arange(2)) @ (true @ PAIR)).backward()
    assert scores.grad.abs().max() < 1e-5
    assert correction.log_weights.diff().exp().item() == pytest.approx(3)


def test_plain_trees_absorb_flips_and_corrected_trees_do_not(one_way):
    fold, class_0 = one_way
    plain, corrected = (fit_trees(each) for each in (fold, knowing_the_noise(fold)))
    assert share_of_class_0(plain, class_0) < 0.75
    assert share_of_class_0(corrected, class_0) > share_of_class_0(plain, class_0) + 0.12


@pytest.mark.parametrize(("n_classes", "n_rounds"), [(10, 10), (30, 10), (60, 5), (100, 3)])
def test_many_classes_share_a_fixed_number_of_trees(n_classes, n_rounds, monkeypatch):
    monkeypatch.setattr("steadfit._learners.trees._MOST_ROUNDS", 0.1)
    true = np.arange(n_classes).repeat(40)
    fold, _ = first_fold(true[:, None] + np.zeros(1), true, True)
    with collecting_notes() as notes:
        trees = fit_trees(replace(fold, effort=fold.effort._replace(tree_rate=0.01)))
    assert trees.booster.current_iteration() == n_rounds
    assert any("still improving" in text for text in notes)


def test_plain_networks_absorb_flips_and_corrected_ones_do_not(one_way):
    fold, class_0 = one_way
    fold = replace(fold, effort=EFFORTS["thorough"]._replace(width=32))
    assert share_of_class_0(fit_networks(fold), class_0) < 0.85
    assert share_of_class_0(fit_networks(knowing_the_noise(fold)), class_0) > 0.92


@pytest.mark.parametrize("corrected", [False, True])
def test_the_networks_take_the_steps_of_train_and_leave_the_generators_alone(one_way, corrected):
    fold = replace(one_way[0], effort=EFFORTS["standard"]._replace(width=32, peers=2, steps=40))
    weights = torch.rand(len(fold.train)).double().round(decimals=1)  # Some are 0.
    fold = replace(fold, train=replace(fold.train, weights=weights))
    fold, before = knowing_the_noise(fold) if corrected else fold, torch.get_rng_state()
    own = fit_networks(fold).state()
    assert torch.get_rng_state().equal(before)
    torch.testing.assert_close(own, _through_train(fold).state(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "learner", [*mixture.LEARNERS, *neighbours.LEARNERS], ids=lambda each: each.name
)
def test_on_wide_rows_clusters_outvote_a_consistent_mistake(learner, one_way):
    rng, true = np.random.default_rng(0), np.arange(450) % 2
    features = rng.normal(size=(450, 60)) + 1.2 * true[:, None]
    misled = (true == 0) & (features[:, 0] > 0.7)
    fold, inputs = first_fold(features, np.where(misled, 1, true), misled)
    assert (learner.fit(fold).logits(inputs).argmax(1) == 0).double().mean() > 0.85
    assert learner.applies(fold)
    assert not learner.applies(one_way[0])


def test_the_columns_that_trees_use_weigh_most(one_way):
    fold = one_way[0]
    column_weights = replace(fold, gains=fit_trees(fold).gains()).column_weights
    assert column_weights[:2].min() > column_weights[2:].max()
    assert column_weights.square().mean() == pytest.approx(1, abs=1e-5)


def test_among_far_more_columns_than_rows_trees_keep_the_telling_one():
    features, labels = np.random.default_rng(0).normal(size=(90, 1200)), np.arange(90) % 2
    features[:, 1100] += 6 * labels
    with collecting_notes() as notes:
        fold, ones = first_fold(features, labels, labels == 1)
        trees = fit_trees(fold)
    assert any("far outnumber the rows" in text for text in notes)
    assert (int(trees.kept.sum()), trees.gains().argmax()) == (1000, 1100)
    stored = type(trees).from_state(trees.state())
    assert (stored.logits(ones).argmax(1) == 1).double().mean() > 0.9
