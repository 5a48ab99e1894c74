import json

import pytest
import torch

from benchmarks.harness import Run
from benchmarks.papers import coteaching, coteaching_mnist


@pytest.mark.filterwarnings("ignore:The classes overlap")  # Eight steps cannot measure the noise.
def test_selection_keeps_cleaner_labels_than_plain_training(tmp_path, capsys):
    coteaching.main(Run(tmp_path, tmp_path, smoke=True, seeds=1))
    lines = (tmp_path / "results.jsonl").read_text().strip().splitlines()
    precision = {
        record["key"]["method"]["teaching"]: record["figures"]["precision"][-1]
        for record in map(json.loads, lines)
        if record["key"]["method"]["told_the_rate"]
    }
    assert precision["co_teaching"] > precision[None] + 3
    assert (tmp_path / "teaching-40.png").stat().st_size
    assert capsys.readouterr().out.count("| method |") == 3


def test_the_full_recipes_network_fits_mnist():
    with torch.device("meta"):
        assert coteaching.nine_layer_cnn()(torch.empty(2, 1, 28, 28)).shape == (2, 10)


def test_the_headline_runs_the_kinds_and_methods_that_are_named(tmp_path, capsys):
    run = Run(tmp_path, tmp_path, smoke=True, seeds=1, only=("tridiagonal", "plain", "co-teaching"))
    plain, taught = coteaching_mnist.main(run)
    assert (plain["rate"], taught["rate"]) == (None, 0.4)
    assert min(plain["accuracy"], taught["accuracy"]) > 30
    assert "| noise | plain | co-teaching |" in capsys.readouterr().out


def test_the_rivals_of_co_teaching_learn(tmp_path):
    only = ("symmetric", "co-learning", "MentorNet")
    records = coteaching_mnist.main(Run(tmp_path, tmp_path, smoke=True, seeds=1, only=only))
    assert [each["accuracy"] > 20 for each in records] == [True, True]
