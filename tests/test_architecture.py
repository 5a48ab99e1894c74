import subprocess
import sys
from pathlib import Path

import grimp

from tests.import_rules import trespasses

STORED = Path(__file__).parent / "fixtures/format-1"


def test_the_import_rule_tells_a_packages_own_modules_from_anothers():
    graph = grimp.ImportGraph()
    for importer in ("top.a", "top.a._other", "top.ab", "top.b._x"):
        graph.add_import(importer=importer, imported="top.a._own")
        graph.add_import(importer=importer, imported="top.a.internal")
        graph.add_import(importer=importer, imported="top._shared")
    assert list(trespasses(graph)) == ["top.ab -> top.a._own", "top.b._x -> top.a._own"]


def test_prediction_loads_no_training_code():
    code = """
import sys, pandas, steadfit
for name in ("blend", "network"):
    steadfit.load(name).predict(pandas.read_csv("new.csv"))
print([name for name in ("training", "sharpness", "teaching") if "steadfit." + name in sys.modules])
"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=STORED, text=True).strip() == "[]"
    )
