from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_t
from torch.nn.functional import one_hot

from steadfit._learners import corrected_mixture
from steadfit._learners.corrected_mixture import fit_corrected_mixture
from steadfit._learners.correction import Correction
from steadfit._learners.effort import EFFORTS
from steadfit._learners.learner import Constant
from steadfit._pipeline.stacking import CrossFit
from steadfit.noise.internal import NoiseFit, stated_transition
from tests.tables import dataset_of


def second_round(features, given, n_classes, rate):
    folds = CrossFit(dataset_of(features, given), EFFORTS["standard"], 0)
    prior = torch.ones(n_classes).double() / n_classes
    noise = NoiseFit("stated", stated_transition(rate, n_classes), prior, None)
    return folds, replace(folds.folds[0], correction=Correction.of(noise, len(given)))


def test_the_densities_are_scipys_with_a_shape_borrowed_from_the_other_classes():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], [200, 15])
    rows = (rng.normal(size=(2, 3, 3))[labels] @ rng.normal(size=(215, 3, 1)))[..., 0]
    rows += labels[:, None]
    own = [rows[labels == label] for label in (0, 1)]
    scatters = [np.cov(each.T, bias=True) * len(each) for each in own]
    expected = [
        multivariate_t(each.mean(0), (scatter + 13 * sum(scatters) / 215) / (len(each) + 13), 8)
        .logpdf(rows) + np.log(len(each))
        for each, scatter in zip(own, scatters, strict=True)
    ]  # fmt: skip
    rows, shares = torch.tensor(rows).float(), one_hot(torch.tensor(labels)).float()
    fit = corrected_mixture._clusters(torch.arange(3), rows, shares, torch.zeros(3))
    odds = fit.log_densities(rows).diff(dim=1)[:, 0]
    assert odds.numpy() == pytest.approx(expected[1] - expected[0], abs=0.02)


def test_flipped_labels_stop_counting(monkeypatch):
    """The classes share their centre and differ in shape, which flips blur."""
    rng = np.random.default_rng(0)
    true = rng.integers(3, size=1500)
    features = rng.normal(size=(1500, 3)) * (0.2 + 2 * np.eye(3))[true]
    given = (true + rng.integers(1, 3, 1500) * (rng.random(1500) < 0.4)) % 3
    folds, fold = second_round(features, given, 3, 0.4)
    held = folds.fold_of == 0

    def loss():
        logits = fit_corrected_mixture(fold).logits(folds.inputs.take(held))
        return float(torch.nn.functional.cross_entropy(logits, torch.tensor(true[held])))

    corrected = loss()
    monkeypatch.setattr(corrected_mixture, "_EM_STEPS", 0)
    assert corrected < 0.75 * loss()


def test_copied_and_constant_columns_and_an_absent_class_do_no_harm():
    rng = np.random.default_rng(0)
    given = np.r_[rng.integers(2, size=299), 2]
    signal = rng.normal(4 * given)
    features = pd.DataFrame({"a": signal, "copy": signal, "flag": given == 1})
    folds, fold = second_round(features, given, 3, 0.1)
    fold = replace(folds.folds[folds.fold_of[-1]], correction=fold.correction)
    logits = fit_corrected_mixture(fold).logits(folds.inputs)
    assert logits.isfinite().all()
    assert (logits.argmax(1).numpy() == given)[:-1].all()


def test_a_fold_in_which_no_column_varies_learns_nothing():
    folds, fold = second_round(np.eye(100, 1), np.arange(100) % 2, 2, 0.1)
    fold = replace(folds.folds[folds.fold_of[0]], correction=fold.correction)
    assert isinstance(fit_corrected_mixture(fold), Constant)
