from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import RidgeCV

from steadfit.noise import flip_labels
from steadfit.noise._transition import forward_corrected_loss
from steadfit.pipeline._blend_mode import CrossFit
from steadfit.pipeline._fit_kernel import _PENALTIES, ridge
from steadfit.pipeline._fit_networks import fit_co_taught_networks, fit_networks
from steadfit.pipeline._fit_trees import corrected_objective, fit_trees
from steadfit.pipeline._recipe import Recipe
from steadfit.pipeline._task import prepare
from tests.tables import blobs

PAIR = torch.tensor([[0.7, 0.3], [0.0, 1.0]]).double()


@pytest.fixture(scope="module")
def one_way():
    """A fold's lesson in which 30% of class 0 is labelled 1, and clean rows to test on."""
    features, true = blobs([900, 600], gap=4)
    features = np.c_[features, np.random.default_rng(1).normal(size=(1500, 4))]
    given = flip_labels(torch.tensor(true), PAIR, generator=torch.Generator().manual_seed(0)).labels
    frame = pd.DataFrame(features).add_prefix("x")
    folds = CrossFit(prepare(frame, given.numpy(), Recipe(effort="quick")))
    return folds._lesson(0), folds.rows.inputs.take((folds.folds == 0) & (true == 0))


def knowing_the_noise(lesson, **earlier):
    return replace(lesson, transition=PAIR, prior=torch.tensor([0.6, 0.4]), earlier=earlier)


def share_of_class_0(learner, inputs):
    return learner.logits(inputs).softmax(1)[:, 0].mean()


def test_ridge_equals_scikit_learns_leave_one_out_choice():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 20))
    targets = features @ rng.normal(size=(20, 3)) + 2 * rng.normal(size=(60, 3))
    reference = RidgeCV(alphas=_PENALTIES, fit_intercept=False).fit(features, targets)
    assert reference.alpha_ not in (_PENALTIES[0], _PENALTIES[-1])
    solution = ridge(torch.tensor(features), torch.tensor(targets))
    assert solution.numpy() == pytest.approx(reference.coef_.T)


def test_the_corrected_gradient_equals_autograds(one_way):
    rows = one_way[0].train
    scores = torch.randn(len(rows), 2, dtype=torch.float64, requires_grad=True)
    forward_corrected_loss(scores, rows.labels, PAIR).sum().backward()
    gradient, _ = corrected_objective(rows, PAIR)(scores.detach().numpy(), None)
    assert gradient == pytest.approx(scores.grad.numpy(), abs=1e-3)


def test_plain_trees_absorb_flips_and_corrected_trees_do_not(one_way):
    lesson, class_0 = one_way
    plain, corrected = (fit_trees(each) for each in (lesson, knowing_the_noise(lesson)))
    assert share_of_class_0(plain, class_0) < 0.75
    assert share_of_class_0(corrected, class_0) > share_of_class_0(plain, class_0) + 0.12


def test_plain_networks_absorb_flips_and_co_taught_ones_do_not(one_way):
    lesson, class_0 = one_way
    plain = fit_networks(lesson)
    taught = fit_co_taught_networks(knowing_the_noise(lesson, networks=plain))
    assert share_of_class_0(plain, class_0) < 0.85
    assert share_of_class_0(taught, class_0) > 0.92


def test_the_columns_that_trees_use_weigh_most(one_way):
    lesson = one_way[0]
    relevance = replace(lesson, earlier={"trees": fit_trees(lesson)}).relevance
    assert relevance[:2].min() > relevance[2:].max()
    assert relevance.square().mean() == pytest.approx(1, abs=1e-5)
