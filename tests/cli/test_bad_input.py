"""Bad input gets one short message and exit code 2, and leaves nothing behind."""

import json
import os
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def desk(shop, tmp_path, monkeypatch):
    """A working folder with a model, good files and bad ones."""
    shutil.copytree(shop, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    train = pd.read_csv("train.csv")
    train.head(0).to_csv("header.csv", index=False)
    train.assign(label="same").to_csv("one.csv", index=False)
    train.drop(columns="size").to_csv("short.csv", index=False)
    Path("empty.csv").touch()
    Path("photos").mkdir()
    Path("photos/model.json").write_text('{"of": "someone else"}')
    return tmp_path


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --target label", "absent.csv"),
        ("fit train.csv --target lable", "Did you mean 'label'?"),
        ("fit train.csv --target zzz", "Choose from 'size'"),
        ("fit train.csv", "--target"),
        ("fit one.csv --target label", "only one class"),
        ("fit header.csv --target label", "no rows"),
        ("fit empty.csv --target label", "empty"),
        ("fit train.csv --target size", "continuous"),
        ("fit train.csv --target label --id label", "both name"),
        ("fit train.csv --target label --ignore colur", "Did you mean 'colour'?"),
        ("fit train.csv --target label --checked nowhere.csv", "nor is there such a file"),
        ("fit train.csv --target label --objective min_recal", "Did you mean 'min_recall'?"),
        ("fit train.csv --target label --objective cost", "--costs"),
        ("fit train.csv --target label --objective mcc --order a,b", "--order is for"),
        ("fit train.csv --target label --require recall[rar]>=0.9", "Did you mean 'rare'?"),
        ("fit train.csv --target label --noise lots", "--noise must be"),
        ("fit train.csv --target label --effort quik", "quick"),
        ("fit train.csv --target label --seed -1", "seed"),
        ("fit train.csv --target label --out photos", "not a model folder"),
        ("fit train.csv --target label --out .", "not a model folder"),
        ("fit train.csv --target label --out test.csv", "not a model folder"),
        ("fit train.csv --target label --out test.csv/model", "is a file"),
        ("predict model short.csv --out new.csv", "'size'"),
        ("predict model test.csv --out test.csv", "overwrite"),
        ("predict model test.csv --out photos", "is a folder"),
        ("predict absent test.csv", "does not exist"),
        ("predict test.csv model", "is a file"),
        ("predict photos test.csv", "not a steadfit model"),
        ("evaluate model one.csv", "'same'"),
        ("retune model --out new", "nothing to change"),
        ("audit train.csv --target label --sample -3", "--sample"),
        ("fitt train.csv", "fit"),
    ],
)
def test_the_cause_is_named_and_nothing_is_written(cli, desk, command, message):
    before = snapshot(desk)
    result = cli(*command.split())
    assert (result.code, result.out) == (2, "")
    assert result.err.splitlines()[-1].startswith("Error: ")
    assert message in result.err.splitlines()[-1]
    assert snapshot(desk) == before


def edit_manifest(change):
    def damage(model):
        manifest = json.loads((model / "model.json").read_text())
        change(manifest)
        (model / "model.json").write_text(json.dumps(manifest))

    return damage


def truncate(pattern):
    def damage(model):
        path = next(model.glob(pattern))
        path.write_bytes(path.read_bytes()[:200])

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (truncate("model.json"), "damaged"),
        (truncate("weights.safetensors"), "weights.safetensors has changed"),
        (truncate("*.txt"), "has changed"),
        (lambda model: (model / "weights.safetensors").unlink(), "is missing"),
        (lambda model: (model / "model.json").write_text("[]"), "damaged"),
        (edit_manifest(lambda manifest: manifest.pop("classes")), "damaged"),
        (edit_manifest(lambda manifest: manifest["classes"]["values"].pop()), "damaged"),
        (edit_manifest(lambda manifest: manifest["texts"].append("../summary")), "damaged"),
        (edit_manifest(lambda manifest: manifest.update(format_version=2)), "Upgrade steadfit"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(cli, desk, damage, message):
    damage(desk / "model")
    result = cli("predict", "model", "test.csv")
    assert (result.code, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_training_leaves_the_old_model(cli, desk, monkeypatch, number):
    monkeypatch.setattr("lightgbm.train", lambda *_, **__: signal.raise_signal(number))
    before, handler = snapshot(desk), signal.signal(signal.SIGINT, signal.default_int_handler)
    result = cli("fit", "train.csv", "--target", "label")
    signal.signal(signal.SIGINT, handler)
    assert result.code == 130
    assert snapshot(desk) == before


@pytest.mark.parametrize(("failure", "code"), [(KeyboardInterrupt, 130), (OSError, 2)])
@pytest.mark.parametrize(("step", "nth"), [("write_bytes", 2), ("rename", 1), ("rename", 2)])
def test_a_failure_while_saving_leaves_the_old_model(
    cli, desk, monkeypatch, failure, code, step, nth
):
    calls, real = [], getattr(Path, step)

    def failing(path, *arguments):
        calls.append(path)
        if len(calls) == nth:
            raise failure
        return real(path, *arguments)

    before = snapshot(desk)
    monkeypatch.setattr(Path, step, failing)
    assert cli("retune", "model", "--objective", "accuracy", "--out", "model").code == code
    assert snapshot(desk) == before


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_not_replaced(cli, desk):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert cli("predict", "model", "test.csv", "--out", "pipe").code == 0
        assert pipe.readline().startswith("key,prediction")
    assert Path("pipe").is_fifo()
