"""Folders written by each format version open whole. Never regenerate them: add a new version.

Beside each folder is what it predicted when it was written: for NAME.new.csv or NAME.new.npz if
there is one, and else for new.csv.
"""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from scipy import sparse

from steadfit import InputError, SteadfitClassifier, load
from steadfit._learners.learner import KINDS
from steadfit._learners.own import Estimator
from steadfit._storage import format1
from steadfit._storage.folder import VERSION, read_folder
from steadfit._storage.model import load_model
from steadfit.objectives import Cost, HeadTailRecall, QuadraticKappa, Requirement

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODELS = sorted(path.parent for path in FIXTURES.glob("format-*/*/model.json"))
PACKAGE = SteadfitClassifier.__module__.partition(".")[0]  # Importing it brings in every learner.
SAVED_KINDS = {kind for kind, each in KINDS.items() if each.__module__.startswith(PACKAGE)}
SAVED_KINDS.remove(Estimator.kind)


def new_rows(folder):
    if (matrix := folder.with_suffix(".new.npz")).exists():
        return sparse.load_npz(matrix)
    own = folder.with_suffix(".new.csv")
    return pd.read_csv(own if own.exists() else folder.parent / "new.csv")


def test_every_kind_of_learner_that_can_be_saved_is_in_a_stored_folder(monkeypatch):
    monkeypatch.setenv("STEADFIT_ENCODERS", str(FIXTURES / "format-1/encoder"))
    blends = [getattr(load_model(folder).predictor.model, "learners", {}) for folder in MODELS]
    stored = {each.kind for blend in blends for folds in blend.values() for each in folds}
    assert stored == SAVED_KINDS


def test_a_process_that_only_opens_models_knows_every_kind_of_learner():
    script = "import steadfit._storage.model, steadfit._learners.learner as l; print(*l.KINDS)"
    known = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(known) >= SAVED_KINDS


def test_every_format_version_has_a_stored_folder():
    versions = {json.loads((m / "model.json").read_text())["format_version"] for m in MODELS}
    assert versions == set(range(1, VERSION + 1))


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
@pytest.mark.parametrize("folder", MODELS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_folder_predicts_as_it_did_and_can_be_retuned_and_saved(
    folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("STEADFIT_ENCODERS", str(FIXTURES / "format-1/encoder"))
    model, new = load(folder), new_rows(folder)
    expected = pd.read_csv(folder.with_suffix(".csv"))
    assert model.predict(new).tolist() == expected["prediction"].tolist()
    assert model.predict_proba(new) == pytest.approx(
        expected.filter(regex="^p_").to_numpy(), abs=1e-5
    )
    if model._result.summary.compact:
        model.export(tmp_path / "model.onnx")
        model.save(tmp_path / "again")
    else:
        assert len(model.label_issues_) == (802 if folder.name == "crowded" else 150)
        model.retune("accuracy", require=()).save(tmp_path / "again")
    if model._result.predictor.typical is not None:
        assert model.explain(new[:2]).notna().all(axis=None)
    assert load(tmp_path / "again").predict_proba(new) == pytest.approx(model.predict_proba(new))


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("format-1/*/model.json")), ids=lambda path: path.parent.name
)
def test_format_1_is_written_with_the_keys_and_values_of_the_release(folder):
    stored, written = read_folder(folder.parent), format1.write(load_model(folder.parent))
    for key in ("format", "format_version", "written_by", "texts", "sha256", "columns"):
        stored.pop(key), written.pop(key, None)
    for manifest in (stored, written):  # The release put a what-if before the figures it knew.
        manifest["findings"]["assessments"].sort(key=lambda each: each["labels"])
    assert set(stored) == {key for key, value in written.items() if value is not None}
    for key, value in stored.items():
        if isinstance(value, torch.Tensor):
            assert torch.equal(torch.as_tensor(written[key]), value), key
        elif not key.endswith("booster"):  # LightGBM words its text by its own version.
            assert json.loads(json.dumps(written[key])) == value, key


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
@pytest.mark.parametrize(
    "objective",
    [
        "head_tail_recall",
        Cost([[0, 1, 2], [1, 0, 1], [4, 2, 0]]),
        HeadTailRecall(["middling"]),
        QuadraticKappa(["rare", "common", "middling"]),
    ],
)
def test_an_objective_and_its_rules_survive_saving(objective):
    rules = ["coverage[*]>=0.05", Requirement("recall", ["common", "rare"], 0.4)]
    result = load(FIXTURES / "format-1/network").retune(objective, require=rules)._result
    state = format1.write(result)
    state["goal"] = json.loads(json.dumps(state["goal"]))
    assert format1.read(state).predictor.goal == result.predictor.goal


@pytest.mark.parametrize(
    "damage", [{"kind": "code"}, {"name": 3}, {"name": "day"}, {"levels": ["a"]}, {"parts": 1}]
)
def test_a_damaged_column_of_format_1_is_refused(damage, tmp_path):
    folder = shutil.copytree(FIXTURES / "format-1/network", tmp_path / "model")
    manifest = json.loads((folder / "model.json").read_text())
    manifest["columns"]["columns"][0] |= damage
    (folder / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="damaged"):
        load(folder)


def test_a_stored_models_groups_still_widen_its_intervals():
    held = load_model(FIXTURES / "format-2/grouped").rows.held
    predictions = held.cross_fitted.argmax(1)
    assert held.tally(predictions, "given").counts[0].sum() == pytest.approx(16, abs=2)  # Of 80.
    as_format_1 = replace(held, groups=None, design_effect=2.0)
    assert as_format_1.tally(predictions, "given").counts.sum(1).tolist() == [40, 35]
