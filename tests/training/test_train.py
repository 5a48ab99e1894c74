"""Whole runs: what they accept, what they keep, and what they learn."""

import math
import random
import re
from copy import deepcopy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.stats import beta
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score, precision_score
from torch import nn
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau
from torch.utils.data import Dataset, TensorDataset

import steadfit
from steadfit import SteadfitWarning
from steadfit.attacks import Threat, robust_accuracy
from steadfit.geometry import SteepestDescent
from steadfit.models import StackedMLP, mlp, small_cnn
from steadfit.noise import corrected_confusion, flip_labels
from steadfit.objectives import balanced_accuracy, confusion_matrix, recall
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching
from steadfit.training import _loop, _noise

adam = partial(torch.optim.Adam, lr=0.01, fused=True)
train = partial(steadfit.train, optimizer=adam, device="cpu", progress=False)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def blobs(sizes, spread=1.0):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return 2 * F.one_hot(labels, 4) + spread * torch.randn(len(labels), 4), labels


def weights(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def confusion(result, x, y):
    probabilities = result.predict_proba(x)
    return confusion_matrix(y, probabilities.argmax(1), probabilities.shape[1])


def test_co_teaching_with_an_estimated_rate_beats_plain_training_and_finds_the_wrong_rows():
    pixels, digits = load_digits(return_X_y=True)
    x, y = torch.tensor(pixels / 16).float(), torch.tensor(digits)
    given = flip_labels(y[:1200], 0.4).labels
    wrong, options = given != y[:1200], {"data": (x[:1200], given), "batch_size": 200, "epochs": 70}
    plain = train(mlp(64, 10, hidden=[128]), **options)
    taught = train(StackedMLP(64, 10, hidden=[128]), teaching=Teaching(), noise="auto", **options)
    accuracy = [confusion(result, x[1200:], y[1200:]).trace() for result in (plain, taught)]
    assert accuracy[1] > accuracy[0] + 0.08
    assert taught.noise_rate == pytest.approx(wrong.float().mean().item(), abs=0.06)
    assert taught.history[-1]["kept"] == pytest.approx(0.6, abs=0.07)
    assert average_precision_score(wrong, taught.suspicion) > 0.95


def test_auto_finds_no_noise_in_clean_rows_and_says_when_it_cannot_tell():
    options = {"teaching": Teaching("small_loss", ramp=0), "noise": "auto", "epochs": 8}
    assert train(nn.Linear(4, 3), blobs([100] * 3, 0.2), batch_size=16, **options).noise_rate < 0.01
    overlap, chance = (pytest.warns(SteadfitWarning, match=text) for text in ("overlap", "chance"))
    with chance, overlap:
        result = train(nn.Linear(4, 3), blobs([100] * 3, 5.0), **options)
    assert math.isnan(result.noise_rate)
    assert result.history[-1]["kept"] == 1


def test_auto_selects_by_a_guess_that_does_no_harm_states_no_rate_and_resumes(tmp_path):
    torch.manual_seed(1)
    x, y = blobs([400] * 4)
    data, model = (x, flip_labels(y, 0.4, kind="pair").labels), mlp(4, 4, hidden=[32])
    options = {"teaching": Teaching("small_loss"), "noise": "auto", "epochs": 12, "batch_size": 32}
    with pytest.warns(SteadfitWarning, match="did not clearly lower") as caught:
        result = train(deepcopy(model), data, checkpoint=tmp_path, **options)
    assert math.isnan(result.noise_rate)
    assert result.transition is None
    announced = int(re.search(r"(\d+)%", str(caught[0].message))[1]) / 100
    assert 0.2 < announced < 0.5
    assert result.history[-1]["kept"] == pytest.approx(1 - announced, abs=0.005 + 1 / 32)
    assert train(model, data, checkpoint=tmp_path, **options).history == result.history


def test_the_guess_is_the_flip_rate_where_each_row_decides_which_wrong_label_it_gets():
    true, step = torch.arange(4000) % 4, torch.randint(1, 4, (4000,))
    own, other = F.one_hot(true).float(), F.one_hot((true + step) % 4).float()
    data = torch.cat([own, other], 1), (0.6 * own + 0.4 * other).multinomial(1)[:, 0]
    options = {"teaching": Teaching("small_loss", ramp=6), "noise": "auto", "epochs": 8}
    with pytest.warns(SteadfitWarning, match="did not clearly lower"):
        result = train(nn.Linear(8, 4), data, **options)
    assert result.history[-1]["kept"] == pytest.approx(0.6, abs=0.04)
    assert (result.predict_proba(data[0]).argmax(1) == true).all()


def test_a_trial_that_gives_up_a_rare_label_does_harm_though_more_rows_agree():
    labels = torch.tensor([0] * 950 + [1] * 50)
    cautious, careless = F.one_hot(labels), F.one_hot(0 * labels, 2)
    cautious[:100] = cautious[-1]
    assert not _noise._no_worse(careless, cautious, labels)
    assert _noise._no_worse(cautious, careless, labels)


@pytest.mark.parametrize(("smallest", "n_folds"), [(3000, 1), (1500, 2), (1499, 3)])
def test_auto_holds_out_only_as_many_folds_as_its_rarest_label_needs(
    smallest, n_folds, monkeypatch
):
    calls, pilot = [], _loop._pilot
    monkeypatch.setattr(_loop, "_pilot", lambda *args: calls.append(0) or pilot(*args))
    x, y = blobs([3000, smallest], 0.2)
    result = train(
        nn.Linear(4, 2),
        (x, y),
        teaching=Teaching("small_loss"),
        noise="auto",
        epochs=20,
        batch_size=256,
    )
    assert (len(calls), result.noise_rate < 0.01) == (n_folds, True)


def test_a_noise_matrix_gives_each_label_its_own_forget_rate():
    x, y = blobs([100, 100])
    y[:50] = 1
    teaching, noise = Teaching("small_loss", ramp=0), [[0.5, 0.5], [0, 1]]
    result = train(
        nn.Linear(4, 2), (x, y), teaching=teaching, noise=noise, batch_size=200, epochs=1
    )
    assert result.history[0]["kept_by_class"] == pytest.approx([1, 2 / 3])
    assert result.noise_rate == pytest.approx(0.25)


def test_classes_alike_in_size_and_noise_share_one_forget_rate():
    data, first, noise = blobs([50, 50]), nn.Linear(4, 2), [[0.8, 0.2], [0.2, 0.8]]
    second = deepcopy(first)
    train(first, data, teaching=Teaching("small_loss", ramp=0), noise=noise, epochs=2)
    train(second, data, teaching=Teaching("small_loss", ramp=0, forget=0.2), epochs=2)
    assert weights(first).equal(weights(second))


@pytest.mark.parametrize("trusted", [False, True])
def test_validation_is_corrected_by_the_noise_matrix_unless_trusted(trusted):
    x, y = blobs([200, 200, 200])
    noisy = flip_labels(y, 0.3, kind="pair")
    data = (x, noisy.labels)
    options = {"teaching": Teaching("small_loss"), "noise": noisy.transition, "epochs": 5}
    result = train(nn.Linear(4, 3), data, validation=data, trusted_validation=trusted, **options)
    counted = confusion(result, *data)
    expected = counted if trusted else corrected_confusion(counted, noisy.transition)
    assert max(e["score"] for e in result.history) == pytest.approx(balanced_accuracy(expected))


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("teaching", [None, Teaching(forget=0.2)])
def test_each_peer_keeps_its_best_epoch_unless_they_teach_each_other(stacked, teaching):
    models = [StackedMLP(4, 2, hidden=[4])] if stacked else [nn.Linear(4, 2), nn.Linear(4, 2)]
    (x, y), seen = blobs([10, 10]), []
    scores = iter([0, 1, 5, 0, 1, 3, math.nan, 2, 0, 3])  # Two peers an epoch.

    def logits():
        with torch.no_grad():
            return torch.stack([model(x) for model in models]).view(2, -1, 2)

    result = train(
        models,
        (x, y),
        validation=(x, y),
        score=lambda logits, targets: next(scores),
        teaching=teaching,
        patience=2,
        callback=lambda entry, kept: seen.append(logits()),
    )
    assert result.best_epochs == ((1, 1) if teaching else (1, 2))
    assert len(result.history) == (4 if teaching else 5)
    for peer, epoch in enumerate(result.best_epochs):
        assert logits()[peer].equal(seen[epoch][peer])


def test_the_loss_as_score_uses_the_users_loss_and_the_row_weights():
    (x, y), row_weights, model = blobs([20, 20]), torch.rand(40), nn.Linear(4, 2)
    loss = partial(F.cross_entropy, reduction="none", label_smoothing=0.3)
    result = train(model, (x, y), validation=(x, y, row_weights), score="loss", loss=loss, epochs=3)
    expected = -(loss(model(x), y) @ row_weights / row_weights.sum()).item()
    assert result.history[result.best_epoch]["score"] == pytest.approx(expected)


def test_an_epoch_that_clears_the_rules_beats_a_higher_score_and_a_miss_is_reported():
    data, model = blobs([180, 20], 1.5), nn.Linear(4, 2)
    model.load_state_dict({"weight": torch.zeros(2, 4), "bias": torch.tensor([0, 0.3])})
    options = {"validation": data, "test": data, "objective": "accuracy", "epochs": 15}
    result = train(model, data, require="recall[1]>=0.8", **options)
    half_an_error = math.sqrt(0.8 * 0.2 / 20) / 2
    met = [e["score"] for e in result.history if e["margins"]["recall[1]>=0.8"] >= half_an_error]
    assert recall(confusion(result, *data))[1] > 0.799
    assert result.history[result.best_epoch]["score"] == max(met) < result.history[-1]["score"]
    with pytest.warns(SteadfitWarning, match=r"precision\[1\]>=1.0: missed, at 0\.") as caught:
        train(model, data, require=["recall[1]>=1", "precision[1]>=1"], **options)
    assert caught[0].filename == __file__


def test_rules_name_classes_and_judge_the_peers_mean_on_the_test_rows():
    data, (x, y) = blobs([100, 50]), blobs([300, 100])
    rules = ["recall[fraud]>=0.5", "precision[fraud]>=0.99"]
    options = {"validation": data, "test": (x, y), "classes": ["fine", "fraud"], "epochs": 10}
    with pytest.warns(SteadfitWarning, match=r"unseen rows, precision\[fraud\]"):
        result = train([nn.Linear(4, 2), nn.Linear(4, 2)], data, require=rules, **options)
    predicted = result.predict_proba(x).argmax(1)
    found, right = result.rules
    assert (found.met, right.met) == (True, False)
    assert right.margin == pytest.approx(precision_score(y, predicted) - 0.99)
    hits = int(predicted[y == 1].sum())
    assert found.value == pytest.approx(hits / 100)
    assert found.interval == pytest.approx(beta(hits + 0.5, 100.5 - hits).interval(0.9), abs=0.02)


def test_weights_that_balance_the_test_rows_leave_a_recalls_interval_as_it_is():
    data, (x, y), model = blobs([100, 50]), blobs([400, 20]), nn.Linear(4, 2)
    options = {"validation": data, "require": "recall[1]>=0.1", "epochs": 10}
    plain, weighted = (
        train(deepcopy(model), data, test=test, **options).rules[0]
        for test in [(x, y), (x, y, 1 / y.bincount()[y])]
    )
    assert weighted.interval == pytest.approx(plain.interval, abs=0.01)


def test_without_test_rows_the_rules_are_judged_on_rows_that_chose_no_epoch():
    class Spy(nn.Linear):
        def forward(self, inputs):
            calls.append(set(inputs[:, 0].tolist()))
            return super().forward(inputs)

    calls, (x, y) = [], blobs([80, 40])
    result = train(Spy(4, 2), blobs([9, 9]), validation=(x, y), require="recall[1]>=0", epochs=2)
    *earlier, last = calls
    assert not last & set().union(*earlier)
    unseen = torch.tensor([value in last for value in x[:, 0].tolist()])
    assert y[unseen].bincount().tolist() == [20, 10]
    assert result.rules[0].value == pytest.approx(
        recall(confusion(result, x[unseen], y[unseen]))[1]
    )


def test_rules_are_judged_under_the_threat_and_corrected_for_wrong_labels():
    x, y = blobs([2000, 2000], 0.3)
    noisy, model = flip_labels(y, 0.3), nn.Linear(4, 2)
    model.load_state_dict({"weight": torch.eye(2, 4), "bias": torch.zeros(2)})
    options = {"require": "recall[1]>=0.9", "epochs": 1, "optimizer": partial(adam, lr=0)}
    data, validation = blobs([5, 5]), (x, noisy.labels)
    (rule,) = train(model, data, validation=validation, noise=noisy.transition, **options).rules
    assert rule.value > 0.95  # Against the flipped labels it is about 0.7.
    with pytest.warns(SteadfitWarning, match="missed"):
        attacked = train(model, data, validation=(x, y), threat=Threat(math.inf, 1), **options)
    assert attacked.rules[0].value == pytest.approx(0.5, abs=0.07)  # Half are within reach.


def test_balancing_lifts_the_rare_class_and_csst_follows_its_rule():
    data, held_out = blobs([400, 100, 10], 1.3), blobs([200] * 3, 1.3)

    def recalls(**options):
        result = train(nn.Linear(4, 3), data, validation=held_out, batch_size=64, **options)
        return recall(confusion(result, *held_out))

    plain, adjusted = recalls(), recalls(balance="logit_adjustment")
    assert adjusted.min() > plain.min() + 0.2
    steered = recalls(balance="csst", objective="min_recall", require="recall[0]>=0.85", epochs=60)
    assert steered[0] >= 0.85 > adjusted[0]


def test_unlabelled_rows_improve_on_a_handful_of_labels_and_their_own_labels_go_unread():
    y = torch.arange(1000) % 2
    x, start = 0.5 * (2 * y[:, None] - 1) + torch.randn(1000, 30), nn.Linear(30, 2)
    options = {"data": (x[:4].repeat(8, 1), y[:4].repeat(8)), "epochs": 150}
    alone = train(deepcopy(start), **options)
    first, second = (
        train(deepcopy(start), unlabelled=rows, augment="table", **options)
        for rows in (x, TensorDataset(x, 1 - y))
    )
    assert 1 - confusion(first, x, y).trace() < (1 - confusion(alone, x, y).trace()) / 2
    assert weights(first.models[0]).equal(weights(second.models[0]))


@pytest.mark.parametrize("optimizer", [adam, partial(SteepestDescent, lr=0.05, weight_norm=1)])
def test_adversarial_training_drops_a_fragile_feature_and_validates_under_attack(optimizer):
    y, threat = torch.arange(400) % 2, Threat(math.inf, 0.5)
    signs = 2.0 * y[:, None] - 1
    x = torch.cat([2 * signs + torch.randn(400, 1), 0.4 * signs.repeat(1, 8)], 1)
    options = {"validation": (x, y), "optimizer": optimizer, "epochs": 12, "batch_size": 50}
    plain, robust = mlp(9, 2, hidden=[8]), mlp(9, 2, hidden=[8])
    train(plain, (x, y), score="loss", epochs=12, batch_size=50, validation=(x, y))
    result = train(robust, (x, y), threat=threat, attack_steps=2, **options)
    accuracy = robust_accuracy(robust, x, y, threat, steps=10)
    assert accuracy > max(0.88, robust_accuracy(plain, x, y, threat, steps=10) + 0.1)
    assert result.history[result.best_epoch]["score"] == pytest.approx(accuracy, abs=0.02)


def test_the_average_of_the_weights_is_what_is_kept():
    data, plain, steps = blobs([10, 10]), nn.Linear(4, 2), []
    averaged = deepcopy(plain)
    train(plain, data, epochs=4, callback=lambda entry, kept: steps.append(weights(plain)))
    train(averaged, data, epochs=4, average=0.5)
    shares = torch.tensor([1.0, 2, 4, 8]) / 15
    torch.testing.assert_close(weights(averaged), shares @ torch.stack(steps))


def test_schedulers_follow_the_steps_or_the_score():
    data, options = blobs([10, 10]), {"epochs": 4, "batch_size": 4, "accumulate": 2}
    falling = train(
        nn.Linear(4, 2),
        data,
        scheduler=lambda optimizer, steps: LambdaLR(optimizer, lambda step: 1 - step / steps),
        **options,
    )
    assert [e["lr"] for e in falling.history] == pytest.approx([0.01, 0.0075, 0.005, 0.0025])
    scores = iter([1, 2, 0, 0])
    plateau = train(
        nn.Linear(4, 2),
        data,
        validation=data,
        score=lambda logits, targets: next(scores),
        scheduler=lambda optimizer, steps: ReduceLROnPlateau(optimizer, patience=0),
        **options,
    )
    assert [e["lr"] for e in plateau.history] == pytest.approx([0.01, 0.01, 0.01, 0.001])


class Jittered(Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        return self.x[row] + random.random() + np.random.rand() + torch.rand(1), int(self.y[row])


def test_the_seed_decides_the_run_and_the_global_generators_are_left_alone():
    data, start = Jittered(*blobs([10, 10])), mlp(4, 2, hidden=[8], dropout=0.5)
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    runs = [train(deepcopy(start), data, epochs=2, seed=seed) for seed in (1, 1, 2)]
    first, again, other = (weights(run.models[0]) for run in runs)
    assert first.equal(again)
    assert not first.equal(other)
    assert states == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )
    runs[0].predict_proba(data.x)
    assert not runs[0].models[0].training


class Keyed(nn.Linear):
    def forward(self, left, right):
        return SimpleNamespace(logits=super().forward(torch.cat([left, right], 1)))


def test_every_form_of_data_gives_the_same_model():
    (x, y), start = blobs([15, 15]), Keyed(4, 2)
    left, right = x.chunk(2, 1)
    forms = [
        ((left, right), y),
        ((left.double().numpy(), right.numpy()), y.float().numpy()[:, None]),
        ({"left": left, "right": right}, F.one_hot(y).float(), torch.full((30,), 2.0)),
        {"left": left, "right": right, "labels": y.tolist()},
        [((left[row], right[row]), y[row]) for row in range(30)],
        [{"left": left[row], "right": right[row], "label": int(y[row])} for row in range(30)],
    ]
    results = [train(deepcopy(start), form, epochs=2, batch_size=8) for form in forms]
    for result in results[1:]:
        torch.testing.assert_close(weights(result.models[0]), weights(results[0].models[0]))
        torch.testing.assert_close(result.suspicion, results[0].suspicion)


def test_padded_tokens_a_lazy_layer_and_a_frozen_embedding():
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(3, 4, padding_idx=0).requires_grad_(False)
            self.head = nn.LazyLinear(2)

        def forward(self, input_ids):
            return {"logits": self.head(self.embed(input_ids).sum(1))}

    def pad(rows):
        tokens = nn.utils.rnn.pad_sequence([tokens for tokens, _ in rows], batch_first=True)
        return {"input_ids": tokens, "labels": torch.tensor([label for _, label in rows])}

    rows, model = [(torch.full((1 + n % 5,), 1 + n % 2), n % 2) for n in range(20)], Bag()
    frozen = model.embed.weight.clone()
    result = train(model, rows, collate=pad, sharpness=Sharpness(), batch_size=4, epochs=10)
    assert result.predict_proba(rows, collate=pad).argmax(1).tolist() == [0, 1] * 10
    assert model.embed.weight.equal(frozen)


def test_rows_of_weight_zero_take_no_part():
    (x, y), first = blobs([10, 10]), StackedMLP(4, 2, hidden=[4])
    second, options = deepcopy(first), {"teaching": Teaching(forget=0.3, ramp=0), "epochs": 2}
    padded = (torch.cat([x, x * math.nan]), y.repeat(2), (torch.arange(40) < 20).float())
    train(first, (x, y), **options)
    assert not train(second, padded, **options).suspicion[20:].any()
    torch.testing.assert_close(weights(first), weights(second))


def test_no_batch_is_left_with_a_single_row():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2))
    train(model, blobs([9, 8]), batch_size=8, epochs=1)
    assert model[0].num_batches_tracked == 3


