"""A user's estimators, and columns of probabilities, as learners."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

from steadfit import InputError, SteadfitClassifier, SteadfitWarning, load
from steadfit._learners import kernel
from steadfit.cli import main
from tests.tables import blobs, flip

NAMES = np.array(["ant", "bee", "cow"], dtype=object)


def around(*learners, **options):
    return SteadfitClassifier(learners=list(learners), effort="quick", **options)


def table(sizes=(400, 200, 100), seed=0, flipped=0.25):
    features, true = blobs(list(sizes), gap=3.5, seed=seed)
    frame = pd.DataFrame(features, columns=list("abc"))
    return frame, NAMES[flip(true, flipped, seed)], NAMES[true]


class Spy(ClassifierMixin, BaseEstimator):
    """Has only `predict`, and records what each clone was fitted to."""

    seen = []  # noqa: RUF012

    def __init__(self, class_weight=None):
        self.class_weight = class_weight

    def fit(self, X, y, sample_weight=None):
        self.seen.append((self, X, y, sample_weight))
        self.inner_ = NearestCentroid().fit(X[["a", "b", "c"]], y)
        return self

    def predict(self, X):
        return self.inner_.predict(X[["a", "b", "c"]])


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(30, min_samples_leaf=5),
        XGBClassifier(n_estimators=15, max_depth=3, n_jobs=1),
        make_pipeline(StandardScaler(), LinearSVC()),
        SVC(decision_function_shape="ovo"),
    ],
    ids=["forest", "xgboost", "scores only", "scores by pair"],
)
def test_any_classifier_gets_the_noise_model_and_the_suspects(estimator):
    (frame, given, true), (new, _, new_true) = table(), table(seed=1)
    model, wrong = around(estimator).fit(frame, given), given != true
    rough = isinstance(estimator, SVC)  # Only its predictions can be used.
    assert model.noise_rate_ == pytest.approx(wrong.mean(), abs=0.08 if rough else 0.05)
    assert wrong[model.label_issues_.nlargest(100, "p_wrong").index].mean() > 0.85
    assert model.score(new[["c", "a", "b"]], new_true) > 0.93


def test_a_text_pipeline_takes_a_list_a_series_or_its_column():
    rng, true = np.random.default_rng(0), NAMES[np.arange(150) % 3]
    texts = [f"{rng.choice(['an', 'one', 'my'])} {name} number {n}" for n, name in enumerate(true)]
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    for X in (texts, pd.Series(texts, name="text"), pd.DataFrame({"text": texts})):
        assert around(pipeline).fit(X, true).score(X, true) == 1
    wide = pd.DataFrame({"text": texts, "size": rng.normal(size=150)})
    with pytest.raises(InputError, match="ColumnTransformer"):
        around(pipeline).fit(wide, true)
    by_name = make_pipeline(
        make_column_transformer((TfidfVectorizer(), "text")), LogisticRegression()
    )
    assert around(by_name).fit(wide, true).score(wide, true) == 1


def test_each_fold_gets_a_clone_the_raw_rows_and_weights_by_its_own_labels(monkeypatch):
    monkeypatch.setattr(Spy, "seen", [])
    (frame, given, _), template = table(), Spy(class_weight={"cow": 7, "ant": 2})
    frame = frame.assign(tags=[["x", n] for n in range(700)]).set_axis(range(1000, 1700))
    around(template, noise=0).fit(frame, given, sample_weight=np.where(given == "bee", 3, 1))
    assert not hasattr(template, "inner_")
    assert len({id(each) for each, *_ in Spy.seen}) == 3
    assert pd.concat([X for _, X, *_ in Spy.seen]).index.value_counts().tolist() == [2] * 700
    for fitted, X, y, weights in Spy.seen:
        pd.testing.assert_frame_equal(X, frame.loc[X.index])
        assert NAMES[y].tolist() == given[X.index - 1000].tolist()
        assert weights / weights.min() == pytest.approx(np.where(y == 1, 3, 1))
        assert fitted.class_weight == {0: 2, 2: 7}


def test_the_second_round_sees_cleaner_labels_and_none_of_its_held_out_rows(monkeypatch):
    monkeypatch.setattr(Spy, "seen", [])
    frame, given, true = table()
    model = around(Spy(), noise=0.25).fit(frame, given)
    folds, learners = model._result.rows.held.folds.numpy(), model._result.predictor.model.learners
    rows_of = {id(spy): X.index for spy, X, *_ in Spy.seen}
    for fold, fitted in enumerate(learners["corrected Spy"]):
        rows = rows_of[id(fitted.estimator)]
        assert fold not in folds[rows]
        assert (given[rows] != true[rows]).mean() < 0.08  # Of all labels, a quarter are wrong.
        assert len(rows) > 0.6 * (folds != fold).sum()


def test_a_learner_that_needs_more_rows_than_the_second_round_has_keeps_its_first():
    frame, given, true = table()
    with pytest.warns(SteadfitWarning, match="'corrected KNeighborsClassifier' failed in a fold"):
        model = around(KNeighborsClassifier(300, weights="distance"), noise=0.25).fit(frame, given)
    assert (model.predict(frame) == true).mean() > 0.6


def test_what_a_learner_lacks_or_warns_of_is_noted():
    frame, given, _ = table(flipped=0.1)
    given[0], weights = "ape", np.arange(700) % 2 + 1
    learners = KNeighborsClassifier(), LogisticRegression(max_iter=1), XGBClassifier(n_estimators=3)
    with pytest.warns(SteadfitWarning, match="Too small to judge"):
        model = around(*learners).fit(frame, given, sample_weight=weights)
    notes = " ".join(model.notes_)
    assert "KNeighborsClassifier takes no sample_weight" in notes
    assert "LogisticRegression warned: lbfgs failed to converge" in notes
    assert "XGBClassifier had no row of the class 'ape'" in notes
    assert model.predict_proba(frame).shape == (700, 4)


def test_beside_the_default_learners_on_threads_it_pickles_and_reports_but_is_not_saved(tmp_path):
    frame, given, _ = table()
    forests = [RandomForestClassifier(5), RandomForestClassifier(5, max_depth=2)]
    model = around("default", *forests, n_jobs=2, require="recall[cow]>=0.7").fit(frame, given)
    alone = clone(model).set_params(n_jobs=1).fit(frame, given)
    assert model.predict_proba(frame) == pytest.approx(alone.predict_proba(frame), abs=1e-3)
    copy = pickle.loads(pickle.dumps(model)).retune("macro_f1")
    assert np.array_equal(copy.predict_proba(frame), model.predict_proba(frame))
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(f"{name} alone" in page for name in ("Trees", "RandomForestClassifier 2"))
    with pytest.raises(InputError, match=r"RandomForestClassifier.*pickle"):
        model.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("learners", "message"),
    [
        ([LogisticRegression(C=-1)], "The learner LogisticRegression failed to fit.*'C'"),
        ([LogisticRegression], r"Call it: LogisticRegression\(\)"),
        ([LinearRegression()], "is a regressor"),
        (["defualt"], "Each must be 'default'"),
        ([], "is empty"),
        (["probabilities:p_"], "No column holds"),
        ([{"ant": "d"}], "no column 'd'"),
        ([{"aunt": "a"}], "Did you mean 'ant'"),
        ([{"ant": "a"}], "'a' holds .* no probability"),
    ],
)
def test_a_bad_learner_is_named(learners, message):
    with pytest.raises(InputError, match=message):
        around(*learners).fit(*table((40, 30, 30))[:2])


def test_network_mode_refuses_other_learners():
    with pytest.raises(InputError, match="no other learners"):
        around(SVC(), mode="network").fit(*table()[:2])


def test_a_built_in_learner_that_fails_is_named_and_the_others_go_on(monkeypatch):
    monkeypatch.setattr(kernel, "best_penalty", lambda *_: 1 / 0)
    frame, given, true = table()
    with pytest.warns(SteadfitWarning, match="'kernel' failed in a fold .ZeroDivisionError"):
        assert around("default").fit(frame, given).score(frame, true) > 0.9


def with_probabilities(seed):
    """The features say nothing; someone's probabilities, with gaps, do."""
    frame, given, true = table(seed=seed)
    chances = np.exp(frame).div(np.exp(frame).sum(axis=1), axis=0).round(2)
    chances = chances.set_axis([f"llm {name}" for name in NAMES], axis=1)
    chances.iloc[::50] = np.nan
    return chances.assign(idle=np.random.default_rng(seed).normal(size=700)), given, true


