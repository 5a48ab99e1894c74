"""Folders written by each format version open whole. Never regenerate them: add a new version.

Beside each folder is what it predicted for new.csv when it was written.
"""

import json
from pathlib import Path

import pandas as pd
import pytest

from steadfit import load
from steadfit.predictor._folder import VERSION

FIXTURES = Path(__file__).parent / "fixtures"
MODELS = sorted(path.parent for path in FIXTURES.glob("format-*/*/model.json"))


def test_every_format_version_has_a_stored_folder():
    versions = {json.loads((m / "model.json").read_text())["format_version"] for m in MODELS}
    assert versions == set(range(1, VERSION + 1))


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
@pytest.mark.parametrize("folder", MODELS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_folder_predicts_as_it_did_and_can_be_retuned_and_saved(
    folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("STEADFIT_ENCODERS", str(folder.parent / "encoder"))
    model, new = load(folder), pd.read_csv(folder.parent / "new.csv")
    expected = pd.read_csv(folder.with_suffix(".csv"))
    assert model.predict(new).tolist() == expected["prediction"].tolist()
    assert model.predict_proba(new) == pytest.approx(expected.iloc[:, 2:].to_numpy(), abs=1e-5)
    assert len(model.label_issues_) == 150
    model.retune("accuracy", require=()).save(tmp_path / "again")
    assert load(tmp_path / "again").predict_proba(new) == pytest.approx(model.predict_proba(new))
