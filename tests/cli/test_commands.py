import io
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score

from steadfit import SteadfitWarning, load
from steadfit._learners.effort import EFFORTS
from tests.tables import blobs, mixed_table, visits

TEXT = {"dtype": str, "keep_default_na": False}


def refit(cli, shop, out, *more, data=None):
    fit = ["fit", data or shop / "train.csv", "--target", "label", "--effort", "quick"]
    return cli(*fit, "--out", out, *more)


def test_the_summary_says_what_a_newcomer_needs(shop):
    summary = (shop / "summary.txt").read_text()
    for expected in ["min_recall: ", "90% interval", "middling", "look wrong", "suspects.csv"]:
        assert expected in summary


def test_suspects_are_the_flipped_rows_under_their_ids_and_spreadsheet_rows(shop):
    suspects = pd.read_csv(shop / "model/suspects.csv", **TEXT)
    own = "row id given suggested p_wrong checked reason round fingerprint"
    assert " ".join(suspects) == f"{own} weight size ratio age colour"
    assert suspects["p_wrong"].astype(float).is_monotonic_decreasing
    positions, table = suspects["id"].astype(int).to_numpy(), mixed_table(800, 0.2)
    assert suspects["id"].str.len().eq(5).all()
    assert np.array_equal(suspects["row"].astype(int), positions + 2)
    assert (table.given != table.true).to_numpy()[positions].mean() > 0.85


def test_predict_writes_ids_predictions_and_probabilities(cli, shop, tmp_path):
    result = cli("predict", shop / "model", shop / "test.csv")
    table, test = pd.read_csv(io.StringIO(result.out), **TEXT), pd.read_csv(shop / "test.csv")
    assert list(table) == ["key", "prediction", "p_common", "p_middling", "p_rare"]
    assert table["key"][7] == "00007"
    assert recall_score(test["label"], table["prediction"], average=None).min() > 0.85
    expected = load(shop / "model").predict_proba(test)
    assert table.iloc[:, 2:].to_numpy(float) == pytest.approx(expected, rel=1e-5)
    assert cli("predict", shop / "model", shop / "test.csv", "--out", tmp_path / "p.csv").out == ""
    assert (tmp_path / "p.csv").read_text() == result.out


def test_a_prediction_file_may_differ_in_dialect_and_column_order(cli, shop, tmp_path):
    test = pd.read_csv(shop / "test.csv", dtype={"key": str})
    test.iloc[:, ::-1].to_csv(
        tmp_path / "x.csv", sep=";", decimal=",", encoding="utf-16", index=False
    )
    plain, other = (
        cli("predict", shop / "model", path) for path in (shop / "test.csv", tmp_path / "x.csv")
    )
    assert other.out == plain.out
    assert "decimal" in other.err


def test_prediction_needs_no_row_level_file(cli, shop, tmp_path):
    private = shutil.ignore_patterns("held_out*", "suspects*", "report*")
    shutil.copytree(shop / "model", tmp_path / "bare", ignore=private)
    whole, bare = (
        cli("predict", m, shop / "test.csv") for m in (shop / "model", tmp_path / "bare")
    )
    assert bare == whole
    result = cli("retune", tmp_path / "bare", "--objective", "mcc", "--out", tmp_path / "new")
    assert result.code == 2
    assert "held_out.safetensors" in result.err


def test_the_id_and_the_target_are_found_under_another_case(cli, shop, tmp_path):
    header, rows = (shop / "test.csv").read_text().split("\n", 1)
    (tmp_path / "x.csv").write_text(f"{header.upper()}\n{rows}")
    for command in (["predict"], ["evaluate", "--json"]):
        plain, upper = (
            cli(*command, shop / "model", path) for path in (shop / "test.csv", tmp_path / "x.csv")
        )
        assert upper == plain
    (tmp_path / "x.csv").write_text(f"{header.replace('key', 'other')}\n{rows}")
    assert "no column 'key'" in cli("predict", shop / "model", tmp_path / "x.csv").err


def test_evaluate_agrees_with_scikit_learn_on_every_row(cli, shop):
    figures = json.loads(cli("evaluate", shop / "model", shop / "test.csv", "--json").out)
    test = pd.read_csv(shop / "test.csv")
    recalls = recall_score(test["label"], load(shop / "model").predict(test), average=None)
    assert [each["recall"]["value"] for each in figures["classes"]] == pytest.approx(recalls)
    assert [each["rows"] for each in figures["classes"]] == [300, 150, 50]
    assert figures["score"]["low"] < figures["score"]["value"] == pytest.approx(recalls.min())
    assert "agreement with the labels" in cli("evaluate", shop / "model", shop / "test.csv").out