def test_columns_of_probabilities_are_a_learner_by_prefix_or_by_name(tmp_path):
    (frame, given, true), (new, _, new_true) = with_probabilities(0), with_probabilities(1)
    by_prefix = around("probabilities:llm ").fit(frame, given)
    by_name = around({"cow": "llm cow", "ant": "llm ant"}).fit(frame, given)
    assert by_prefix.noise_rate_ == pytest.approx((given != true).mean(), abs=0.04)
    assert by_prefix.score(new, new_true) > 0.94
    assert (by_name.predict(new) == by_prefix.predict(new)).mean() > 0.99
    by_name.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(new), by_name.predict_proba(new))
    assert loaded.learners == by_name.learners


@pytest.mark.parametrize("dropped", [[], ["idle"]])
def test_the_command_line_takes_them_too(dropped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (frame, given, _), (new, _, true) = with_probabilities(0), with_probabilities(1)
    frame.drop(columns=dropped).assign(y=given).to_csv("d.csv", index=False, sep=";", decimal=",")
    new.to_csv("new.csv", index=False)
    assert main(["fit", "d.csv", "--target=y", "--probabilities=llm ", "--effort=quick"]) == 0
    assert main(["predict", "model", "new.csv", "--out", "out.csv"]) == 0
    assert (pd.read_csv("out.csv")["prediction"] == true).mean() > 0.94
    assert "--probabilities &#39;llm &#39;" in (tmp_path / "model/report.html").read_text()
