import json

import pytest

from benchmarks.harness import Run
from benchmarks.papers import robust
from tests.tables import small_networks


def test_smoke_run_agrees_with_art(tmp_path, capsys, monkeypatch):
    small_networks(monkeypatch, 32, 30)
    robust.main(Run(tmp_path, tmp_path, smoke=True, seeds=1))
    lines = (tmp_path / "results.jsonl").read_text().split("\n")[1:]
    found = {each["key"]["method"]: each["figures"] for each in map(json.loads, lines)}
    ours = found["fit --threat"]
    assert 60 < ours["robust"] < ours["clean"]
    assert ours["robust"] == pytest.approx(found["ART"]["robust"], abs=1)
    assert found["AdamW"]["validation"] == {name: ours["validation"][name] for name in robust.ADAMW}
    assert "lead over AdamW" in capsys.readouterr().out
