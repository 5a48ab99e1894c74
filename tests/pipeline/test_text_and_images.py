import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from steadfit import SteadfitClassifier, load
from steadfit._data import encoder_choice
from steadfit._data.encoder_spec import DEFAULT_ENCODERS
from steadfit._data.features import fit_features
from steadfit._data.table import read_table
from steadfit._learners.effort import EFFORTS
from steadfit._learners.fold import Fold, Inputs, Subset
from steadfit._learners.linear import fit_linear
from steadfit._learners.scaling import Scaling
from steadfit._pipeline.evaluate import evaluate

TINY = str((Path(__file__).parents[1] / "fixtures/format-1/encoder").resolve())
BRIEFLY_THOROUGH = EFFORTS["quick"]._replace(folds=2, network_steps=4, exhaustive=True)
TOPICS = ["card", "refund", "rate", "transfer", "password", "fee", "balance", "address", "fraud"]
FILLER = "please can you help me with my the today why is it still not what about this"


def write_texts(topics, seed=0, length=7):
    """Each text names its topic once, among words that say nothing."""
    rng = np.random.default_rng(seed)
    words = np.column_stack([rng.choice(FILLER.split(), (len(topics), length)), topics])
    return pd.DataFrame({"text": [" ".join(row) for row in rng.permuted(words, axis=1)]})


def assert_survives_saving(model, frame, folder):
    model.save(folder)
    np.testing.assert_allclose(load(folder).predict_proba(frame), model.predict_proba(frame), 1e-12)


def test_naming_the_metric_is_enough_for_nine_small_classes_of_text(tmp_path):
    labels = np.repeat(TOPICS, np.linspace(42, 95, 9).astype(int))
    model = SteadfitClassifier("macro_f1", effort="quick", encoder="none")
    model.fit(write_texts(labels), labels)
    fresh = write_texts(labels, seed=1)
    assert model.score(fresh, labels) > 0.97
    assert_survives_saving(model, fresh, tmp_path / "model")
    odd = pd.DataFrame({"text": [None, "", "完全に新しい"]})
    with pytest.warns(UserWarning, match="empty or unknown"):
        np.testing.assert_allclose(model.predict_proba(odd).sum(1), 1)


def test_wrong_labels_of_texts_are_found_through_both_rounds():
    true = np.resize(TOPICS[:3], 300)
    wrong = np.arange(300) % 5 == 0
    given = np.where(wrong, np.where(np.arange(300) % 2, np.roll(true, 1), np.roll(true, 2)), true)
    model = SteadfitClassifier(encoder="none").fit(write_texts(true), given)
    assert wrong[model.label_issues_["p_wrong"].nlargest(60).index].mean() > 0.85
    assert model.score(write_texts(true, seed=1), true) > 0.95


def test_text_and_a_number_each_settle_half_of_the_class(tmp_path):
    def table(seed):
        rng = np.random.default_rng(seed)
        topics, large = rng.choice(TOPICS[:2], 300), rng.random(300) < 0.5
        frame = write_texts(topics, seed).assign(amount=rng.normal(np.where(large, 900, 100), 50))
        return frame, np.char.add(topics, np.where(large, " large", " small"))

    model = SteadfitClassifier(effort="quick", encoder="none").fit(*table(0))
    assert model.score(*table(1)) > 0.95
    assert_survives_saving(model, table(1)[0], tmp_path / "model")


def test_a_sentence_encoder_knows_words_that_training_never_saw(tmp_path):
    """This downloads all-MiniLM-L6-v2 on first use."""
    words = {
        "animal": ["dog", "cat", "horse", "sheep"],
        "fruit": ["apple", "pear", "plum", "lemon"],
    }
    labels = np.repeat(list(words), 40)
    frame = write_texts(np.repeat(list(words.values()), 10), length=4)
    model = SteadfitClassifier(effort="quick").fit(frame, labels)
    fresh = write_texts(["cow", "goat", "banana", "mango"], length=4)
    assert model.predict(fresh).tolist() == ["animal", "animal", "fruit", "fruit"]
    assert_survives_saving(model, fresh, tmp_path / "model")


