import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from steadfit.cli._overlap import undue_repeats


def mixed(shop, path, n_trained):
    train, test = (pd.read_csv(shop / f"{name}.csv", dtype=str) for name in ("train", "test"))
    rows = pd.concat([train[:n_trained], test[:400]])
    rows[rows.columns[::-1]].rename(columns={"label": "truth"}).to_csv(path, index=False)
    return path, "--target", "truth"


def test_the_training_file_is_warned_of_in_the_report_too(cli, shop, tmp_path):
    for name, warned in {"train": True, "test": False}.items():
        report = tmp_path / f"{name}.html"
        result = cli("evaluate", shop / "model", shop / f"{name}.csv", "--report", report)
        assert ("was trained on" in result.err) == warned
        assert ("was trained on" in report.read_text()) == warned


def test_training_rows_are_counted_among_others(cli, shop, tmp_path):
    result = cli("evaluate", shop / "model", *mixed(shop, tmp_path / "x.csv", 100))
    assert "100 of these 500 rows equal rows that the model was trained on" in result.err
    result = cli("evaluate", shop / "model", *mixed(shop, tmp_path / "x.csv", 3))
    assert result.code == 0
    assert "was trained on" not in result.err


@pytest.mark.parametrize("spoil", [lambda file: file.unlink(), lambda file: file.write_text("x")])
def test_the_figures_do_not_need_the_file_of_rows(cli, shop, tmp_path, spoil):
    spoil(shutil.copytree(shop / "model", tmp_path / "model") / "held_out.safetensors")
    whole, spoilt = (cli("evaluate", at / "model", shop / "test.csv") for at in (shop, tmp_path))
    assert spoilt == whole


def test_the_trusted_file_is_warned_of_and_rows_that_had_no_label_are_not(cli, shop, tmp_path):
    train = pd.read_csv(shop / "train.csv", dtype=str)
    train[700:].to_csv(tmp_path / "gold.csv", index=False)
    train[:200].to_csv(tmp_path / "later.csv", index=False)
    train.loc[:199, "label"] = None
    train[:700].to_csv(tmp_path / "data.csv", index=False)
    flags = ["--target", "label", "--id", "key", "--effort", "quick", "--out", tmp_path / "model"]
    assert cli("fit", tmp_path / "data.csv", "--trusted", tmp_path / "gold.csv", *flags).code == 0
    for name, warned in {"gold": True, "later": False}.items():
        result = cli("evaluate", tmp_path / "model", tmp_path / f"{name}.csv")
        assert result.code == 0
        assert ("was trained on" in result.err) == warned


def test_other_images_under_the_same_names_are_no_training_rows(cli, tmp_path, image_encoder):
    for split, shade in {"train": 0, "test": 50}.items():
        for name, base in {"dark": 0, "light": 150}.items():
            (folder := tmp_path / split / name).mkdir(parents=True)
            for k in range(12):
                Image.new("L", (16, 16), base + shade + k).save(folder / f"{k}.png")
    flags = ["--encoder", image_encoder, "--effort", "quick", "--out", tmp_path / "model"]
    assert cli("fit", tmp_path / "train", *flags).code == 0
    result = cli("evaluate", tmp_path / "model", tmp_path / "test")
    assert result.code == 0
    assert "was trained on" not in result.err


@pytest.mark.parametrize("exponent", [1.05, 1.3, 2])
@pytest.mark.parametrize(("n_trained", "n_tested"), [(100, 2000), (2000, 100), (2000, 2000)])
def test_fresh_rows_that_repeat_by_nature_are_seldom_taken_for_training_rows(
    exponent, n_trained, n_tested
):
    rng = np.random.default_rng(0)
    draws = [(rng.zipf(exponent, n_trained), rng.zipf(exponent, n_tested)) for _ in range(200)]
    assert np.mean([undue_repeats(*each) > 0 for each in draws]) <= 0.03


def test_training_rows_show_among_rows_that_repeat_by_nature():
    trained, fresh = np.random.default_rng(0).zipf(1.1, (2, 2000))
    assert undue_repeats(trained, np.r_[trained[:500], fresh[:500]]) > 500