@pytest.mark.parametrize(
    "aim", [["--objective", "balanced_accuracy"], ["--order", "rare,middling,common"]]
)
def test_evaluate_counts_an_unseen_label_as_a_mistake(aim, cli, shop, tmp_path):
    test, model = pd.read_csv(shop / "test.csv"), tmp_path / "m"
    test.loc[:39, "label"] = "new"
    test.to_csv(data := tmp_path / "new.csv", index=False)
    assert cli("retune", shop / "model", *aim, "--out", model).code == 0
    result = cli("evaluate", model, data, "--json", "--report", tmp_path / "report.html")
    assert re.search(r"'new'.* 40 row\(s\) count as mistakes.* mistyped. Choose from", result.err)
    figures, fitted = json.loads(result.out), load(model)
    with pytest.warns(SteadfitWarning, match="mistakes"):
        assert figures["score"]["value"] == pytest.approx(fitted.score(test, test["label"]))
    right = (named := fitted.predict(test)) == test["label"]
    for each in figures["classes"]:
        own = test["label"] == each["class"]
        assert each["recall"]["value"] == pytest.approx(right[own].mean())
        assert each["precision"]["value"] == pytest.approx(right[named == each["class"]].mean())
    assert "on 500 rows" in cli("evaluate", model, data).out


def test_retune_reports_each_rule_and_the_rule_survives_saving(cli, shop, tmp_path):
    rules = ["--require", "recall[rare]>=0.8", "--require", "precision[middling]>=0.9"]
    result = cli(
        "retune", shop / "model", "--objective", "macro_f1", *rules, "--out", tmp_path / "m"
    )
    assert re.search(r"recall\[rare\]>=0.8: (met|MISSED|unproven), at [\d.]+%", result.out)
    figures = json.loads(cli("evaluate", tmp_path / "m", shop / "test.csv", "--json").out)
    assert (figures["objective"], len(figures["rules"])) == ("macro_f1", 2)
    result = cli("retune", tmp_path / "m", "--require", "", "--out", tmp_path / "m", "--json")
    assert (json.loads(result.out)["objective"], json.loads(result.out)["rules"]) == (
        "macro_f1",
        [],
    )


def test_costs_are_read_by_name_in_any_dialect(cli, shop, tmp_path):
    costs = "true;rare;common;middling\ncommon;1;0;1\nrare;0;10,5;5\nmiddling;1;2;0\n"
    (tmp_path / "costs.csv").write_text(costs)
    assert (
        cli(
            "retune", shop / "model", "--costs", tmp_path / "costs.csv", "--out", tmp_path / "m"
        ).code
        == 0
    )
    model, test = load(tmp_path / "m"), pd.read_csv(shop / "test.csv")
    cheapest = (model.predict_proba(test) @ [[0, 1, 1], [2, 0, 1], [10.5, 5, 0]]).argmin(1)
    assert np.array_equal(model.predict(test), model.classes_[cheapest])


def test_order_implies_kappa(cli, shop, tmp_path):
    result = cli(
        "retune", shop / "model", "--order", "rare, common,middling", "--out", tmp_path / "m"
    )
    assert result.code == 0
    assert load(tmp_path / "m").objective.order == ("rare", "common", "middling")


@pytest.mark.parametrize("by_id", [True, False])
def test_an_audit_is_checked_in_a_spreadsheet_and_passed_back(
    cli, shop, tmp_path, tiny_effort, by_id
):
    role = ["--id" if by_id else "--ignore", "key"]
    audit = ["audit", shop / "train.csv", "--target", "label", "--effort", "quick", *role]
    assert cli(*audit, "--top", 60, "--sample", 150, "--out", tmp_path / "list.csv").code == 0
    listed, table = (
        pd.read_csv(tmp_path / "list.csv"),
        mixed_table(800, 0.2),
    )  # Ids lose their zeros.
    assert listed["reason"].value_counts().to_dict() == {"random": 150, "suspect": 60}
    listed["checked"] = table.true.to_numpy()[listed["row"] - 2]
    listed.sort_values("given").to_csv(tmp_path / "list.csv", sep=";", index=False)
    result = refit(cli, shop, tmp_path / "m", *role, "--checked", tmp_path / "list.csv", "--json")
    key = "id" if by_id else "content"
    assert f"210 checked labels from {tmp_path / 'list.csv'}, matched by {key}" in result.err
    figures = json.loads(result.out)
    assert figures["labels"] == "checked"
    assert figures["noise_rate"] == pytest.approx((table.given != table.true).mean(), abs=0.05)
    assert pd.read_csv(tmp_path / "m/suspects.csv")["checked"].count() == 210


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("row,id,given,checked\n2,,,\n", "is empty"),
        ("row,id,given,checked\n9999,,,rare\n", "row '9999'"),
        ("row,id,given,checked\n2,,,rare\n2,,,common\n", "two different"),
        ("row,id,given,checked\n2,,other,other\n", "have changed since"),
        ("row,given\n2,rare\n", "no column 'checked'"),
    ],
)
def test_a_wrong_checked_file_is_explained(cli, shop, tmp_path, lines, message):
    (tmp_path / "list.csv").write_text(lines)
    result = refit(cli, shop, tmp_path / "m", "--checked", tmp_path / "list.csv")
    assert result.code == 2
    assert message in result.err


