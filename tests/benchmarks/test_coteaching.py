import json

import pytest
import torch

from benchmarks.harness import Run
from benchmarks.papers import coteaching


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
