import numpy as np
import pandas as pd
import pytest

from benchmarks import ablation, efforts, tables
from benchmarks.__main__ import main
from benchmarks.harness import Run
from benchmarks.speed import fit, scale
from benchmarks.tables._problems import make_problem
from tests.tables import blobs


def test_the_smoke_run_prints_the_lead_and_resumes(tmp_path, capsys, monkeypatch):
    run = Run(tmp_path / "absent", tmp_path, smoke=True, seeds=1)
    records = tables.main(run)
    assert len(records) == 4 * 5 + 1
    assert min(each["balanced"] for each in records if each["labelling"] == "clean") > 85
    assert "lead over the best peer" in capsys.readouterr().out
    monkeypatch.setattr(tables, "score", None)
    assert tables.main(run) == records


def test_the_ablation_scores_every_variant_and_they_differ(tmp_path, capsys, monkeypatch):
    features, labels = blobs([300, 200, 100], gap=2.5)
    table = pd.DataFrame(features).add_prefix("x").assign(label=labels)
    monkeypatch.setattr(ablation, "load_table", lambda *_: table)
    record, real = ablation.main(Run(tmp_path / "absent", tmp_path, smoke=True, seeds=1))
    acted = [title for title in ablation.VARIANTS if title in record]
    assert len({record[title]["suspects"] for title in acted}) > 2
    assert {"without kernel", "with co-taught networks as well"} <= {*acted}
    assert "without linear" not in acted
    assert real[ablation.DEFAULT]["balanced"] > 75
    assert record[ablation.DEFAULT]["balanced"] > 75
    assert capsys.readouterr().out.split("real-noise")[0].count("| with") == len(acted) - 1


def test_the_ablation_of_n_grams_reads_texts_and_tries_no_networks(tmp_path, monkeypatch):
    monkeypatch.setattr(ablation, "table_names", lambda _: [])
    monkeypatch.setattr(ablation.real, "set_names", lambda _: [])
    monkeypatch.setattr(ablation, "TEXTS", ["words"])
    monkeypatch.setattr(ablation, "LABELLINGS", ["uniform"])
    topics = ["rain", "goal", "vote"] * 200
    texts = [f"some news about {topic} in story {n}" for n, topic in enumerate(topics)]
    (tmp_path / "text").mkdir()
    pd.DataFrame({"text": texts, "label": topics}).to_csv(tmp_path / "text/words.csv.gz")
    (record,) = ablation.main(Run(tmp_path, tmp_path, seeds=1, only=("n-grams",)))
    assert record[ablation.DEFAULT]["balanced"] > 90
    assert "without linear" in record
    assert "with SAM in the networks" not in record


def test_each_effort_is_compared_with_the_standard_one(tmp_path, capsys, monkeypatch):
    for name in ("standard", "thorough"):
        monkeypatch.setitem(efforts.EFFORTS, name, efforts.EFFORTS[name]._replace(folds=2, steps=8))
    records = efforts.main(Run(tmp_path / "absent", tmp_path, smoke=True, seeds=1))
    clean = {each["effort"]: each["balanced"] for each in records if each["labelling"] == "clean"}
    assert min(clean.values()) > 85
    thorough = capsys.readouterr().out.split("| thorough |")[1]
    assert f"{clean['thorough'] - clean['standard']:+.2f}" in thorough.split("|")[3]


def test_the_efforts_get_each_text_with_its_true_labels_and_its_real_ones(tmp_path, monkeypatch):
    problem = efforts.real.load(Run(tmp_path, tmp_path), efforts.real.SMOKE)
    monkeypatch.setattr(efforts, "table_names", lambda _: ["wine"])
    monkeypatch.setattr(efforts.real, "load", lambda *_: problem)
    found = efforts._problems(Run(tmp_path, tmp_path, only=("trec-rules",)))
    wrong = {key["labelling"]: np.mean(load().given != problem.true) for key, load in found}
    assert wrong == {"clean": 0, "real": 0.25}


def test_fits_are_timed_beside_cleanlab(tmp_path, capsys):
    records = fit.main(Run(tmp_path / "absent", tmp_path, smoke=True, seeds=1))
    assert [each["method"] for each in records] == ["cleanlab", "standard", "quick"]
    assert "| cleanlab | " in capsys.readouterr().out


def test_fitting_and_predicting_are_measured_in_processes_of_their_own(tmp_path):
    fitted, predicted = scale.main(Run(tmp_path / "absent", tmp_path, smoke=True, seeds=1))
    assert fitted["accuracy"] > 55
    assert fitted["peak GB"] != predicted["peak GB"]


def test_the_split_follows_the_protocol():
    labels = np.repeat(["big", "small", "dropped"], [12_000, 3000, 39])
    table = pd.DataFrame({"x": np.arange(len(labels)) // 3, "label": labels})
    problem = make_problem(table, "pair", seed=0)
    assert np.bincount(problem.true) == pytest.approx([4000, 1000], abs=3)
    assert len(problem.train) <= 5000
    assert len(problem.train) + len(problem.test) == 15_000
    assert not set(problem.train["x"]) & set(problem.test["x"])
    assert (problem.given != problem.true).mean() == pytest.approx(0.2, abs=0.02)
    assert np.array_equal(problem.test_labels, problem.test["x"] >= 4000)


def test_missing_data_are_explained(tmp_path, capsys):
    assert main(["tables", "--data", str(tmp_path), "--out", str(tmp_path)]) == 2
    assert "UCI" in capsys.readouterr().err
