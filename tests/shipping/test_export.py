"""The ONNX file answers as `predict` does."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

from steadfit import InputError, SteadfitClassifier
from steadfit._data.columns import Column
from steadfit._data.dates import calendar
from steadfit._data.encoder_spec import DEFAULT_ENCODERS
from steadfit._data.encoders import pin_encoder
from steadfit._data.features import Features
from steadfit._storage import export
from steadfit._storage.onnx_graph import Graph
from steadfit.objectives import Cost
from tests.shipping.conftest import every_kind
from tests.tables import blobs
from tests.test_docs import ROOT, python_blocks

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")

SERVE = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "steadfit", "pandas", "sklearn", "scipy", "onnx"]))
import numpy as np, onnxruntime
session, cells = onnxruntime.InferenceSession(sys.argv[1]), json.load(sys.stdin)
kinds = {"tensor(double)": float, "tensor(string)": object}
feed = {each.name: np.array(cells[each.name], kinds[each.type]) for each in session.get_inputs()}
print(json.dumps([each.tolist() for each in session.run(["label", "probabilities"], feed)]))
"""


def run(model, feed, folder):
    model.export(folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return session.run(None, feed), session


def test_it_runs_without_torch_or_steadfit_through_gaps_and_unseen_categories(shipped, tmp_path):
    small, new = shipped[2], every_kind(300, seed=1)[0].reset_index(drop=True)
    new.loc[:20, "town"], new.loc[10:30, "colour"], new.loc[40:50, "seen"] = "Atlantis", "", pd.NaT
    new.loc[60:70, "size"], new.loc[80, "weight"], new.loc[81, "ratio"] = np.nan, np.inf, 1e200
    small.export(tmp_path / "model.onnx")
    plain = new.assign(seen=(new["seen"] - pd.Timestamp(0)).dt.total_seconds())
    command = [sys.executable, "-I", "-c", SERVE, tmp_path / "model.onnx"]
    printed = subprocess.check_output(command, input=json.dumps(plain.to_dict("list")), text=True)
    labels, probabilities = json.loads(printed)
    assert probabilities == pytest.approx(small.predict_proba(new), abs=1e-4)
    assert (
        labels
        == small.predict(new).tolist()
        != small.classes_[np.argmax(probabilities, 1)].tolist()
    )


def test_the_calendar_is_that_of_numpy():
    graph, stamps = Graph("_"), np.arange(-4e9, 9e9, 400_003.0)
    column = Column("t", "date", parts=("month", "weekday", "hour"))
    for number, value in enumerate(export._numbers(column, graph.input("t", np.float64))):
        graph.output(str(number), value, np.float64)
    _, *parts = onnxruntime.InferenceSession(graph.serialise({})).run(None, {"t": stamps})
    assert np.allclose(np.stack(parts, 1), calendar(stamps))


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["2", "9", "10"], {"objective": Cost([[0, 1, 9], [1, 0, 1], [1, 1, 0]])}),
        ([5, -1, 7], {"threat": "linf:0.1"}),
        ([True, False, False], {}),
    ],
)
def test_labels_keep_their_type_and_the_rule_its_costs(names, options, tmp_path):
    features, true = blobs([80, 60, 60], gap=2)
    X = pd.DataFrame(features, columns=["label", "_0", "größe (cm)"])
    model = SteadfitClassifier(mode="network", effort="quick", **options)
    model.fit(X, np.array(names)[true])
    (labels, found), session = run(model, {name: X[name].to_numpy() for name in X}, tmp_path)
    assert labels.tolist() == model.predict(X).tolist()
    assert type(labels.tolist()[0]) is type(names[0])
    assert found == pytest.approx(model.predict_proba(X), abs=1e-4)
    assert [each.name for each in session.get_outputs()] == ["label_", "probabilities"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(
        model.classes_
    )


def test_images_enter_as_their_embeddings(image_encoder, tmp_path):
    true = np.arange(60) % 2
    for row, label in enumerate(true):
        Image.new("RGB", (8, 8), (200 * label, 2 * row, 90)).save(tmp_path / f"{row}.png")
    X = pd.DataFrame({"photo": [str(tmp_path / f"{row}.png") for row in range(60)]})
    full = SteadfitClassifier(effort="quick", encoder=image_encoder).fit(X, true)
    with pytest.raises(InputError, match=r"compact\(X\)"):
        full.export(tmp_path / "model.onnx")
    small = full.compact(X)
    vectors = small._result.predictor.features.transform(X).embeddings
    (labels, found), _ = run(small, {"photo": vectors}, tmp_path)
    assert labels.tolist() == true.tolist()
    assert found == pytest.approx(small.predict_proba(X), abs=1e-4)
    with pytest.raises(InputError, match="fine-tuned encoder of 'photo'"):
        full.set_params(mode="network").fit(X, true).export(tmp_path / "tuned.onnx")


@pytest.mark.parametrize("kind", ["text", "image"])
def test_the_manuals_recipes_give_steadfits_own_embeddings(kind, tmp_path):
    (code,) = (each for each in python_blocks(ROOT / "docs/shipping.md") if "def embed_" in each)
    exec(code, recipes := {"np": np})
    cells = ["My card has not come, where is it?", "", "Refund me"]
    if kind == "image":
        cells, rng = [str(tmp_path / "a.png")], np.random.default_rng(0)
        Image.fromarray(rng.integers(256, size=(90, 120, 3), dtype=np.uint8)).save(cells[0])
    spec = pin_encoder(kind, DEFAULT_ENCODERS[kind])
    expected = Features([Column("c", kind)], {kind: spec}).transform(pd.DataFrame({"c": cells}))
    found = recipes[f"embed_{kind}s"](cells, json.loads(json.dumps(vars(spec))))
    assert found.dtype == np.float32
    assert found == pytest.approx(expected.embeddings, abs=1e-5)
