"""Filled-in lists find their rows again, or are refused."""

import json

import numpy as np
import pandas as pd
import pytest

from steadfit import InputError
from steadfit._data.table import read_table
from steadfit.cli._checked import fingerprints, read_checked
from tests.tables import mixed_table

TRUE = dict(zip((f"{n:05}" for n in range(800)), mixed_table(800, 0.2).true, strict=True))


def text(path):
    return pd.read_csv(path, dtype=str)


@pytest.fixture
def listed(shop):
    rows = text(shop / "model/suspects.csv")
    return rows.assign(checked=rows["id"].map(TRUE))


def keys_found(listed, data, folder, *, by_id=False):
    """The key of the row that each check lands on."""
    data.to_csv(folder / "data.csv", index=False)
    listed.to_csv(folder / "list.csv", index=False)
    frame = read_table(folder / "data.csv", verbatim=["key", "label"]).frame
    prints, ids = fingerprints(frame.drop(columns="label")), frame["key"] if by_id else None
    found = read_checked(folder / "list.csv", frame, frame["label"], ids, prints)
    return frame["key"][found.index].tolist()


@pytest.mark.parametrize("lacking", [[], ["id"], ["fingerprint", "reason", "round"]])
def test_sorted_and_resaved_data_are_matched_by_id_or_content(shop, listed, tmp_path, lacking):
    data = text(shop / "train.csv").sort_values("weight").iloc[:, ::-1]
    data["age"] = data["age"].str.removesuffix(".0")
    assert keys_found(listed.drop(columns=lacking), data, tmp_path) == listed["id"].tolist()


def test_a_list_with_only_row_numbers_needs_the_rows_unmoved(shop, listed, tmp_path):
    data, bare = text(shop / "train.csv"), listed.drop(columns=["id", "fingerprint"])
    assert keys_found(bare, data, tmp_path) == listed["id"].tolist()
    bare["checked"] = bare["checked"].where(bare.index == 0)  # The other rows give it away.
    with pytest.raises(InputError, match="have changed since"):
        keys_found(bare, data.sort_values("weight"), tmp_path)


def test_an_id_that_became_another_is_set_right_by_the_content(shop, listed, tmp_path):
    rounded = listed.assign(id=listed["id"].str[:-1] + "0")
    found = keys_found(rounded, text(shop / "train.csv"), tmp_path, by_id=True)
    assert found == listed["id"].tolist()
    lost = listed.assign(id="1.2E+15").drop(columns="fingerprint")
    with pytest.raises(InputError, match="respelt"):
        keys_found(lost, text(shop / "train.csv"), tmp_path, by_id=True)


def test_other_data_are_refused(shop, listed, tmp_path):
    with pytest.raises(InputError, match="not in the data"):
        keys_found(listed.drop(columns="id"), text(shop / "test.csv"), tmp_path)


