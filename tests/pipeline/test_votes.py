import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from steadfit import InputError, SteadfitClassifier, SteadfitWarning, load
from steadfit._data.dataset import make_dataset
from steadfit._notes import collecting_notes
from tests.tables import voted_table

X, TRUE, WIDE = voted_table()
LONG = WIDE.stack().dropna().rename_axis(["row", "annotator"]).reset_index(name="label")
VOTED = WIDE.notna().any(axis=1)


def fit(*arguments, learners="default", mode="blend", **evidence):
    model = SteadfitClassifier(effort="quick", learners=learners, mode=mode)
    return model.fit(*arguments, **evidence)


def read(votes, y=None, frame=X):
    """The classes, each vote, and the notes."""
    with collecting_notes() as notes:
        dataset = make_dataset(frame, y, votes=votes)
    found = dataset.labels.votes
    cells = dataset.positions[found.rows], found.annotators.numpy(), found.labels.numpy()
    return dataset.classes.tolist(), np.stack(cells).tolist(), " ".join(notes)


@pytest.fixture(scope="module")
def model():
    return fit(X, votes=WIDE)


def test_the_consensus_beats_the_majority_and_is_surer_where_it_is_right(model):
    found, majority = model.consensus_[VOTED], WIDE[VOTED].mode(axis=1)[0]
    right = found["consensus"] == TRUE[VOTED]
    assert right.mean() > (majority == TRUE[VOTED]).mean() + 0.05
    assert found["confidence"][right].mean() > found["confidence"][~right].mean() + 0.1
    assert found["confidence"].mean() == pytest.approx(right.mean(), abs=0.1)
    assert model.consensus_["votes"].equals(WIDE.notna().sum(axis=1))
    assert model.consensus_[~VOTED][["consensus", "confidence"]].isna().all(axis=None)


def test_annotators_are_ranked_and_their_mix_ups_named(model):
    table = model.annotators_
    assert (table.index[0], table.index[-1]) == ("ann", "dee")
    assert table["votes"].to_dict() == WIDE.count().to_dict()
    assert table.loc["cy", "mix_ups"][0][:2] == ("dog", "cat")


def test_one_bad_label_a_row_is_mended_by_the_votes():
    y = WIDE["dee"].fillna(WIDE["bo"]).fillna(WIDE["cy"]).fillna(WIDE["ann"]).fillna("cat")
    found = fit(X, y, votes=WIDE).label_issues_
    assert found["given"].tolist() == y.tolist()
    assert (found["suggested"] == TRUE).mean() > 0.8 > 0.6 > (y == TRUE).mean()


def test_labels_of_their_own_count_as_an_annotator_and_those_from_the_votes_do_not():
    found = fit(X, TRUE, votes=WIDE[["bo", "dee"]][:400])
    assert found.annotators_.index[-1] == "dee"
    assert found.annotators_.loc["(given label)", "skill"] > 0.6
    assert (found.consensus_["consensus"] == TRUE)[:400].mean() > 0.9
    assert found.consensus_["confidence"][400:].isna().all()
    assert read(WIDE, WIDE.mode(axis=1)[0])[:2] == read(WIDE)[:2]


def test_votes_on_dropped_rows_alone_are_none():
    assert not hasattr(fit(X, TRUE, votes=WIDE[:5], sample_weight=np.arange(600) > 9), "consensus_")


def test_checks_measure_the_winners_and_each_annotator(model):
    rows = model.to_check(200)
    again = fit(X, votes=WIDE, checked=rows.assign(checked=TRUE[rows.index]))
    wrong = (model.label_issues_["given"] != TRUE)[VOTED].mean()
    assert again.noise_interval_[0] <= wrong <= again.noise_interval_[1]
    assert (again.consensus_.loc[rows.index, "confidence"] == 1).all()
    sampled = rows.index[rows["reason"] == "sample"]
    right = WIDE.loc[sampled].eq(TRUE[sampled], axis=0).sum()
    assert again.annotators_["right"].to_dict() == right.to_dict()


def test_votes_survive_saving_and_retuning(model, tmp_path):
    model.save(tmp_path / "model")
    again = load(tmp_path / "model").retune("accuracy")
    pd.testing.assert_frame_equal(again.consensus_, model.consensus_)
    pd.testing.assert_frame_equal(again.annotators_, model.annotators_)
    assert "votes=votes" in (tmp_path / "model/report.html").read_text()
    plain = fit(X, TRUE)
    plain.save(tmp_path / "model")
    assert not hasattr(plain, "consensus_")
    assert not (tmp_path / "model/consensus.csv").exists()


