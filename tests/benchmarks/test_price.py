import json

import numpy as np

from benchmarks.harness import Run
from benchmarks.papers import price


def test_smoke_run_shows_the_price_and_resumes(tmp_path, capsys):
    price.main(Run(tmp_path, tmp_path, smoke=True, seeds=1))
    printed, stored = capsys.readouterr().out, (tmp_path / "results.jsonl").read_text()
    records = [json.loads(line) for line in stored.splitlines() if line]

    def sparse_teacher(method):
        """Give the robust test accuracy on dense rows, over the runs at the largest radius."""
        runs = [r for r in records if r["key"].get("method") == method]
        runs = [r["figures"]["percent"] for r in runs if r["key"]["threat"] == "linf"]
        return np.mean([figures["test"][0][-1] for figures in runs])

    assert sparse_teacher("coordinate descent") > sparse_teacher("gradient descent") + 3
    networks = [r["figures"] for r in records if "rate" in r["key"] and r["key"]["seed"] == 0]
    assert len(networks) == 2
    assert all(60 < network["robust"] <= network["clean"] for network in networks)
    assert len(list(tmp_path.glob("price-*.png"))) == 3

    price.main(Run(tmp_path, tmp_path, smoke=True, seeds=1, only=("threats",)))
    assert capsys.readouterr().out in printed
    assert (tmp_path / "results.jsonl").read_text() == stored
