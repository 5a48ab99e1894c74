import json

import pytest

from benchmarks.harness import Run
from benchmarks.papers import _selmix_data
from benchmarks.papers import selmix as paper
from benchmarks.speed import selmix as speed
from steadfit import InputError


def records(folder):
    return map(json.loads, (folder / "results.jsonl").read_text().strip().splitlines())


def test_selmix_lifts_the_worst_class_over_its_start(tmp_path, capsys):
    paper.main(Run(tmp_path, tmp_path, smoke=True, seeds=1, only=("semi", "supervised-pair")))
    worst = {
        (record["key"]["setting"], record["key"]["method"]): record["figures"]["min recall"]
        for record in records(tmp_path)
    }
    assert worst["semi", "SelMix, G-mean"] > worst["semi", "start"] + 10
    assert worst["supervised-pair", "offsets, min recall"] > worst["supervised-pair", "start"] + 10
    assert (tmp_path / "selmix.png").stat().st_size
    assert capsys.readouterr().out.count("| method |") == 2


def test_the_long_tail_has_the_published_sizes():
    assert _selmix_data.long_tail(1500, 100) == [1500, 899, 539, 323, 193, 116, 69, 41, 25, 15]
    assert sum(_selmix_data.long_tail(3000, 100)) == 7443


def test_missing_data_names_the_package(tmp_path, monkeypatch):
    monkeypatch.setattr(_selmix_data, "DEBIAN_FOLDER", tmp_path)
    with pytest.raises(InputError, match="dataset-fashion-mnist"):
        paper.main(Run(tmp_path, tmp_path))


def test_the_speed_benchmark_measures_every_goal(tmp_path):
    speed.main(Run(tmp_path, tmp_path, smoke=True, seeds=1))
    peaks = {
        record["key"]["objective"]: record["figures"]["matrices"] for record in records(tmp_path)
    }
    assert peaks.keys() == speed.GOALS.keys()
    assert all(1 < peak < 50 for peak in peaks.values())
