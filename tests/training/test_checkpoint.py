import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.optim import lr_scheduler

import steadfit
from steadfit import InputError
from steadfit.attacks import Threat
from steadfit.models import StackedMLP
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching
from steadfit.training import FixMatch, _checkpoint

FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1"
Y = torch.arange(48) % 3
X = (torch.arange(48 * 4).view(48, 4) * 37 % 64) / 64 + 4 * torch.eye(4)[Y]
train = partial(steadfit.train, epochs=5, batch_size=16, device="cpu", progress=False)
RUNS = {
    "cnlcu, LookSAM, average, one cycle": {
        "teaching": Teaching("cnlcu_soft", forget=0.3, ramp=1, bonus=0.1),
        "sharpness": Sharpness(every=4),
        "average": 0.9,
        "scheduler": lambda optimizer, steps: lr_scheduler.OneCycleLR(optimizer, 0.1, steps),
    },
    "self-paced, ESAM, float16, milestones": {
        "teaching": Teaching("self_paced", forget=0.3, ramp=1),
        "sharpness": Sharpness(perturb_share=0.5, row_share=0.5),
        "precision": "float16",
        "scheduler": lambda optimizer, steps: lr_scheduler.MultiStepLR(optimizer, [2, 10]),
    },
    "FixMatch, CSST, threat, plateau": {
        "validation": (X + 1, Y),
        "objective": "min_recall",
        "balance": "csst",
        "unlabelled": X.flip(0),
        "augment": "table",
        "fixmatch": FixMatch(threshold=0.3),
        "threat": Threat(float("inf"), 0.1),
        "attack_steps": 1,
        "scheduler": lambda optimizer, steps: lr_scheduler.ReduceLROnPlateau(optimizer, patience=0),
    },
    "estimated noise, patience": {
        "validation": (X, Y),
        "teaching": Teaching(ramp=1),
        "noise": "auto",
        "patience": 2,
        "optimizer": partial(torch.optim.SGD, lr=0.3, momentum=0.9),
    },
}


def peers(seed):
    torch.manual_seed(seed)
    return [
        nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3))
        for _ in range(2)
    ]


def interrupt(entry, kept):
    if entry["epoch"] == 2:
        raise KeyboardInterrupt


def assert_same(first, second, **tolerance):
    states = [[model.state_dict() for model in result.models] for result in (first, second)]
    torch.testing.assert_close(*states, **{"rtol": 0, "atol": 0, **tolerance})
    torch.testing.assert_close(
        first.suspicion, second.suspicion, **{"rtol": 0, "atol": 0, **tolerance}
    )
    assert first.best_epochs == second.best_epochs


@pytest.mark.parametrize("name", RUNS)
def test_an_interrupted_run_resumes_bit_for_bit(name, tmp_path):
    options, epochs = RUNS[name] | {"data": (X, Y), "checkpoint": tmp_path}, []
    whole = train(peers(0), **options | {"checkpoint": None})
    with pytest.raises(KeyboardInterrupt):
        train(peers(0), callback=interrupt, **options)
    resumed = train(peers(1), callback=lambda entry, kept: epochs.append(entry["epoch"]), **options)
    assert epochs[0] == 2
    assert resumed.history == whole.history
    assert resumed.noise_rate == whole.noise_rate
    assert_same(resumed, whole)
    assert_same(train(peers(2), **options), whole)  # A finished run is only loaded.


def test_a_run_without_a_schedule_may_be_made_longer(tmp_path):
    train(peers(0), (X, Y), epochs=2, checkpoint=tmp_path)
    assert_same(train(peers(1), (X, Y), checkpoint=tmp_path), train(peers(0), (X, Y)))


