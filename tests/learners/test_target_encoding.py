import numpy as np
import pandas as pd
import pytest

from steadfit import SteadfitClassifier, load
from steadfit._learners.effort import EFFORTS
from steadfit._learners.target_encoding import LEARNERS, fit_target_encoding
from steadfit._notes import collecting_notes
from steadfit._pipeline.stacking import CrossFit
from tests.tables import dataset_of, mixed_table


def named(codes):
    return [f"s{code}" for code in codes]


def held_out_logits(frame, labels):
    with collecting_notes():
        folds = CrossFit(dataset_of(frame, labels), EFFORTS["quick"], 0)
        folds.train(LEARNERS)
    return folds.logits["target-encoding"].numpy()


def test_a_large_category_adds_to_the_numbers_and_survives_saving(tmp_path):
    rng = np.random.default_rng(0)
    shop, z = np.arange(3600) % 600, rng.normal(size=3600)
    labels = z + rng.choice([-1.0, 1.0], 600)[shop] > 0  # Either alone gives 66% or 84%.
    frame = pd.DataFrame({"shop": named(shop), "z": z})
    model = SteadfitClassifier(effort="quick").fit(frame[:3000], labels[:3000])
    assert model.score(frame[3000:], labels[3000:]) > 0.84
    assert any("'shop" in text and "target encoding" in text for text in model.notes_)
    model.save(tmp_path / "model")
    together = model.predict_proba(frame[3000:])
    assert load(tmp_path / "model").predict_proba(frame[3000:]) == pytest.approx(together)
    assert model.predict_proba(frame[3007:3008]) == pytest.approx(together[7:8])


def test_a_rows_own_label_never_reaches_its_encoding():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": named(rng.integers(900, size=2000)), "z": rng.random(2000)})
    labels = rng.integers(2, size=2000)
    assert (held_out_logits(frame, labels).argmax(1) == labels).mean() < 0.54


def test_among_several_categories_and_many_classes_the_telling_one_is_trusted():
    rng = np.random.default_rng(0)
    codes = rng.integers(400, size=(3, 4000))
    frame = pd.DataFrame(dict(zip("abc", map(named, codes), strict=True)))
    labels = codes[1] % 40
    assert (held_out_logits(frame, labels).argmax(1) == labels).mean() > 0.97


def test_unseen_and_missing_levels_get_the_prior():
    codes = np.arange(1500) % 300
    frame = pd.DataFrame({"shop": named(codes), "z": np.sqrt(np.arange(1500))})
    with collecting_notes():
        folds = CrossFit(dataset_of(frame, codes % 3 == 0), EFFORTS["quick"], 0)
        fitted = fit_target_encoding(folds.folds[0])
    inputs = folds.inputs.take(np.arange(3))
    inputs.frame["shop"] = ["new", None, "s0"]
    shares, prior = fitted.logits(inputs).softmax(1), folds.folds[0].label_shares
    assert shares[:2].numpy() == pytest.approx(prior.expand(2, -1).numpy())
    assert shares[2, 1] > 0.9


def test_categories_of_few_levels_are_left_to_the_other_learners():
    table = mixed_table(300)
    fold = CrossFit(dataset_of(table.features, table.given), EFFORTS["quick"], 0).folds[0]
    assert not LEARNERS[0].applies(fold)
