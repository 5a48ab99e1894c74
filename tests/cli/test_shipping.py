"""`export`, and the flags of `predict` and `fit` that serve a model in use."""

import json

import numpy as np
import onnxruntime
import pandas as pd

from tests.tables import mixed_table, small_networks


def test_export_writes_a_file_or_a_folder_that_answer_alike(cli, shop, tmp_path, monkeypatch):
    small_networks(monkeypatch, 32, 100)
    for out in ("small.onnx", "small"):
        result = cli("export", shop / "model", shop / "train.csv", "--out", tmp_path / out)
        assert (result.code, "of min_recall against the full one" in result.out) == (0, True)
    cli("predict", tmp_path / "small", shop / "test.csv", "--out", tmp_path / "answers.csv")
    session, new = (
        onnxruntime.InferenceSession(tmp_path / "small.onnx"),
        pd.read_csv(shop / "test.csv"),
    )
    labels, _ = session.run(
        None, {each.name: new[each.name].to_numpy() for each in session.get_inputs()}
    )
    assert labels.tolist() == pd.read_csv(tmp_path / "answers.csv")["prediction"].tolist()
    assert np.mean(labels == new["label"]) > 0.9
    assert (
        "800 rows" in cli("export", shop / "model", shop / "test.csv", "--out", tmp_path / "x").err
    )
    assert (
        "full model"
        in cli("export", shop / "model", shop / "train.csv", "--out", shop / "model").err
    )


def test_predict_gives_reasons_defers_and_warns_of_other_units(cli, shop, tmp_path):
    new = pd.read_csv(shop / "test.csv")[:120]
    new.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    flags = "--explain", "--defer", 0.2, "--out", tmp_path / "answers.csv"
    result = cli("predict", shop / "model", tmp_path / "new.csv", *flags)
    answers = pd.read_csv(tmp_path / "answers.csv")
    assert list(answers)[-4:] == ["defer", "reason_1", "reason_2", "reason_3"]
    assert "may be poor" not in result.err
    assert f"Marked {answers['defer'].sum()} rows" in result.err
    assert 0.1 < answers["defer"].mean() < 0.3
    assert answers["reason_1"][new["ratio"] > 25].str.match(r"ratio = [\d,]+ \(\+0\.\d\d\)").all()
    new.assign(size=new["size"] * 1000).to_csv(tmp_path / "new.csv", index=False)
    for command in ("predict", "evaluate"):
        assert "source: 'size'." in cli(command, shop / "model", tmp_path / "new.csv").err


def test_parquet_parts_are_answered_one_by_one_and_nothing_is_overwritten(cli, shop, tmp_path):
    new, parts = pd.read_csv(shop / "test.csv"), tmp_path / "parts"
    parts.mkdir()
    for name, rows in {"a": new[:30], "b": new[:0], "c": new[30:50]}.items():
        rows.to_parquet(parts / f"{name}.parquet")
    assert "Wrote 50" in cli("predict", shop / "model", parts, "--out", tmp_path / "out").err
    assert pd.read_parquet(tmp_path / "out")["key"].tolist() == list(map(str, range(50)))
    for out in (tmp_path / "out", parts, parts / "inside"):
        assert "Name a new folder" in cli("predict", shop / "model", parts, "--out", out).err
    alone = cli("predict", shop / "model", shop / "test.csv", "--cluster", "tcp://127.0.0.1:1")
    assert "folder of parts" in alone.err


def test_fit_takes_a_time_and_a_ceiling(cli, tmp_path):
    X, y, _ = mixed_table(600)
    days = pd.date_range("2024-01-01", periods=600).strftime("%d.%m.%Y")
    X.assign(day=days, label=y).to_csv(tmp_path / "data.csv", index=False)
    fit = "fit", tmp_path / "data.csv", "--target", "label", "--effort", "quick", "--json"
    result = cli(
        *fit, "--time", "day", "--require", "coverage[rare]<=0.08", "--out", tmp_path / "m"
    )
    (rule,) = json.loads(result.out)["rules"]
    assert rule["low"] < rule["value"] < rule["high"] <= 0.08
    assert (rule["status"], round(rule["margin"] + rule["value"], 9)) == ("met", 0.08)
    assert "--time day" in (tmp_path / "m/report.html").read_text()
    X[:50].to_csv(tmp_path / "new.csv", index=False)
    assert cli("predict", tmp_path / "m", tmp_path / "new.csv").code == 0
    assert "for --time" in cli(*fit, "--time", "dy").err
