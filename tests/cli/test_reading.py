"""What the commands read and write: costs, surveys, damaged images, and text that stays text."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from steadfit import InputError, SteadfitWarning, load
from steadfit._data import limits
from steadfit._data.options import ReadOptions
from steadfit._report.inert import as_text_cells, from_text_cells
from steadfit._storage.model import load_model
from steadfit.cli._objective import chosen_objective
from steadfit.cli._options import Aim

TEXT = {"dtype": str, "keep_default_na": False}
TINY = Path(__file__).parents[1] / "fixtures/format-1/encoder"
QUICK = ["--effort", "quick"]


def costs(tmp_path, text, **options):
    (tmp_path / "costs.csv").write_text(text)
    return chosen_objective(Aim(costs=tmp_path / "costs.csv"), reading=ReadOptions(**options))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("true;yes;no\nyes;0;1.000\nno;5,0;0\n", {}),
        ("true;yes;no\nyes;0;1.000\nno;5;0\n", {"decimal": "comma"}),
        (',No,YES,\nyes,"$1,000",,\nno,-,$5,\n', {}),
    ],
)
def test_costs_follow_the_rules_for_data(text, options, tmp_path):
    cost = costs(tmp_path, text, **options)
    assert (cost.classes, cost.matrix) == (("yes", "no"), ((0, 1000), (5, 0)))


@pytest.mark.parametrize(
    ("cell", "message"), [("1.000", r"'1\.000'.*--decimal"), ("", "''"), ("high", "'high'")]
)
def test_a_doubtful_cost_is_refused_with_its_place(cell, message, tmp_path):
    with pytest.raises(InputError, match=rf"costs\.csv: Row 2 of the column 'no' holds {message}"):
        costs(tmp_path, f"true;yes;no\nyes;0;{cell}\nno;5;0\n")


def test_costs_find_their_classes_in_any_case(cli, shop, tmp_path):
    (tmp_path / "c.csv").write_text(
        ",Rare,Common,Middling\nRare,,9,9\nCommon,1,,1\nMiddling,1,1,\n"
    )
    result = cli("retune", shop / "model", "--costs", tmp_path / "c.csv", "--out", tmp_path / "m")
    assert result.code == 0, result.err
    assert load(tmp_path / "m").objective.matrix[0] == (0, 9, 9)


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "suspects.csv"])
def test_predictions_overwrite_no_file_of_the_model(name, cli, shop):
    before = (shop / "model" / name).read_bytes()
    result = cli("predict", shop / "model", shop / "test.csv", "--out", shop / "model" / name)
    assert (result.code, (shop / "model" / name).read_bytes()) == (2, before)
    assert "a file of the model" in result.err


def test_a_survey_is_read_alike_by_every_command_and_its_text_stays_text(
    cli, tmp_path, tiny_effort, monkeypatch
):
    labels, keys = ["=1+1", "-1"] * 30, ["@SUM(A1)", "@name", "a\x1b[2J"] * 20
    rows = [f"{keys[k]},{'Tea,' if k % 2 else ',Milk'},{k % 7},{labels[k]}" for k in range(60)]
    data, model = tmp_path / "survey.csv", tmp_path / "model"
    data.write_text("\n".join(["=id,Drinks?,,Age,y", ",Tea,Milk,Years,Response", *rows]))
    assert cli("fit", data, "--target", "y", "--id", "=id", "--out", model, *QUICK).code == 0
    assert json.loads(cli("evaluate", model, data, "--json").out)["score"]["value"] == 1
    assert "\x1b" not in cli("audit", data, "--target", "y", "--id", "=id", *QUICK).out

    monkeypatch.setattr(limits, "CHUNK_ROWS", 25)
    shown = pd.read_csv(io.StringIO(cli("predict", model, data).out), **TEXT)
    assert shown["'=id"].tolist() == ["'@SUM(A1)", "@name", "a\\x1b[2J"] * 20
    assert shown["prediction"].tolist() == ["'=1+1", "-1"] * 30
    cli("predict", model, data, "--out", tmp_path / "exact.parquet")
    exact = pd.read_parquet(tmp_path / "exact.parquet")
    assert (exact["=id"].tolist(), exact["prediction"].tolist()) == (keys, labels)
    np.testing.assert_allclose(exact.iloc[:, 2:].sum(axis=1), 1, rtol=1e-12)


def test_only_live_formulas_are_guarded_and_every_cell_comes_back():
    live = ["=A1", " =A1", "\t=1", "+SUM (1)", "-2+cmd|' /C x'!A0", "@f(\n1)", "+[b]s!$A$1"]
    ordinary = ["-1", "+A", "@name", "-", "a=b", "a|b", "Adelie (P. adeliae)", "'tis", ""]
    cells = pd.Series([*live, *ordinary, "'=A1", "'+A"])
    safe = as_text_cells(cells).tolist()
    assert safe[:-2] == ["'" + cell for cell in live] + ordinary
    assert from_text_cells(pd.Series(safe)).tolist() == cells.tolist()
    assert from_text_cells(pd.Series(["'+A", "'@name", "'-"])).tolist() == ["+A", "@name", "-"]


def test_a_saved_model_keeps_its_files_conventions_and_its_encoders(cli, tmp_path, tiny_effort):
    data, model = tmp_path / "orders.csv", tmp_path / "model"
    rows = [f"{k}.125;order {k} came late again;{'ab'[k > 20]}" for k in range(1, 41)]
    data.write_text("\n".join(["x;note;y", *rows]))
    encoder = f"{TINY},bfloat16,prompt=query: "
    options = ["--decimal", "point", "--encoder", encoder, "--mode", "network"]
    assert cli("fit", data, "--target", "y", "--out", model, *options, *QUICK).code == 0
    assert cli("predict", model, data).out == cli("predict", model, data, *options[:2]).out != ""
    spec = load_model(model).predictor.features.encoders["text"]
    assert (spec.prompt, spec.bfloat16) == ("query: ", True)


@pytest.mark.parametrize("mode", ["blend", "network"])
def test_a_damaged_image_gets_no_answer(mode, cli, tmp_path, tiny_effort):
    from transformers import ViTConfig, ViTModel

    encoder, model, new = tmp_path / "encoder", tmp_path / "model", tmp_path / "photos"
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 16}
    ViTModel(ViTConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)).save_pretrained(
        encoder
    )
    processor = {"image_processor_type": "ViTImageProcessor", "size": 16}
    (encoder / "preprocessor_config.json").write_text(json.dumps(processor))
    for name in ("dark", "light"):
        (new / name).mkdir(parents=True)
        for k in range(12):
            Image.new("L", (8, 8), k + 200 * (name == "light")).save(new / name / f"{k:02}.png")
    options = ["--target", "label", "--encoder", encoder, "--mode", mode, "--out", model]
    assert cli("fit", new, *options, *QUICK).code == 0
    (new / "dark/00.png").write_bytes(b"not an image")

    result = cli("predict", model, new)
    assert result.out.splitlines()[1] == "dark/00.png,,,"
    assert pd.read_csv(io.StringIO(result.out))[1:].notna().all(axis=None)
    assert "1 row(s) got no answer" in result.err
    assert "on 23 rows" in cli("evaluate", model, new).out
    frame = pd.DataFrame({"image": [str(new / "dark/00.png"), str(new / "dark/01.png")]})
    with pytest.warns(SteadfitWarning, match="no answer|damaged"):
        labels, probabilities = load(model).predict(frame), load(model).predict_proba(frame)
    assert pd.isna(labels).tolist() == np.isnan(probabilities).all(1).tolist() == [True, False]
