import pandas as pd
import pytest

from steadfit import InputError
from steadfit.cli._files import read_data
from steadfit.cli._options import Columns
from steadfit.cli._reviewed import open_review
from tests.tables import voted_table

X, TRUE, WIDE = voted_table()
WIDE = WIDE.rename(columns={"bo": "<b>=bo"})
NAMES = ",".join(WIDE)
LONG = WIDE.stack().dropna().rename_axis(["key", "annotator"]).reset_index(name="label")
NUMBERED = LONG.assign(row=X.index.get_indexer(LONG["key"])).drop(columns="key")


def votes_read(folder, votes, **roles):
    X.to_csv(folder / "data.csv", index_label="key")
    votes.to_csv(folder / "votes.csv", index=False)
    file = read_data(folder / "data.csv", Columns(votes=str(folder / "votes.csv"), **roles), None)
    keys = file.frame["key"][file.votes["row"]]
    return sorted(zip(keys, file.votes["annotator"], file.votes["label"], strict=True))


@pytest.mark.parametrize(
    ("votes", "roles"),
    [
        (LONG[::-1], {"id": "key"}),
        (LONG.rename(columns={"key": "ID"}), {"id": "key"}),
        (WIDE.rename_axis("key").reset_index()[::-1], {"id": "key"}),
        (WIDE.fillna("?"), {}),
        *((NUMBERED.assign(row=NUMBERED["row"] + first), {}) for first in (0, 1, 2)),
    ],
)
def test_a_file_of_votes_finds_its_rows(tmp_path, votes, roles):
    assert votes_read(tmp_path, votes, **roles) == sorted(LONG.itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("votes", "roles", "cause"),
    [
        (NUMBERED[20:-20], {}, "could count from 0 or from 1 or as a spreadsheet does"),
        (NUMBERED.assign(row=NUMBERED["row"] * 2), {}, "does not fit 600 rows"),
        (NUMBERED.assign(row=NUMBERED["row"].mask(NUMBERED.index == 3)), {}, "In line 5 of"),
        (LONG, {}, "cannot be matched"),
        (WIDE[:50], {}, "cannot be matched"),
        (WIDE.rename_axis("key").reset_index()[::-1], {}, "cannot be matched"),
        (LONG.rename(columns={"annotator": "who"}), {"id": "key"}, "a line for each vote"),
        (LONG.assign(key="x" + LONG["key"]), {"id": "key"}, "has none of them"),
    ],
)
def test_votes_that_could_land_on_other_rows_are_refused(tmp_path, votes, roles, cause):
    with pytest.raises(InputError, match=cause):
        votes_read(tmp_path, votes, **roles)


@pytest.mark.parametrize("in_file", [False, True])
def test_the_loop_runs_on_votes_alone(cli, tmp_path, in_file):
    data, model, listed = tmp_path / "data.csv", tmp_path / "model", tmp_path / "list.csv"
    (X if in_file else X.join(WIDE)).to_csv(data, index_label="key")
    LONG.to_csv(tmp_path / "votes.csv", index=False)
    flags = ["--votes", tmp_path / "votes.csv" if in_file else NAMES, "--id", "key"]
    fitted = cli("fit", data, *flags, "--effort", "quick", "--out", model)
    assert fitted.code == 0, fitted.err
    found = pd.read_csv(model / "consensus.csv", index_col="id").dropna()
    assert (found["consensus"] == TRUE[found.index]).mean() > 0.85
    page = (model / "report.html").read_text()
    assert "&lt;b&gt;=bo" in page
    assert "--target" not in page

    X.assign(truth=TRUE).to_csv(tmp_path / "new.csv", index=False)
    assert cli("predict", model, tmp_path / "new.csv").code == 0
    assert "Pass --target" in cli("evaluate", model, tmp_path / "new.csv").err

    rows = pd.read_csv(model / "suspects.csv", dtype=str)
    rows.assign(checked=TRUE[rows["id"]].to_numpy()).to_csv(listed, index=False)
    review = open_review(model, data, listed)
    assert [name for name, _ in review.state()["question"]["cells"]] == list(X)
    again, _ = review._refit()
    assert (again.summary.n_votes, again.summary.n_checked) == (len(LONG), len(rows))


def test_a_trusted_file_joins_labels_with_gaps_and_their_votes(cli, tmp_path):
    X.join(WIDE).assign(label=TRUE[:100])[:500].to_csv(tmp_path / "data.csv", index=False)
    X.assign(label=TRUE)[500:].to_csv(tmp_path / "gold.csv", index=False)
    flags = ["--target", "label", "--votes", NAMES, "--trusted", tmp_path / "gold.csv"]
    fitted = cli("fit", tmp_path / "data.csv", *flags, "--effort", "quick", "--out", tmp_path / "m")
    assert "measured on the trusted rows" in fitted.out, fitted.err
    found = pd.read_csv(tmp_path / "m/consensus.csv")
    assert found["votes"][100:].tolist() == [*WIDE[100:500].count(axis=1), *[0] * 100]
    assert open_review(tmp_path / "m", tmp_path / "data.csv", tmp_path / "c.csv").state()[
        "question"
    ]
    assert found["consensus"][500:].tolist() == TRUE[500:].tolist()
