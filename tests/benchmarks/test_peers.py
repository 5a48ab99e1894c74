import json

from benchmarks.harness import Run
from benchmarks.speed import peers


def test_every_contender_is_timed(tmp_path, capsys):
    peers.main(Run(tmp_path, tmp_path, smoke=True, seeds=1))
    figures = json.loads((tmp_path / "results.jsonl").read_text())["figures"]
    assert list(figures) == list(peers.contenders(1))
    assert f"{figures['two stacked'] / figures['one network']:.2f}" in capsys.readouterr().out