def test_two_untidy_lists_serve_a_table_that_has_moved_on(cli, shop, listed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text(shop / "train.csv")[100:].to_csv("data.csv", index=False)
    options = "data.csv", "--target", "label", "--id", "key", "--effort", "quick"
    assert cli("audit", *options, "--top", 0, "--sample", 150, "--out", "random.csv").code == 0
    sample = text("random.csv")
    assert sample[["suggested", "p_wrong"]].isna().all(axis=None)
    sample.assign(checked=sample["id"].map(TRUE).str.upper()).to_csv("random.csv", index=False)
    listed = listed[~listed["id"].isin(sample["id"])].copy()
    listed.loc[listed.index[listed["id"] >= "00100"][:3], "checked"] = ["?", "skip", "novel"]
    listed.rename(columns=str.title).to_csv("suspects.csv", index=False, sep=";")
    result = cli("fit", *options, "--checked", "suspects.csv", "--checked", "random.csv", "--json")
    assert f"Passed over {(listed['id'] < '00100').sum()} checked rows" in result.err
    assert "2 rows marked" in result.err
    assert "'novel' are not among the given ones" in result.err
    summary = json.loads(result.out)
    assert (summary["statement"], summary["noise_source"]) == ("measured", "checked")
    low, high = summary["noise_interval"]
    data = text("data.csv")
    assert low < (data["label"] != data["key"].map(TRUE)).mean() < high
    assert (text("model/suspects.csv")["reason"] == "random").sum() == 150


def test_a_trusted_file_measures_and_a_test_file_gets_a_report(cli, shop, tmp_path):
    trusted = text(shop / "test.csv")[:150].drop(columns="key").iloc[:, ::-1]
    trusted.to_csv(tmp_path / "gold.csv", index=False)
    options = "--target", "label", "--id", "key", "--effort", "quick", "--out", tmp_path / "model"
    rule = "--require", "recall[common]>=0.8"
    result = cli(
        "fit", shop / "train.csv", *options, *rule, "--trusted", tmp_path / "gold.csv", "--json"
    )
    summary = json.loads(result.out)
    assert (summary["labels"], summary["noise_interval"]) == ("trusted", None)
    assert (summary["rules"][0]["status"], summary["rules"][0]["labels"]) == ("met", "trusted")
    assert "--trusted gold.csv" in (tmp_path / "model/report.html").read_text()
    page = tmp_path / "test.html"
    tested = json.loads(
        cli("evaluate", tmp_path / "model", shop / "test.csv", "--report", page, "--json").out
    )
    assert f"{tested['score']['value']:.1%}" in page.read_text()
    assert "Rows to check" not in page.read_text()


def test_a_folder_of_images_needs_no_target_and_its_paths_are_the_ids(cli, tmp_path, image_encoder):
    from PIL import Image

    rng = np.random.default_rng(0)
    for row in range(30):
        (folder := tmp_path / "photos" / ("red", "green")[row % 2]).mkdir(
            parents=True, exist_ok=True
        )
        pixels = rng.integers(128, size=(16, 16, 3)) + 127 * np.eye(3)[row % 2]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{row}.png")
    options = tmp_path / "photos", "--encoder", image_encoder, "--effort", "quick"
    assert cli("audit", *options, "--top", 5, "--out", tmp_path / "list.csv").code == 0
    listed = text(tmp_path / "list.csv")
    assert listed["id"].str.fullmatch(r"(red|green)/\d+\.png").all()
    listed.assign(checked=listed["given"]).to_csv(tmp_path / "list.csv", index=False)
    result = cli(
        "fit",
        *options,
        "--id",
        "image",
        "--checked",
        tmp_path / "list.csv",
        "--out",
        tmp_path / "model",
    )
    assert (result.code, "Using 5 checked labels" in result.err) == (0, True)


def test_a_list_reads_back_whatever_text_it_quotes(cli, tmp_path, tiny_effort):
    odd = ['"a, b\r\nc,,,,,,,,,,,,\nd', "a;b\tc|d\0", "\\", '=1+1"', "Total", "\x1b[2J é\rß"]
    texts = [f"{odd[n % 6]} item number {n} of the lot {odd[n // 6 % 6]}" for n in range(120)]
    pd.DataFrame({"Row": texts, "y": ["a", "b"] * 60}).to_parquet(data := tmp_path / "d.parquet")
    options = [data, "--target", "y", "--effort", "quick", "--encoder", "none"]
    assert cli("audit", *options, "--top", 100, "--out", tmp_path / "list.csv").code == 0
    listed = text(tmp_path / "list.csv")
    assert listed["Row (data)"].str.contains("item number").sum() > 50
    filled = (tmp_path / "list.csv").read_bytes().replace(b",,suspect,", b",a,suspect,")
    (tmp_path / "list.csv").write_bytes(filled)
    again = cli("audit", *options, "--checked", tmp_path / "list.csv")
    assert "Using 100 checked labels" in again.err
    assert "\x1b" not in again.out


def test_audit_draws_a_mixed_list_from_a_model_without_training(cli, shop, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("steadfit.cli._files.fit", None)
        assert cli("audit", shop / "model", "--rows", 60, "--out", tmp_path / "ask.csv").code == 0
    rows = text(tmp_path / "ask.csv")
    assert rows["reason"].value_counts().to_dict() == {"suspect": 30, "random": 30}
    assert rows["suggested"].isna().tolist() == (rows["reason"] == "random").tolist()
    rows.assign(checked=rows["id"].map(TRUE)).to_csv(tmp_path / "ask.csv", index=False)
    fit = ["fit", shop / "train.csv", "--target", "label", "--id", "key", "--effort", "quick"]
    assert cli(*fit, "--checked", tmp_path / "ask.csv", "--out", tmp_path / "second").code == 0
    cli("audit", tmp_path / "second", "--rows", 60, "--out", tmp_path / "more.csv")
    again = text(tmp_path / "more.csv")
    assert (again["checked"].isna().sum(), again["id"].is_unique, len(again)) == (60, True, 120)
    assert "fitted model" in cli("audit", shop / "model", "--target", "label").err
    assert "either" in cli("audit", shop / "model", "--rows", 9, "--top", 3).err
