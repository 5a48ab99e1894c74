"""The test of a text encoder downloads all-MiniLM-L6-v2 on first use."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from steadfit import InputError, SteadfitClassifier, SteadfitWarning, load, train
from steadfit._data.encoders import load_encoder
from steadfit._learners.effort import EFFORTS
from steadfit._network import selmix, setup
from steadfit._network.row_network import RowNetwork, average
from steadfit._network.setup import Setup, split_rows
from steadfit._network.standardiser import Standardiser
from steadfit.noise.internal import NoiseFit
from steadfit.objectives.internal import bind_goal
from tests.tables import dataset_of, small_networks

pytestmark = pytest.mark.filterwarnings("ignore:The label can be read off")
NAMES = np.array(["p", "q", "r"], dtype=object)


@pytest.fixture(scope="module", autouse=True)
def _small_networks():
    with pytest.MonkeyPatch.context() as patch:
        small_networks(patch, 32, 80)
        yield


def classifier(**options):
    return SteadfitClassifier(mode="network", effort="quick", **options)


def table(n_rows, seed=0):
    """Three classes of unequal size; the last shows in a category alone."""
    rng = np.random.default_rng(seed)
    true = rng.choice(3, n_rows, p=[0.55, 0.3, 0.15])
    frame = pd.DataFrame(
        {
            "income": 1e6 + 1e3 * (rng.normal(size=n_rows) + 5 * (true == 1)),
            "gappy": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
            "colour": np.where(true == 2, "red", rng.choice(["blue", "green"], n_rows)),
        }
    )
    return frame, true


def setup_of(frame, labels):
    dataset = dataset_of(frame, labels)
    encoded, counts = dataset.features.transform(frame), dataset.labels.counts.double()
    scale, exact = Standardiser.fit(encoded, with_ngrams=False), torch.eye(len(counts)).double()
    goal = bind_goal("balanced_accuracy", (), dataset.classes, counts)
    noise, split = NoiseFit("stated", exact, counts / counts.sum(), 0), split_rows(dataset, 0)[0]
    return Setup(dataset, goal, noise, None, EFFORTS["quick"], 0, scale, scale(encoded), split)


@pytest.fixture(scope="module")
def noisy():
    """A fit on 600 labels, a fifth of them wrong and a few checked, beside 150 blank ones."""
    frame, true = table(750)
    rng = np.random.default_rng(1)
    wrong = rng.random(750) < 0.2
    given = NAMES[np.where(wrong, (true + rng.integers(1, 3, 750)) % 3, true)]
    given[600:], checked = None, np.where(np.arange(750) < 20, NAMES[true], None)
    fitted = classifier().fit(
        frame,
        given,
        sample_weight=rng.uniform(0.5, 2, 750),
        groups=np.arange(750) // 3,
        checked=checked,
    )
    return fitted, wrong[:600]


def test_learns_the_true_classes_from_wrong_labels(noisy):
    frame, true = table(400, seed=2)
    assert noisy[0].score(frame, NAMES[true]) > 0.93
    assert noisy[0].predict_proba(frame)[np.arange(400), true].mean() > 0.85
    assert noisy[0].noise_rate_ == pytest.approx(noisy[1].mean(), abs=0.05)


def test_every_labelled_row_is_judged_and_no_other(noisy):
    issues, wrong = noisy[0].label_issues_, noisy[1]
    assert issues[:600].notna().all(axis=None)
    assert issues[600:].isna().all(axis=None)
    assert ((issues["p_wrong"][:600] > 0.5) == wrong).mean() > 0.95


def test_each_step_is_either_a_stage_or_said_to_be_dropped(noisy):
    stages = list(noisy[0]._result.performance.stages)
    dropped = " ".join(note for note in noisy[0].notes_ if note.startswith("Tried"))
    assert (stages[0], stages[-1]) == ("plain network", "decision rule")
    for step in ("BiSAM", "FixMatch", "SelMix"):
        assert (step in stages) != (step in dropped)


def test_saves_loads_pickles_and_retunes(noisy, tmp_path):
    fitted, (frame, true) = noisy[0], table(100, seed=2)
    fitted.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert copy.mode == "network"
        assert np.array_equal(copy.predict_proba(frame), fitted.predict_proba(frame))
        assert copy.retune("min_recall").score(frame, NAMES[true]) > 0.8


def test_a_prediction_does_not_depend_on_its_batch(noisy):
    frame = table(30, seed=3)[0]
    alone = np.vstack([noisy[0].predict_proba(frame[row : row + 1]) for row in range(30)])
    assert np.allclose(alone, noisy[0].predict_proba(frame), rtol=0, atol=1e-12)


def test_no_held_out_row_is_trained_on_or_chooses_anything(monkeypatch):
    frame, true = table(200)
    seen = set()

    def spy(real):
        def call(model, data, **options):
            seen.update(data, options["validation"], options.get("test", ()))
            return real(model, data, **options)

        return call

    monkeypatch.setattr(setup, "train", spy(setup.train))
    monkeypatch.setattr(selmix, "selmix", spy(selmix.selmix))
    fitted = classifier(noise=0).fit(frame, true)
    unseen = sorted(set(range(200)) - seen)
    assert len(unseen) == 40
    stored = fitted._result.rows.held.probabilities
    assert np.allclose(fitted.predict_proba(frame.iloc[unseen]), stored, atol=1e-6)


def test_groups_stay_in_one_part_and_tiny_classes_in_training():
    frame, true = table(300)
    true[:2], groups = 3, np.arange(300) // 5
    parts = split_rows(dataset_of(frame, true, groups=groups), 0)[0][:3]
    assert sorted(torch.cat(parts).tolist()) == list(range(300))
    assert sum(len(set(groups[part])) for part in parts) == 60
    assert {0, 1} <= set(parts[0].tolist())


@pytest.mark.parametrize(("n_rows", "turns"), [(300, 5), (5000, 2), (10_000, 1)])
def test_parts_are_held_out_in_turn_until_they_hold_enough_rows(n_rows, turns):
    splits = split_rows(dataset_of(*table(n_rows)), 0, held_rows=2000)
    held = torch.cat([split.held for split in splits]).tolist()
    assert len(splits) == turns
    assert len(set(held)) == len(held) == turns * n_rows // 5
    for split in splits:
        assert sorted(torch.cat(split[:3]).tolist()) == list(range(n_rows))


def test_on_few_rows_each_is_predicted_by_the_network_that_never_saw_it(monkeypatch, tmp_path):
    """Random labels can be memorised, and a network that had seen them would give that away."""
    rng = np.random.default_rng(0)
    frame, labels = pd.DataFrame(rng.normal(size=(150, 40))).add_prefix("x"), np.arange(150) % 2
    small_networks(monkeypatch, 32, 20, radii=(), held_rows=150)
    last = {"validation": None, "score": None, "patience": None}  # No stopping before it memorises.
    monkeypatch.setattr(setup, "train", lambda *given, **options: train(*given, **options | last))
    fitted = classifier(noise=0).fit(frame, labels)
    rows = fitted._result.rows
    assert len(rows.held.labels.given) == 150
    assert (rows.held.stages["plain network"] == rows.held.labels.given).double().mean() < 0.65
    assert any("averages 5 such networks" in note for note in fitted.notes_)
    fitted.save(tmp_path / "model")
    assert np.array_equal(
        load(tmp_path / "model").predict_proba(frame), fitted.predict_proba(frame)
    )


@pytest.mark.parametrize("bag", [(0, 0), (7, 3)])
def test_an_average_of_networks_gives_their_mean_logits(bag):
    torch.manual_seed(0)
    edges = torch.tensor([[-1.0, 0, 1], [0, 0, 2]])
    networks = [RowNetwork([4, 5, 6, 3], edges=edges, bag=bag, seed=seed) for seed in range(3)]
    for network in networks:
        torch.nn.init.normal_(network.bag)
    rows = [torch.randn(9, 4), *((torch.randint(7, (9, 2)), torch.rand(9, 2)) if bag[0] else ())]
    expected = sum(network(*rows) for network in networks) / 3
    assert torch.allclose(average(networks)(*rows), expected, atol=1e-6)


def test_calibration_does_not_silence_a_class_that_is_too_small_to_hold_out():
    frame, true = table(1000)
    true[:5] = 3
    own = setup_of(frame, true)
    rows = own.split.held
    logits = 3.0 * torch.eye(4).double()[true][rows]
    combiner, held = own.calibrate(logits, rows, 5)
    assert combiner.bias[:3].min() <= combiner.bias[3] <= combiner.bias[:3].max()
    expected = (combiner.weights[0] * logits + combiner.bias).softmax(1)
    assert torch.allclose(held.probabilities.double(), expected, atol=1e-6)


def test_selmix_is_kept_where_it_wins_and_only_there():
    rng = np.random.default_rng(0)
    true = rng.integers(2, size=600)
    frame = pd.DataFrame({"useful": 6 * true + rng.normal(size=600), "idle": rng.normal(size=600)})
    own = setup_of(frame, true)
    misled, right = RowNetwork([2, 2]), RowNetwork([2, 2])
    for network, column in [(misled, 1), (right, 0)]:
        weight = torch.zeros(2, 2)
        weight[1, column] = 3
        network.head.load_state_dict({"weight": weight, "bias": torch.zeros(2)})
    mended = selmix.try_selmix(own, misled)
    assert (own.scores(mended, torch.arange(600)).argmax(1).numpy() == true).mean() > 0.9
    assert misled.head.weight[1].tolist() == [0, 3]

    judges = own.folds(own.split.validation, 2) == 1
    assert not selmix._wins(own, misled, right, judges)
    assert not selmix._wins(own, right, right, judges)


def test_the_seed_alone_decides_the_model_even_on_tiny_data():
    frame, true = table(14)
    state, results = torch.get_rng_state(), []
    for seed in (0, 0, 1):
        with pytest.warns(SteadfitWarning, match="Too small to judge"):
            fitted = classifier(random_state=seed).fit(frame, true)
        results.append(fitted.predict_proba(frame))
    assert np.array_equal(results[0], results[1])
    assert not np.array_equal(results[0], results[2])
    assert torch.get_rng_state().equal(state)
    assert any(note.startswith("SelMix was left out") for note in fitted.notes_)


def test_too_few_rows_to_hold_any_out_are_refused():
    with pytest.raises(InputError, match=r"too few.*--mode blend"):
        classifier().fit(pd.DataFrame({"x": [0.1, 0.7, 0.2]}), ["a", "b", "a"])


def test_a_function_without_a_gradient_does_without_selmix():
    frame, true = table(150)
    fitted = classifier(objective=lambda c: float(np.trace(np.asarray(c))), noise=0)
    assert fitted.fit(frame, true).score(frame, true) > 0.9
    assert any("SelMix was left out" in note and "gradient" in note for note in fitted.notes_)


def sentences(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    topics = [["card", "wallet", "plastic", "debit"], ["rain", "storm", "cloud", "thunder"]]
    filler = ["the", "my", "is", "about", "today", "please", "again", "some", "very", "now"]
    true = np.arange(n_rows) % 2
    texts = [" ".join([*rng.choice(filler, 4), *rng.choice(topics[each], 2)]) for each in true]
    return pd.DataFrame({"text": texts}), true


def test_text_without_an_encoder_is_read_through_ngrams(tmp_path):
    (frame, true), (new, labels) = sentences(160), sentences(40, seed=1)
    given = pd.Series(true).where(frame.index < 120)
    classifier(encoder="none", noise=0).fit(frame, given).save(tmp_path / "model")
    fitted = load(tmp_path / "model")
    assert fitted.score(new, labels) > 0.9
    assert fitted.predict_proba(pd.DataFrame({"text": [""]})).sum() == pytest.approx(1)


def test_a_text_encoder_is_fine_tuned_and_its_weights_are_saved(tmp_path):
    (frame, true), (new, labels) = sentences(50), sentences(10, seed=1)
    fitted = classifier(noise=0).fit(frame, true)
    assert fitted.score(new, labels) >= 0.9
    assert "fine-tuned encoder" in fitted._result.performance.stages

    fitted.save(tmp_path / "model")
    stored = load_file(tmp_path / "model" / "weights.safetensors")
    original = load_encoder(fitted._result.predictor.features.encoders["text"]).state_dict()
    moved = [not stored[f"model.text.weights.{key}"].equal(old) for key, old in original.items()]
    assert np.mean(moved) > 0.9
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert np.allclose(copy.predict_proba(new[:3]), fitted.predict_proba(new)[:3], atol=1e-5)


def test_doubtful_labels_are_also_fine_tuned_on_by_a_co_taught_pair(
    tmp_path, image_encoder, monkeypatch
):
    from PIL import Image

    from steadfit._network import setup

    true, calls, train = np.arange(120) % 2, [], setup.train
    for row, label in enumerate(true):
        Image.new("RGB", (8, 8), (200 * label, row, 90)).save(tmp_path / f"{row}.png")
    frame = pd.DataFrame({"image": [str(tmp_path / f"{row}.png") for row in range(120)]})
    monkeypatch.setitem(EFFORTS, "quick", EFFORTS["quick"]._replace(encoder_epochs=2))
    monkeypatch.setattr(setup, "train", lambda *a, **k: calls.append((a[0], k)) or train(*a, **k))
    given = true ^ (np.arange(120) % 5 == 0)
    fitted = classifier(noise=0.2, encoder=image_encoder).fit(frame, given)
    (peers, options), *_ = (call for call in calls if "teaching" in call[1])
    assert (options["teaching"].forget, options["sharpness"].rho) == pytest.approx((0.2, 0.05))
    assert not set(peers[0].parameters()) & set(peers[1].parameters())
    for step in ("co-teaching and SAM", "loss corrected for wrong labels"):
        assert (step in str(fitted.notes_)) != (step in str(fitted._result.performance.stages))
    assert fitted.score(frame, true) > 0.9


def test_an_image_encoder_is_fine_tuned_and_broken_files_are_named(tmp_path):
    import transformers

    config = transformers.ViTConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        image_size=16,
        patch_size=8,
    )
    torch.manual_seed(0)
    transformers.ViTModel(config).save_pretrained(tmp_path / "encoder")
    (tmp_path / "encoder" / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}'
    )
    rng, true = np.random.default_rng(0), np.arange(60) % 2
    frame = pd.DataFrame({"photo": [str(tmp_path / f"{row}.png") for row in range(60)]})
    for path, label in zip(frame["photo"], true, strict=True):
        pixels = rng.integers(100, size=(16, 16, 3)) + 150 * np.eye(3)[label]
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    fitted = classifier(encoder=str(tmp_path / "encoder"), noise=0).fit(frame, true)
    assert "fine-tuned encoder" in fitted._result.performance.stages
    assert fitted.score(frame, true) == 1

    (tmp_path / "0.png").write_bytes(b"no picture")
    with pytest.warns(SteadfitWarning) as caught:
        predictions = fitted.predict(frame[:3])
    assert predictions.tolist() == [None, *true[1:3]]
    named, unanswered = (str(each.message) for each in caught)
    assert re.search(r"is damaged.*0\.png", named)
    assert unanswered.startswith("1 row(s) got no answer")


def test_two_threads_give_the_model_of_one():
    frame, true = table(300)
    one, two = (classifier(n_jobs=n, random_state=0).fit(frame, true) for n in (1, 2))
    assert two.predict_proba(frame) == pytest.approx(one.predict_proba(frame), abs=1e-3)


def test_groups_that_are_too_few_to_respect_leave_a_warning():
    frame, true = table(300)
    with pytest.warns(SteadfitWarning) as caught:
        classifier().fit(frame, true, groups=np.arange(300) % 2)
    assert any("split regardless of groups" in str(each.message) for each in caught)
