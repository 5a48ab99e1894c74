import re
import runpy
from pathlib import Path

import numpy as np


def test_the_example_ranks_the_optimisers_and_each_leads_in_its_own_norm(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "geometry.py"))
    printed = capsys.readouterr().out
    coordinate, gradient, sign = map(int, re.findall(r"(\d+)% robust", printed))
    assert coordinate > gradient > sign
    shares = np.array(re.findall(r"(\S+) of the largest", printed), dtype=float).reshape(3, 3)
    assert shares.argmax(0).tolist() == [0, 1, 2]
