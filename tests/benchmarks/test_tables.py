import numpy as np
import pandas as pd
import pytest

from benchmarks import tables
from benchmarks.__main__ import main
from benchmarks.harness import Run
from benchmarks.tables._problems import make_problem


def test_the_smoke_run_prints_the_lead_and_resumes(tmp_path, capsys, monkeypatch):
    run = Run(tmp_path / "absent", tmp_path, smoke=True, seeds=1)
    records = tables.main(run)
    assert len(records) == 4 * 5
    assert min(each["balanced"] for each in records if each["labelling"] == "clean") > 85
    assert "lead over the best peer" in capsys.readouterr().out
    monkeypatch.setattr(tables, "_score", None)
    assert tables.main(run) == records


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
