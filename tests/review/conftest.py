import contextlib
import shutil

import pytest

from tests.review.kit import TABLE, TABLE_FLAGS, fit


@pytest.fixture(scope="session")
def fitted_table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    keys = [f"{number:05}" for number in range(len(TABLE.given))]
    frame = TABLE.features[["age", "colour", "ratio", "weight", "size"]]
    frame = frame.assign(key=keys, note="0.10000000001", label=TABLE.given)
    frame.to_csv(folder / "data.csv", index=False)
    with contextlib.chdir(folder):
        fit("data.csv", *TABLE_FLAGS)
    return folder


@pytest.fixture(autouse=True)
def _similar_rows_first(monkeypatch):
    """A review waits for them however slow the machine is."""
    monkeypatch.setattr("steadfit._review.review._HEAD_START", None)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def table(fitted_table, folder):
    """The working folder, with its own data.csv and model."""
    shutil.copytree(fitted_table, folder, dirs_exist_ok=True)
    return folder
