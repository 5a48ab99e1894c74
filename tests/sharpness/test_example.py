import runpy
from pathlib import Path


def test_own_loop_example_resists_wrong_labels():
    result = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_loop.py"))
    assert result["bisam"] > result["plain"] + 0.05