def test_a_new_class_among_the_checks_is_used_and_may_be_a_typo(cli, shop, tmp_path, tiny_effort):
    (tmp_path / "list.csv").write_text("row,id,given,checked\n2,,,rar\n")
    result = refit(cli, shop, tmp_path / "m", "--checked", tmp_path / "list.csv")
    assert result.code == 0
    assert "'rar' may be a typo for 'rare'" in result.err


def test_refitting_keeps_what_the_user_put_in_the_folder(cli, shop, tmp_path, tiny_effort):
    out = shutil.copytree(shop / "model", tmp_path / "model")
    (out / "notes.txt").write_text("mine")
    (out / "suspects.csv").write_text("an afternoon of checking")
    assert refit(cli, shop, out, "--objective", "mcc").code == 0
    assert load(out).objective == "mcc"
    assert (out / "notes.txt").read_text() == "mine"
    assert (out / "suspects.edited.csv").read_text() == "an afternoon of checking"


def test_awkward_labels_stay_classes_and_stay_text(cli, shop, tmp_path, tiny_effort):
    names = np.array(["NA", "None", "01", "1", "=1+1", "[red]\x1b[2Jx"])
    features, labels = blobs([25] * 6)
    frame = pd.DataFrame(features).add_prefix("x").assign(label=names[labels], who="@a")
    frame.loc[:2, "label"] = ""
    frame.to_csv(tmp_path / "odd.csv", index=False)
    result = refit(cli, shop, tmp_path / "m", "--id", "who", data=tmp_path / "odd.csv")
    assert sorted(load(tmp_path / "m").classes_) == sorted(names)
    assert "no label were left out: 3" in result.err
    assert "[red]\\x1b[2Jx" in result.out
    assert "\x1b" not in result.out + result.err
    cells = pd.read_csv(tmp_path / "m/suspects.csv", **TEXT).stack()
    assert {"'=1+1", "@a"} <= set(cells)
    assert not cells.str.startswith("=").any()


def test_the_demo_beats_a_plain_classifier(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(EFFORTS, "standard", EFFORTS["quick"])
    result = cli("demo", "--out", tmp_path)
    assert "spoilt on purpose" in result.out
    plain, ours = (float(line.split()[-2].rstrip("%")) for line in result.out.splitlines()[-3:-1])
    assert ours > plain + 3
    assert cli("evaluate", tmp_path / "model", tmp_path / "test.csv").code == 0


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"]])
def test_help_imports_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "steadfit", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Train a" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "cyclopts" in imported
    assert not imported & {"torch", "pandas", "numpy", "sklearn"}


@pytest.mark.parametrize(
    ("chosen", "policy"), [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE")]
)
def test_waiting_threads_sleep_unless_the_user_chose_otherwise(chosen, policy):
    code = "import os; from steadfit.cli import main; main(['--version'])"
    code += "; print(os.environ['OMP_WAIT_POLICY'])"
    others = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=others | chosen, text=True)
    assert printed.split()[-1] == policy


def test_evaluate_goes_by_the_models_groups_and_says_if_the_file_has_none(cli, tmp_path):
    for seed, name in enumerate(["train", "test"]):
        rows, labels, who = visits([30, 30], [10, 10], seed)
        rows.assign(label=labels, patient=who).to_csv(tmp_path / f"{name}.csv", index=False)
    assert refit(cli, tmp_path, tmp_path / "m", "--group", "patient").code == 0
    rows.assign(label=labels, Patient=who).to_csv(tmp_path / "upper.csv", index=False)
    rows.assign(label=labels).to_csv(tmp_path / "bare.csv", index=False)
    rows.assign(label=labels, patient="A").to_csv(tmp_path / "one.csv", index=False)
    own, upper, bare, one = (
        cli("evaluate", tmp_path / "m", tmp_path / f"{name}.csv", "--json")
        for name in ("test", "upper", "bare", "one")
    )
    wide, narrow = (json.loads(each.out)["score"] for each in (own, bare))
    assert wide["high"] - wide["low"] > 2 * (narrow["high"] - narrow["low"])
    assert (upper, one) == (own, bare)
    assert "--group 'patient', but this file does not name two" in bare.err
    assert "--group" not in own.err
