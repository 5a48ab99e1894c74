import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from steadfit import SteadfitClassifier
from tests.tables import mixed_table

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
FITS = {
    "blend": {"noise": 0.2},  # With a known noise, a network is always among the learners.
    "network": {"mode": "network", "effort": "quick"},
    "threat": {"threat": "linf:0.1", "effort": "quick"},
}
PREDICT = """
import sys, numpy, pandas, steadfit
folder = sys.argv[1]
for name in ("whole", "compact"):
    found = steadfit.load(f"{folder}/{name}").predict_proba(pandas.read_parquet(f"{folder}/X"))
    numpy.save(f"{folder}/{name}.npy", found)
"""


@pytest.mark.parametrize("name", FITS)
def test_a_model_from_a_gpu_gives_the_same_where_there_is_none(name, tmp_path):
    X, y, true = mixed_table(300, 0.2)
    whole = SteadfitClassifier(device="cuda", **FITS[name]).fit(X, y)
    models = {"whole": whole, "compact": whole.compact(X)}
    X.to_parquet(tmp_path / "X")
    for kind, model in models.items():
        model.save(tmp_path / kind)
    without = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", PREDICT, tmp_path], env=without, check=True)
    for kind, model in models.items():
        assert model.score(X, true) > 0.8
        found = np.load(tmp_path / f"{kind}.npy")
        np.testing.assert_allclose(found, model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("name", FITS)
def test_the_same_seed_gives_the_same_model_whatever_the_caller_has_set(name):
    X, y, _ = mixed_table(300, 0.2)
    model = SteadfitClassifier(device="cuda", **FITS[name])
    expected = model.fit(X, y).predict_proba(X)
    torch.cuda.manual_seed(7)
    state = torch.cuda.get_rng_state()
    with torch.autocast("cuda"), torch.device("cuda"):
        found = model.fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(found, expected)
    assert torch.cuda.get_rng_state().equal(state)


FULL_GPU = """
import sys, torch
from steadfit.cli import main

torch.cuda.set_per_process_memory_fraction(1e-9)
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    "command",
    [
        "fit table.csv --target label --noise 0.2",
        "fit table.csv --target label --mode network",
        "fit texts.csv --target label",
        "predict model texts.csv",
    ],
)
def test_a_full_gpu_is_explained(command, tmp_path):
    X, y, _ = mixed_table(100)
    texts = X[[]].assign(text=[f"ticket {row} is about a {name} fault" for row, name in y.items()])
    for name, frame in {"table": X, "texts": texts}.items():
        frame.assign(label=y).to_csv(tmp_path / f"{name}.csv", index=False)
    if "predict" in command:
        SteadfitClassifier(effort="quick").fit(texts, y).save(tmp_path / "model")
    done = subprocess.run(
        [sys.executable, "-c", FULL_GPU, *command.split()],
        cwd=tmp_path,
        env=os.environ | {"STEADFIT_CACHE": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2, done.stderr
    assert "GPU's memory ran out" in done.stderr
