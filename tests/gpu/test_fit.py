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
    "blend": {},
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