@pytest.mark.parametrize("options", [{"learners": [LogisticRegression()]}, {"mode": "network"}])
def test_own_models_and_networks_take_votes(options):
    assert fit(X, votes=WIDE, **options).score(X, TRUE) > 0.75


def test_cross_validation_cuts_the_votes_with_the_rows():
    model = SteadfitClassifier(effort="quick", learners=[LogisticRegression()])
    assert cross_val_score(model, X, TRUE, cv=2, params={"votes": WIDE}).min() > 0.75


def test_annotators_are_no_features_or_else_a_warning_says_so():
    both = X.join(WIDE)
    assert fit(both, votes=WIDE).feature_names_in_.tolist() == list(X)
    with pytest.warns(SteadfitWarning, match="'ann', 'bo', 'cy' may hold annotators' labels"):
        fit(both, TRUE)
    ordinary = X.assign(smoker=np.where(X["a"] > 0, "yes", "no"), flag=1 * (X["a"] > 0))
    for y in (np.where(TRUE == "cat", "yes", "no"), 1 * (TRUE == "cat")):
        assert "annotators" not in " ".join(fit(ordinary, y).notes_)


@pytest.mark.parametrize(
    "votes",
    [
        LONG.sample(frac=1, random_state=0).rename(columns=str.title).assign(seconds=3),
        pd.concat([LONG[:9].assign(label="cat"), LONG]),
        WIDE.iloc[::-1, ::-1].astype("category"),
        WIDE[VOTED],
        WIDE.to_numpy(),
        WIDE.fillna("").assign(cy=WIDE["cy"].fillna("ABSTAIN"), dee=WIDE["dee"].str.title() + " "),
    ],
    ids=["long", "voted twice", "shuffled", "some rows", "array", "as typed"],
)
def test_every_form_gives_the_same_votes(votes):
    assert read(votes)[:2] == read(WIDE)[:2]


def test_whole_numbers_stay_whole_and_minus_one_is_no_vote_only_if_the_labels_lack_it():
    numbers = WIDE.map({"cat": 0, "dog": 1, "fox": 2}.get).astype(float)
    classes, cells, _ = read(numbers)
    assert (repr(classes), cells) == ("[0, 1, 2]", read(WIDE)[1])
    assert read(numbers.fillna(-1), numbers.mode(axis=1)[0])[1] == cells
    assert "Votes of -1 count as a class" in read(numbers.fillna(-1))[2]


def test_a_stray_vote_makes_no_class():
    classes, _, notes = read(WIDE.assign(dee=WIDE["dee"].mask(WIDE.index == "r1", "I think")), TRUE)
    assert classes == ["cat", "dog", "fox"]
    assert "1 votes were passed over" in notes


@pytest.mark.parametrize(
    ("votes", "cause"),
    [
        (WIDE.reset_index(drop=True), "X's index holds 'r0'"),
        (WIDE.to_numpy()[:9], "shape"),
        (WIDE.mask(WIDE.notna()), "no votes"),
        (LONG.drop(columns="row"), "need a column 'row'"),
        (LONG.assign(annotator=LONG["annotator"].mask(LONG.index < 2)), "2 votes have no row or"),
        (WIDE.assign(ann=[["cat", "dog"]] * 600), "one label"),
        (LONG.set_axis(["task", "worker", "label"], axis=1), "a line for each vote"),
        (WIDE + "s", "Spell the classes alike"),
    ],
)
def test_votes_that_do_not_fit_are_refused(votes, cause):
    with pytest.raises(InputError, match=cause):
        read(votes, TRUE)


def test_memory_grows_with_the_votes():
    n_rows, rng = 20_000, np.random.default_rng(0)
    lines = {"row": np.arange(3 * n_rows) // 3, "annotator": np.arange(3 * n_rows)}
    votes = pd.DataFrame(lines).assign(label=rng.integers(2, size=3 * n_rows))
    tracemalloc.start()
    with warnings.catch_warnings(action="ignore"):
        labels = make_dataset(
            pd.DataFrame(rng.random((n_rows, 2))).add_prefix("x"), None, votes=votes
        ).labels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(labels.votes.names) == 3 * n_rows
    assert peak < 1000 * len(votes)
