import runpy
from pathlib import Path

import pytest


def test_the_example_learns_from_wrong_labels(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train.py"))
    lines = capsys.readouterr().out.splitlines()
    rate, accuracy, n_wrong = (float(line.split()[-1]) for line in lines)
    assert rate == pytest.approx(0.3, abs=0.06)
    assert accuracy > 0.88
    assert n_wrong >= 95
