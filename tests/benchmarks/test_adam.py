import json

from benchmarks.harness import Run
from benchmarks.papers import adam


def test_smoke_run_tells_adam_from_normalised_descent(tmp_path, capsys):
    adam.main(Run(tmp_path, tmp_path, smoke=True, seeds=1))
    lines = (tmp_path / "results.jsonl").read_text().splitlines()
    results = {r["key"]["setting"]: r["figures"] for r in map(json.loads, filter(None, lines))}
    ours, other = results["optimizers: Adam"], results["optimizers: normalised descent"]
    assert ours["inf"][-1] > other["inf"][-1] + 0.1
    assert ours["2"][-1] < other["2"][-1] <= 1
    assert "exponent of the gap" in capsys.readouterr().out
    assert (tmp_path / "adam.png").stat().st_size > 10_000
