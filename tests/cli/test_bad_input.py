"""Bad input gets one short message and exit code 2, and leaves nothing behind."""

import json
import os
import shutil
import signal
import tempfile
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
        ("fit absent.csv --target label --device gpu", "Unknown device 'gpu'"),
        ("audit absent.csv --target label --device gpu", "Unknown device 'gpu'"),
        ("predict absent test.csv --device cuda:99", "no device 'cuda:99'"),
        ("evaluate absent test.csv --device gpu", "Unknown device 'gpu'"),
        ("audit train.csv --target label --out model/model.json", "a file of the model"),
        ("predict model test.csv --out model/consensus.csv", "a file of the model"),
        ("predict absent test.csv --out model/held_out.safetensors", "a file of the model"),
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
        (edit_manifest(lambda manifest: manifest.update(format_version=3)), "Upgrade steadfit"),
        (edit_manifest(lambda manifest: manifest.update(format_version=1)), "damaged"),
        (edit_manifest(lambda manifest: manifest.update(format="other")), "damaged"),
        (edit_manifest(lambda manifest: manifest.pop("manifest_sha256")), "damaged"),
        (edit_manifest(lambda manifest: manifest["columns"]["columns"].reverse()), "damaged"),
        (lambda model: (model / "model.json").write_text("[" * 100_000), "damaged"),
        (lambda model: (model / "model.json").unlink(), "model.json is missing"),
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
@pytest.mark.parametrize(("step", "nth"), [("write_bytes", 2), ("rename", 1)])
def test_a_failure_while_saving_leaves_the_old_model(
    cli, desk, monkeypatch, tmp_path_factory, failure, code, step, nth
):
    calls, real, spare = [], getattr(Path, step), tmp_path_factory.mktemp("spare")

    def failing(path, *arguments):
        calls.append(path)
        if len(calls) == nth:
            raise failure
        return real(path, *arguments)

    before = snapshot(desk)
    monkeypatch.setattr(Path, step, failing)
    monkeypatch.setattr(tempfile, "tempdir", str(spare))
    monkeypatch.setattr("steadfit._report.page.render", lambda *_, **__: b"")
    result = cli("retune", "model", "--objective", "accuracy", "--out", "model")
    assert result.code == code
    assert snapshot(desk) == before
    if failure is OSError:
        (kept,) = spare.iterdir()
        assert str(kept) in result.err
        assert '"accuracy"' in cli("evaluate", kept, "test.csv", "--json", "--device", "cpu").out


@pytest.mark.parametrize("command", ["audit train.csv --target label", "predict model test.csv"])
@pytest.mark.parametrize(
    "write",
    [
        lambda table, path: table.to_csv(path, index=False, encoding="utf-8-sig"),
        lambda table, path: table.to_csv(path, index=False, sep="\t", encoding="utf-16"),
        lambda table, path: table.rename(columns=str.title).to_csv(path, index=False, sep=";"),
        lambda table, path: table.to_excel(path, index=False),
    ],
    ids=["csv", "utf-16", "title case", "workbook"],
)
def test_a_list_with_one_check_is_not_overwritten(cli, desk, command, write):
    listed = pd.read_csv("model/suspects.csv", dtype=object)
    listed.loc[len(listed) - 1, "checked"] = "NA"
    write(listed, "list.xlsx")
    before = snapshot(desk)
    result = cli(*command.split(), "--out", "list.xlsx")
    assert (result.code, snapshot(desk)) == (2, before)
    assert "someone has filled in" in result.err


@pytest.mark.parametrize("name", ["list.xlsx", "list.xlsm", "list.csv"])
@pytest.mark.parametrize(
    "spoil",
    [lambda whole: whole[:-100], lambda whole: b"\xd0\xcf\x11\xe0" + bytes(len(whole))],
    ids=["cut short", "an unreadable compound file"],
)
def test_a_workbook_that_cannot_be_read_is_not_overwritten(cli, desk, name, spoil):
    listed = pd.read_csv("model/suspects.csv").assign(checked="NA")
    listed.to_excel(whole := Path("whole.xlsx"), index=False)
    Path(name).write_bytes(spoil(whole.read_bytes()))
    before = snapshot(desk)
    result = cli("predict", "model", "test.csv", "--out", name)
    assert (result.code, snapshot(desk)) == (2, before)
    assert "may hold checks" in result.err


def test_a_damaged_list_is_kept_and_not_said_to_be_filled_in(cli, desk):
    Path("list.csv").write_text("id,checked\n1,\n2,\n3,,far,too,many\n")
    before = snapshot(desk)
    result = cli("predict", "model", "test.csv", "--out", "list.csv")
    assert (result.code, snapshot(desk)) == (2, before)
    assert "may hold checks" in result.err


def test_a_report_that_speaks_of_checked_rows_is_no_list(cli, desk):
    shutil.copy("model/report.html", "old.html")
    assert "checked" in (before := Path("old.html").read_text())
    assert cli("evaluate", "model", "test.csv", "--report", "old.html").code == 0
    assert Path("old.html").read_text() != before


def test_a_list_with_no_check_and_earlier_predictions_are_overwritten(cli, desk):
    shutil.copy("model/suspects.csv", "model/out.csv")
    for _ in range(2):
        assert cli("predict", "model", "test.csv", "--out", "model/out.csv").code == 0
    assert "prediction" in pd.read_csv("model/out.csv")


def test_the_demo_keeps_checks_that_were_added_to_its_table(cli, desk):
    Path("demo").mkdir()
    pixels = [f"pixel_{row}_{column}" for row in range(8) for column in range(8)]
    table = pd.DataFrame([["scan", *[0] * 64, 3, 8]], columns=["id", *pixels, "digit", "checked"])
    table.to_csv("demo/train.csv", index=False)
    assert "someone has filled in" in cli("demo", "--out", "demo").err


def test_the_model_is_saved_when_the_report_and_the_list_fail(cli, desk, monkeypatch):
    for name in ("_report.page.render", "_storage.model.suspect_table"):
        monkeypatch.setattr(f"steadfit.{name}", lambda _: 1 / 0)
    result = cli("retune", "model", "--objective", "accuracy", "--out", "model")
    assert (result.code, result.out) == (0, "The model is in model.\n")
    for name in ("report.html", "suspects.csv"):
        assert f"Warning: The model is saved without {name}" in result.err
        assert not Path("model", name).exists()
    assert '"accuracy"' in cli("evaluate", "model", "test.csv", "--json").out


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_not_replaced(cli, desk):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert cli("predict", "model", "test.csv", "--out", "pipe").code == 0
        assert pipe.readline().startswith("key,prediction")
    assert Path("pipe").is_fifo()