@pytest.mark.parametrize(
    ("options", "larger", "expected"),
    [
        ({}, TINY, TINY),
        ({"encoder": "bfloat16"}, TINY, TINY),
        ({"encoder": DEFAULT_ENCODERS["text"]}, TINY, DEFAULT_ENCODERS["text"]),
        ({"effort": "quick"}, TINY, DEFAULT_ENCODERS["text"]),
        ({"mode": "network"}, TINY, DEFAULT_ENCODERS["text"]),
        ({}, "./no-such-encoder", DEFAULT_ENCODERS["text"]),
    ],
    ids=["thorough", "bfloat16", "named", "quick", "network mode", "unavailable"],
)
@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
def test_a_thorough_blend_takes_the_larger_encoder(
    options, larger, expected, monkeypatch, tmp_path
):
    monkeypatch.setattr(encoder_choice, "LARGER_TEXT_ENCODER", larger)
    monkeypatch.setitem(EFFORTS, "thorough", BRIEFLY_THOROUGH)
    frame = write_texts(labels := np.resize(TOPICS[:2], 60), length=4)
    model = SteadfitClassifier(**{"effort": "thorough"} | options).fit(frame, labels)
    assert model._result.predictor.features.encoders["text"].name == expected
    assert any("could not be loaded" in text for text in model.notes_) == (larger != TINY)
    (read,) = (text for text in model.notes_ if "as free text" in text)
    assert read.endswith(f"as free text, with the encoder {expected}.")  # A network has no n-grams.
    if not options:
        assert_survives_saving(model, frame, tmp_path / "model")


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
def test_a_compact_model_that_needs_features_of_its_own_keeps_the_larger_encoder(monkeypatch):
    monkeypatch.setattr(encoder_choice, "LARGER_TEXT_ENCODER", TINY)
    monkeypatch.setitem(EFFORTS, "thorough", BRIEFLY_THOROUGH)
    frame = write_texts(labels := np.resize(TOPICS[:2], 60), length=4)
    frame[["p_card", "p_refund"]] = np.random.default_rng(0).dirichlet([1, 1], 60)
    model = SteadfitClassifier(effort="thorough", learners=["default", "probabilities:p_"])
    small = model.fit(frame, labels).compact(frame)
    assert small._result.predictor.features.encoders["text"].name == TINY


def test_a_column_of_image_paths_is_learnt(tmp_path, image_encoder):
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    frame = pd.DataFrame({"photo": [str(tmp_path / f"{row}.png") for row in range(90)]})
    for path, label in zip(frame["photo"], labels, strict=True):
        pixels = rng.integers(128, size=(16, 16, 3)) + 127 * np.eye(3)[label]
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    model = SteadfitClassifier(effort="quick", encoder=image_encoder).fit(frame[:60], labels[:60])
    assert model.score(frame[60:], labels[60:]) == 1
    assert_survives_saving(model, frame[60:], tmp_path / "model")


def test_an_image_under_two_names_is_held_out_and_counted_as_one(tmp_path, image_encoder):
    rng = np.random.default_rng(0)
    for row in range(40):
        (folder := tmp_path / "photos" / "ab"[row % 2]).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8))
        for name in (f"{row}.png", f"{row} (1).png"):
            image.save(folder / name)
    frame = read_table(tmp_path / "photos").frame
    model = SteadfitClassifier(effort="quick", encoder=image_encoder, noise=0)
    result = model.fit(frame[["image"]], frame["label"])._result
    numbers = frame["image"].str.extract(r"(\d+)")[0].to_numpy()
    assert (pd.Series(result.rows.held.folds).groupby(numbers).nunique() == 1).all()
    assert "tell less than" in evaluate(result.predictor, frame, frame["label"]).notes[-1]


def test_memory_grows_linearly_up_to_forty_thousand_short_texts():
    labels = torch.arange(40_000) % 2
    frame = write_texts(np.array(TOPICS)[labels], length=4)
    encoded = fit_features(frame, encoder="none").transform(frame)
    scaling = Scaling.fit(encoded)
    rows = Subset(
        Inputs(pd.DataFrame(index=range(len(encoded))), encoded, scaling.dense(encoded)),
        labels,
        torch.ones(len(labels)),
    )

    def peak(n_rows):
        train = rows.take(np.arange(n_rows))
        tracemalloc.start()
        try:
            fit_linear(Fold(train, train, None, None, np.arange(2), scaling, EFFORTS["quick"], 0))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40_000) < 11 * peak(4_000)