def test_a_run_that_diverges_keeps_its_best_epoch():
    data, model, seen = blobs([10, 10]), nn.Linear(4, 2), []

    def spoil(entry, kept):
        seen.append(weights(model))
        model.weight.fill_(math.inf)

    with pytest.warns(SteadfitWarning, match="not finite|best earlier epoch is kept") as caught:
        result = train(model, data, validation=data, callback=spoil)
    skipped, kept = (str(warning.message) for warning in caught)
    assert "not finite" in skipped
    assert not re.search("SAM|rho", skipped + kept)
    assert len(result.history) == 2
    assert weights(model).equal(seen[0])


def test_progress_goes_to_stderr(capsys):
    steadfit.train(nn.Linear(4, 2), blobs([5, 5]), epochs=1)
    out, err = capsys.readouterr()
    assert not out
    assert err.startswith("Training...\nEpoch 1/")


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
def test_images_with_everything_switched_on(device, precision, tmp_path):
    if not torch.get_device_module(device).is_available():
        pytest.skip(f"no {device}")
    y = torch.arange(32) % 2
    x = torch.rand(32, 1, 8, 8) / 4 + 0.6 * y[:, None, None, None]
    result = train(
        [small_cnn(2, channels=1, width=2) for _ in range(2)],
        (x, y),
        validation=(x[:8], y[:8]),
        teaching=Teaching("cnlcu_hard", forget=[0.1, 0.2], ramp=0),
        sharpness=Sharpness(ascent="log"),
        threat=Threat(math.inf, 0.01, bounds=(0, 1)),
        attack_steps=1,
        unlabelled=x,
        augment="image",
        balance="csst",
        average=0.5,
        optimizer=partial(torch.optim.Adam, lr=0.03),
        epochs=3,
        batch_size=16,
        precision=precision,
        device=device,
        checkpoint=tmp_path,
    )
    assert all(next(model.parameters()).device.type == device for model in result.models)
    assert result.suspicion.isfinite().all()
    assert result.history[-1]["loss"] < result.history[0]["loss"]
