import json
from dataclasses import replace

import pytest
import torch

from benchmarks.harness import Run
from benchmarks.images import Images, digits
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
    assert worst["semi", "SelMix, min recall, CutMix"] > worst["semi", "start"] + 10
    assert (tmp_path / "selmix.png").stat().st_size
    assert capsys.readouterr().out.count("| method |") == 2


@pytest.mark.parametrize("setting", paper.SETTINGS)
def test_the_bundled_images_suffice_for_every_setting(setting):
    problem = paper.draw(digits(), paper.SMOKE, paper.SETTINGS[setting], 0)
    assert len(problem.data[1]) == sum(_selmix_data.long_tail(30, 10))
    assert len(problem.true_validation.unique()) == 10


def test_the_rivals_learn_and_the_balanced_heads_lift_the_worst_class():
    recipe, setting = replace(_selmix_data.SMOKE, epochs=100), _selmix_data.Setting(semi=True)
    trial = paper.Trial(_selmix_data.draw(digits(), recipe, setting, 100), recipe, 100, {})
    methods = paper.methods(recipe, setting)
    plain, abc, daso, cossl = (
        paper.assess(methods[name], trial) for name in ("FixMatch alone", "ABC", "DASO", "CoSSL")
    )
    assert min(abc["min recall"], cossl["min recall"]) > plain["min recall"] + 10
    assert daso["mean recall"] > 65
    assert daso != plain


def test_the_long_tail_has_the_published_sizes():
    assert _selmix_data.long_tail(1500, 100) == [1500, 899, 539, 323, 193, 116, 69, 41, 25, 15]
    assert sum(_selmix_data.long_tail(3000, 100)) == 7443


@pytest.mark.parametrize(
    ("kind", "sizes"), [("alike", [60, 6]), ("reversed", [6, 60]), ("balanced", [60, 60])]
)
def test_the_unlabelled_rows_have_the_sizes_asked_for(kind, sizes):
    labels = torch.arange(10).repeat(200)
    source = Images(255.0 * labels, labels, labels, labels)
    setting = _selmix_data.Setting(semi=True, unlabelled=kind, few_validation=True)
    problem = _selmix_data.draw(source, _selmix_data.SMOKE, setting, 0)
    assert problem.unlabelled.round().long().bincount()[[0, -1]].tolist() == sizes
    assert problem.validation[1].bincount().tolist() == [2] * 10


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
