from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.gaussian_process.kernels import Matern
from torch.nn.functional import one_hot

from steadfit import SteadfitClassifier, load
from steadfit._learners import kernel
from steadfit._learners.corrected_kernel import fit_corrected_kernel, from_the_others
from steadfit._learners.correction import Correction
from steadfit._learners.effort import EFFORTS
from steadfit._pipeline.stacking import CrossFit
from steadfit.noise.internal import NoiseFit, stated_transition
from tests.tables import dataset_of, flip


def patches(n_rows, seed=0):
    """Six classes in 150 small patches, and their labels with 30% flipped."""
    rng = np.random.default_rng(seed)
    features, sites = rng.random((n_rows, 3)), np.random.default_rng(9).random((150, 3))
    true = torch.cdist(torch.tensor(features), torch.tensor(sites)).argmin(1).numpy() % 6
    shifts = rng.integers(1, 6, n_rows) * (rng.random(n_rows) < 0.3)
    return features, true, (true + shifts) % 6


def test_each_row_is_estimated_about_as_a_fit_to_the_others_would():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(150, 3, generator=generator).half().float()
    given = one_hot(torch.randint(3, (150,), generator=generator)).float()
    signs, prior = torch.randint(2, (150, 4000), generator=generator) * 2.0 - 1, given.mean(0)
    targets = torch.cat([given - prior, signs], 1)
    centres, solved = kernel.solve(rows, targets, torch.ones(150, 1), 0.3, 150)
    fit = kernel.Kernel(torch.ones(3), centres, solved[:3], prior, probed=solved[3:])
    gram, exact = torch.tensor(Matern(length_scale=3**0.5, nu=1.5)(rows)).float(), []
    for row in range(150):
        rest = torch.arange(150) != row
        ridge = torch.linalg.solve(gram[rest][:, rest] + 0.3 * torch.eye(149), targets[rest, :3])
        exact.append(gram[row, rest] @ ridge + prior)
    errors = from_the_others(fit, rows, given, signs) - torch.stack(exact)
    seen = gram @ solved[:3].T + prior - torch.stack(exact)
    assert errors.abs().mean() < 0.005
    assert seen.abs().mean() > 0.1


def test_it_finds_finer_edges_than_the_kernel_of_the_wrong_labels():
    features, true, given = patches(4500)
    folds = CrossFit(dataset_of(features, given), EFFORTS["standard"], 0)
    noise = NoiseFit("stated", stated_transition(0.3, 6), torch.ones(6).double() / 6, None)
    gains = []
    for at, fold in enumerate(folds.folds[:2]):
        plain, held = kernel.fit_kernel(fold), folds.fold_of == at
        fold = replace(fold, fitted={"kernel": plain}, correction=Correction.of(noise, 4500))
        before, after = (
            (each.logits(folds.inputs.take(held)).argmax(1).numpy() == true[held]).mean()
            for each in (plain, fit_corrected_kernel(fold))
        )
        gains.append(after - before)
    assert np.mean(gains) > 0.01


def test_a_saved_model_gives_the_same_answers_and_keeps_nothing_of_the_judging(tmp_path):
    features, _, given = patches(900)
    model = SteadfitClassifier(noise=0.3).fit(features, given)
    model.save(tmp_path)
    learners = (again := load(tmp_path))._result.predictor.model.learners
    assert "corrected-kernel" in learners
    assert learners["kernel"][0].probed is None
    assert again.predict_proba(features) == pytest.approx(model.predict_proba(features), abs=1e-12)


@pytest.mark.parametrize("boxes", [False, True])
def test_many_classes_get_the_kernel_again_and_the_trees_only_if_those_helped(boxes):
    rng, true = np.random.default_rng(0), np.arange(1800) % 36
    features = rng.normal(0, 1.5, (36, 12))[true] + rng.normal(size=(1800, 12))
    if boxes:  # Sharp edges along two columns.
        features = np.c_[true // 6, true % 6, np.zeros((1800, 4))] + rng.random((1800, 6))
    model = SteadfitClassifier(effort="quick", noise=0.2).fit(features, flip(true, 0.2))
    learners = model._result.predictor.model.learners
    assert "corrected-kernel" in learners
    assert ("corrected-trees" in learners) == boxes
