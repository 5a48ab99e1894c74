"""A list of rows to check holds what it takes to judge them."""

import numpy as np
import pandas as pd
import pytest

from steadfit import SteadfitClassifier, load


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 14)), np.arange(400) * 7).add_prefix("c")
    y = pd.Series(np.where(X["c12"] + X["c13"] > 0, "up", "down"), X.index)
    words = rng.choice(["red", "green", "blue", "tall", "short", "wide"], (400, 9))
    X = X.rename(columns={"c13": "Checked"}).assign(note=["=" + " ".join(w) for w in words])
    return X, y.mask(np.arange(400) % 40 == 0)


def test_it_shows_the_text_and_then_the_telling_columns_also_after_loading(data, tmp_path):
    X, y = data
    model = SteadfitClassifier(effort="quick", encoder="none").fit(X, y)
    rows = model.to_check(60)
    shown = list(rows)[-8:]
    assert (shown[0], set(shown[1:3])) == ("note", {"c12", "Checked (data)"})
    assert rows["note"].tolist() == X["note"][rows.index].tolist()
    assert rows["Checked (data)"].tolist() == X["Checked"][rows.index].tolist()
    assert model.fit(X, y, checked=rows.assign(checked=y[rows.index])).noise_interval_[0] == 0

    model.save(tmp_path)
    pd.testing.assert_frame_equal(load(tmp_path).to_check(60), model.to_check(60))
    listed = pd.read_csv(tmp_path / "suspects.csv")
    assert listed["note"].tolist() == ("'" + X["note"][listed["row"]]).tolist()