def test_a_failed_write_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    def disk_full(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    train(peers(0), (X, Y), epochs=2, checkpoint=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(_checkpoint, "save_file", disk_full)
        with pytest.raises(OSError, match="No space"):
            train(peers(0), (X, Y), checkpoint=tmp_path)
    (tmp_path / ".checkpoint.safetensors.new-killed").write_bytes(b"half")
    assert_same(train(peers(1), (X, Y), checkpoint=tmp_path), train(peers(0), (X, Y)))
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.safetensors"]


def small_run(folder, **changes):
    """The run whose first two epochs are stored in FORMAT_1."""
    model = StackedMLP(4, 3, hidden=[2])
    for parameter in model.parameters():
        parameter.detach().view(-1).copy_(torch.arange(parameter.numel()).cos())
    options = {
        "model": model,
        "data": (X, Y),
        "validation": (X, Y),
        "score": "loss",
        "teaching": Teaching("cnlcu_soft", forget=0.25, ramp=1),
        "sharpness": Sharpness(),
        "average": 0.5,
        "batch_size": 48,
    }
    return train(checkpoint=folder, **options | changes)


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copy(FORMAT_1 / "checkpoint.safetensors", tmp_path))


def test_a_stored_checkpoint_of_format_1_still_resumes(stored):
    epochs = []
    resumed = small_run(stored.parent, callback=lambda entry, kept: epochs.append(entry["epoch"]))
    assert epochs == [2, 3, 4]
    assert_same(resumed, small_run(None), atol=1e-5)
    with safe_open(stored, "pt") as file:
        assert json.loads(file.metadata()["run"])["identity"]["batch_size"] == 48


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"model": StackedMLP(4, 3, hidden=[5])}, "model was"),
        ({"data": (X + 1, Y)}, "data was 48 rows"),
        ({"data": (X, Y.flip(0))}, "data was 48 rows"),
        ({"sharpness": Sharpness(rho=0.1)}, "sharpness was"),
        ({"optimizer": torch.optim.SGD}, "AdamW at rate 0.001 and is now SGD"),
        ({"scheduler": lr_scheduler.CosineAnnealingLR}, "scheduler was None"),
        ({"epochs": 1}, "already has 2 epochs"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_left_alone(stored, change, message):
    before = stored.read_bytes()
    with pytest.raises(InputError, match=message):
        small_run(stored.parent, **change)
    assert stored.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-20],
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content.replace(b"history", b"mystery"),
    ],
)
def test_a_damaged_checkpoint_is_refused(stored, damage):
    stored.write_bytes(damage(stored.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        small_run(stored.parent)


def test_a_newer_format_asks_for_an_upgrade(stored):
    save_file(load_file(FORMAT_1 / stored.name), stored, {"format": "2"})
    with pytest.raises(InputError, match="Upgrade steadfit"):
        small_run(stored.parent)


def test_what_cannot_be_saved_is_refused_before_training(stored):
    def with_a_function(parameters):
        return torch.optim.SGD([{"params": parameters, "hook": print}])

    with pytest.raises(InputError, match="is a file"):
        small_run(stored)
    with pytest.raises(InputError, match="only tensors, numbers and text"):
        small_run(stored.parent / "new", optimizer=with_a_function, callback=pytest.fail)


def kept(result):
    return [round(entry["kept"], 2) for entry in result.history]


def ramped(ramp, epochs, folder=None):
    teaching = Teaching("small_loss", forget=0.5, ramp=ramp)
    options = {"teaching": teaching, "epochs": epochs, "batch_size": 40, "checkpoint": folder}
    return train(nn.Linear(4, 3), (X[:40], Y[:40]), **options)


@pytest.mark.parametrize(
    ("ramp", "epochs", "reached"), [(None, 2, 1), (None, 6, 2), (None, 36, 10), (10, 12, 10)]
)
def test_the_default_ramp_follows_the_length_of_the_run(ramp, epochs, reached):
    assert kept(ramped(ramp, epochs)).index(0.5) == reached


def test_a_run_that_is_made_longer_keeps_its_ramp(tmp_path):
    ramped(None, 2, tmp_path)
    with pytest.raises(InputError, match="ramp was 1 and is now 10"):
        ramped(10, 9, tmp_path)
    assert kept(ramped(None, 9, tmp_path)) == [1] + [0.5] * 8


@pytest.mark.parametrize("ramp", [None, 10])
def test_a_checkpoint_that_names_no_ramp_means_ten_epochs(tmp_path, ramp):
    ramped(10, 2, tmp_path)
    with safe_open(tmp_path / "checkpoint.safetensors", "pt") as file:
        identity = json.loads(file.metadata()["run"])["identity"]
    assert identity["teaching"] == {"method": "small_loss", "forget": 0.5}
    checkpoint = _checkpoint.Checkpoint(tmp_path, identity)
    checkpoint.save({name: part for name, part in checkpoint.load().items() if name != "ramp"})
    assert kept(ramped(ramp, 4, tmp_path)) == [1, 0.95, 0.9, 0.85]
