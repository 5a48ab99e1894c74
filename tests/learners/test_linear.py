from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load, save
from scipy import sparse
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from steadfit import SteadfitClassifier
from steadfit._data.encoded import Encoded
from steadfit._learners import linear
from steadfit._learners.correction import Correction
from steadfit._learners.effort import EFFORTS
from steadfit._learners.fold import Fold, Inputs, Subset
from steadfit._learners.linear import Linear, fit_linear
from steadfit._learners.scaling import Scaling
from steadfit.noise.internal import NoiseFit

WIDTH = 5000


def encode(n_rows, *, embedding=4, text=True):
    """Three classes. Each favours ten of the n-grams, and shifts one number and the embeddings."""
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=n_rows)
    present = np.zeros((n_rows, WIDTH), np.float32)
    favoured = np.arange(100) // 10 == labels[:, None]
    present[:, ::50] = rng.random((n_rows, 100)) < np.where(favoured, 0.3, 0.05)
    numbers = rng.normal(labels[:, None] / 2)
    embeddings = rng.normal(np.eye(3, embedding)[labels]).astype(np.float32)
    ngrams = sparse.csr_matrix(present) if text else None
    return Encoded(numbers, np.zeros((n_rows, 0), np.int32), embeddings, ngrams), labels


def teach(encoded, labels, *, weights=None, spare=0, n_classes=3):
    scaling, rows = Scaling.fit(encoded), np.arange(len(labels))
    weights = np.ones(len(labels)) if weights is None else weights
    inputs = Inputs(pd.DataFrame(index=range(len(encoded))), encoded, scaling.dense(encoded))
    whole = Subset(inputs, torch.tensor(labels), torch.tensor(weights))
    train = whole.take(rows[spare:])
    validation = whole.take(rows[:spare]) if spare else train
    return Fold(train, validation, None, None, np.arange(n_classes), scaling, EFFORTS["quick"], 0)


@pytest.mark.parametrize(("embedding", "text"), [(4, True), (0, True), (4, False), (0, False)])
@pytest.mark.parametrize(("steps", "tolerance"), [(linear._LEAST_STEPS, 0.03), (3000, 0.004)])
def test_it_finds_scikit_learns_weighted_answer(monkeypatch, embedding, text, steps, tolerance):
    monkeypatch.setattr(linear, "_LEAST_STEPS", steps)
    encoded, labels = encode(400, embedding=embedding, text=text)
    weights = np.random.default_rng(1).exponential(size=400)
    fold = teach(encoded, labels, weights=weights)
    dense = fold.train.source.take(fold.train.rows).dense.numpy()
    blocks = [dense / max(dense.var(0).sum(), 1) ** 0.5]
    blocks += [TfidfTransformer().fit_transform(encoded.ngrams[:, ::50]).toarray()] if text else []
    features = np.hstack(blocks).astype(float)
    reference = LogisticRegression(C=1 / linear._UNVALIDATED_PENALTY, tol=1e-8, max_iter=999)
    expected = reference.fit(features, labels, weights).predict_proba(features)
    found = fit_linear(fold).logits(fold.train.source.take(fold.train.rows)).softmax(1).numpy()
    assert np.abs(found - expected).mean() < tolerance


def test_wrong_labels_raise_the_penalty():
    encoded, labels = encode(1200, embedding=0)
    rng = np.random.default_rng(1)
    encoded = replace(encoded, numbers=np.zeros((1200, 0)))
    labels = (encoded.ngrams @ rng.normal(size=(WIDTH, 3))).argmax(1)
    noisy = np.where(rng.random(1200) < 0.6, rng.integers(3, size=1200), labels)
    clean_size, noisy_size = (
        fit_linear(teach(encoded, each, spare=300)).ngram_weights.float().norm()
        for each in (labels, noisy)
    )
    assert clean_size > 4 * noisy_size


def test_through_the_transition_matrix_it_learns_the_true_class():
    rng = np.random.default_rng(0)
    true = 1 * (rng.random(6000) < 0.2)
    given = np.where(rng.random(6000) < 0.3, 1, true)  # Only the common class is ever flipped.
    encoded = replace(
        encode(6000, embedding=0, text=False)[0], numbers=rng.normal(2 * true)[:, None]
    )
    noise = NoiseFit("stated", torch.tensor([[0.7, 0.3], [0, 1]]), torch.tensor([0.8, 0.2]), None)
    fold, chances = teach(encoded, given, n_classes=2), expit(2 * encoded.numbers - 2 - np.log(4))
    plain, corrected = (
        np.abs(fit_linear(each).logits(fold.train.source).softmax(1)[:, 1:].numpy() - chances)
        for each in (fold, replace(fold, correction=Correction.of(noise, 6000)))
    )
    assert corrected.mean() < 0.03 < 0.2 < plain.mean()


def test_twenty_rows_of_a_rare_class_are_enough_to_rank_nearly_as_well_as_can_be():
    gaps = []
    for seed in range(4):
        labels = 1 * (np.arange(6000) % 100 == 0)
        features = np.random.default_rng(seed).normal(1.8 * np.outer(labels, [1, 0, 0, 0]))
        model = SteadfitClassifier(effort="quick").fit(features[:2000], labels[:2000])
        scores = features[2000:, 0], model.predict_proba(features[2000:])[:, 1]
        gaps.append(np.subtract(*(roc_auc_score(labels[2000:], each) for each in scores)))
    assert np.mean(gaps) < 0.025


def test_empty_texts_leave_nothing_to_learn():
    encoded, labels = encode(50, embedding=0)
    empty = replace(encoded, ngrams=sparse.csr_matrix((50, WIDTH), dtype=np.float32))
    assert fit_linear(teach(empty, labels)).kind == "constant"
    learner = fit_linear(teach(encoded, labels))
    assert learner.logits(teach(empty, labels).train.source).isfinite().all()


def test_an_absent_class_keeps_its_column_and_is_unlikely():
    encoded, labels = encode(200)
    fold = teach(encoded, labels + 1, spare=40, n_classes=5)
    logits = fit_linear(fold).logits(fold.train.source.take(fold.train.rows))
    assert logits.shape == (160, 5)
    assert logits.isfinite().all()
    assert logits.softmax(1)[:, [0, 4]].max() < 0.05
    assert (logits.argmax(1) == fold.train.labels).double().mean() > 0.8


def test_the_same_seed_and_the_saved_state_give_the_same_logits():
    fold = teach(*encode(600), spare=60)
    inputs, learner = fold.train.source.take(fold.train.rows), fit_linear(fold)
    logits = learner.logits(inputs)
    assert logits.dtype == torch.float64
    assert torch.equal(fit_linear(fold).logits(inputs), logits)
    assert torch.equal(Linear.from_state(load(save(learner.state()))).logits(inputs), logits)
    torch.testing.assert_close(learner.logits(inputs.take(slice(7, 8))), logits[7:8])


def test_only_recurring_ngrams_are_stored_and_the_commonest_first(monkeypatch):
    encoded, labels = encode(300)
    once = sparse.csr_matrix(([1.0], ([0], [7])), shape=(300, WIDTH), dtype=np.float32)
    fold = teach(replace(encoded, ngrams=encoded.ngrams + once), labels)
    assert fit_linear(fold).vocabulary.tolist() == list(range(0, WIDTH, 50))
    monkeypatch.setattr(linear, "_MOST_NGRAM_WEIGHTS", 90)
    assert fit_linear(fold).vocabulary.tolist() == list(range(0, 1500, 50))
