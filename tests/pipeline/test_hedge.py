"""On text, the self-training learner gets a share of the stack whatever the labels say."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from steadfit import SteadfitClassifier
from steadfit._learners import self_training
from steadfit._learners.effort import EFFORTS
from steadfit._pipeline.stacking import CrossFit
from steadfit.noise.internal import Labels, NoiseModel
from tests.tables import dataset_of, flip

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")


def ruled(n_rows, seed=0):
    """Texts on two topics, and a rule that takes the first for the second if it has one word."""
    rng, letters = np.random.default_rng(seed), np.random.default_rng(0)
    words = np.array(["".join(letters.choice(list("abcdefghijklmnop"), 6)) for _ in range(60)])
    true, has_word = np.arange(n_rows) % 2, rng.random(n_rows) < 0.25
    on_topic = rng.random((n_rows, 12)) < 0.9
    picked = rng.integers(30, size=(n_rows, 12)) + 30 * (true[:, None] == on_topic)
    texts = [
        " ".join(row) + " zz" * int(has) for row, has in zip(words[picked], has_word, strict=True)
    ]
    return pd.DataFrame({"text": texts}), true | has_word, true


def quick(**options):
    return SteadfitClassifier(effort="quick", encoder="none", **options)


@pytest.fixture
def shares(monkeypatch):
    """The shares that fits have asked for."""
    asked, hedged = [], NoiseModel.hedged

    def spy(*arguments):
        asked.append(arguments[-1])
        return hedged(*arguments)

    monkeypatch.setattr(NoiseModel, "hedged", spy)
    return asked


def test_it_is_the_geometric_mean_and_each_fold_is_judged_by_the_others():
    generator, true = torch.Generator().manual_seed(0), torch.arange(300) % 3
    logits = torch.randn(2, 300, 3, generator=generator) + 2 * torch.eye(3)[true]
    folds, transition = torch.arange(300) // 100, 0.7 * torch.eye(3).double() + 0.1

    def both(given):
        model = NoiseModel(logits, Labels.of(given, 3))
        stack = model.fit(transition)
        return model, stack, *model.hedged(stack, model.cross_fit(stack, folds), folds, 1, 0.25)

    model, stack, hedged, cross_fitted = both(given := torch.tensor(flip(true.numpy(), 0.2)))
    alone, log_probs = (
        NoiseModel(logits[1:], model.labels).calibrate(transition),
        model.evidence.log_probs,
    )
    product = stack.log_true(log_probs).exp() ** 0.75 * alone.log_true(log_probs[1:]).exp() ** 0.25
    expected = product / product.sum(1, keepdim=True)
    assert hedged.log_true(log_probs).exp().numpy() == pytest.approx(expected.numpy())
    assert (cross_fitted - expected).abs().mean() < 0.03

    moved = (both(given.where(folds > 0, 0))[-1] - cross_fitted).abs()
    assert moved[folds == 0].max() < 0.01 < 0.05 < moved[folds > 0].mean()


def test_the_model_and_its_figures_follow_a_learner_that_does_not_repeat_the_mistakes():
    texts, given, true = ruled(600)
    folds = CrossFit(dataset_of(texts, given, encoder="none"), EFFORTS["quick"], 0)
    noise = torch.randn(2, 600, 2, generator=torch.Generator().manual_seed(0))
    for name, labels, own in zip(("linear", "self-training"), (given, true), noise, strict=True):
        folds.logits[name], folds.fitted[name] = 3 * torch.eye(2)[labels] + own, []
    wrong, identity = given != true, torch.eye(2).double()
    plain, hedged = (folds.stack(identity, source).held for source in ("stated", "none"))
    for kind in ("probabilities", "cross_fitted"):
        before, after = (getattr(each, kind)[wrong, 0].mean() for each in (plain, hedged))
        assert after > 1.5 * before


def test_it_stays_while_checks_find_mistakes(shares):
    texts, given, true = ruled(330)
    quick().fit(texts, given, checked=np.where(np.arange(330) < 80, true, np.nan))
    assert set(shares) == {0.5}


@pytest.mark.parametrize("reason", ["stated", "checked", "table", "own"])
def test_there_is_none_if_the_noise_is_known_or_another_learner_may_know_more(shares, reason):
    texts, _, true = ruled(200)
    own = make_pipeline(CountVectorizer(), MultinomialNB())
    options = {"stated": {"noise": 0}, "own": {"learners": ["default", own]}}.get(reason, {})
    frame = texts.assign(size=np.sin(np.arange(200))) if reason == "table" else texts
    checked = np.where(np.arange(200) < 80, true, np.nan) if reason == "checked" else None
    model = quick(**options).fit(frame, true, checked=checked)
    assert self_training.SELF_TRAINING in model._result.predictor.model.learners
    assert shares == []


@pytest.mark.parametrize(
    ("centres", "n_classes", "expected"), [(700, 2, 0.5), (100, 2, 0.25), (700, 20, 0.1)]
)
def test_it_shrinks_if_the_learner_sees_only_some_rows_or_few_of_a_class(
    centres, n_classes, expected
):
    dataset = dataset_of(ruled(600)[0], np.arange(600) % n_classes, encoder="none")
    fold = CrossFit(dataset, EFFORTS["quick"]._replace(centres=centres), 0).folds[0]
    assert self_training.hedge(fold) == pytest.approx(expected, rel=0.02)
