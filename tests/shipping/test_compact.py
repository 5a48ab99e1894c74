"""One small model in place of the blend."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from steadfit import InputError, SteadfitClassifier, load
from steadfit._pipeline.splice import splice
from steadfit._pipeline.verdicts import rule_verdicts
from tests.shipping.conftest import every_kind
from tests.tables import blobs

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")


def test_it_scores_as_its_teacher_does_and_says_so(shipped):
    (_, full, small), (new, _, true) = shipped, every_kind(2000, seed=1)
    assert small.score(new, true) > full.score(new, true) - 0.015
    assert np.mean(small.predict(new) == full.predict(new)) > 0.96
    own, taught = (each._result.performance.assessments[0].score.value for each in (small, full))
    assert f"({own:.1%} against {taught:.1%}), as agreement with" in small.notes_[-1]
    assert rule_verdicts(small._result)[0].status == "met"


def test_it_holds_no_rows_and_saves_as_it_predicts(shipped, tmp_path):
    X, _, small = shipped
    small.save(tmp_path)
    assert {each.name for each in tmp_path.iterdir() if each.name[0] != "."} == {
        "model.json",
        "weights.safetensors",
        "report.html",
    }
    assert "The compact model" in (tmp_path / "report.html").read_text()
    stored = pickle.dumps(small)
    assert np.mean([cell.tobytes() in stored for cell in X["ratio"].to_numpy()]) < 0.05
    again = load(tmp_path)
    assert np.array_equal(again.predict_proba(X), small.predict_proba(X))
    assert again.notes_ == small.notes_
    pd.testing.assert_frame_equal(again.explain(X[:3]), small.explain(X[:3]))
    with pytest.raises(InputError, match="full model"):
        again.retune("accuracy")


def test_it_is_not_judged_on_rows_that_taught_it():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(240, 8)), rng.integers(2, size=240)
    full = SteadfitClassifier(learners=[KNeighborsClassifier(1)], effort="quick").fit(X, y)
    model = full._result.predictor.model
    model.combiner.weights.copy_(
        model.combiner.weights.new_tensor([1, 0] * 2)[: len(model.combiner.weights)]
    )
    model.combiner.bias.zero_()
    held = full._result.rows.held
    for fold in range(3):  # As if the likelihood had believed the learner, which only memorises.
        rows = (held.folds == fold).numpy()
        frame = pd.DataFrame(X[rows]).add_prefix("x")
        encoded = full._result.predictor.features.transform(frame)
        held.probabilities[rows] = model.probabilities(frame, encoded, fold).float()
    small = full.compact(X)
    assert small.score(X, y) > 0.75
    assert small._result.performance.assessments[0].score.value < 0.58


def test_the_whole_blend_teaches_it_and_one_fold_teaches_each_judge(shipped, monkeypatch):
    (X, full, _), mixtures, targets = shipped, [], []

    def spliced(*arguments):
        mixtures.append(splice(*arguments))
        return mixtures[-1]

    def taught(start, lessons, *_):
        targets.append([each.targets.numpy() for each in lessons])
        return start

    monkeypatch.setattr("steadfit._pipeline.compact.splice", spliced)
    monkeypatch.setattr("steadfit._pipeline.compact._taught", taught)
    full.compact(X)
    *judges, final = targets
    for fold, (rows, (own,), whole) in enumerate(zip(mixtures, judges, final, strict=True)):
        model = full._result.predictor.model
        folds = [model.probabilities(*rows, each).numpy() for each in range(len(judges))]
        np.testing.assert_allclose(own, folds[fold], atol=1e-6)
        np.testing.assert_allclose(whole, np.mean(folds, 0), atol=1e-6)


def test_other_rows_are_refused(shipped):
    X, full, _ = shipped
    with pytest.raises(InputError, match="900 rows, and these are 10"):
        full.compact(X[:10])
    with pytest.raises(InputError, match="sorted"):
        full.compact(X.sort_values("age"))


def test_a_users_text_pipeline_becomes_a_model_that_can_be_saved(tmp_path):
    rng, true = np.random.default_rng(0), np.arange(240) % 2
    filler = rng.choice(["the", "my", "is", "about", "today", "please", "again"], (240, 6))
    texts = [" ".join([*words, ["card", "rain"][c]]) for words, c in zip(filler, true, strict=True)]
    own = make_pipeline(TfidfVectorizer(), LogisticRegression())
    full = SteadfitClassifier(learners=[own], effort="quick", encoder="none").fit(texts, true)
    with pytest.raises(InputError, match=r"compact\(X\)"):
        full.save(tmp_path)
    words = full.explain(texts[:2], words=True).sort_values("effect")
    assert set(words["word"][-2:]) == {"card", "rain"}
    full.compact(texts).save(tmp_path)
    assert load(tmp_path).predict(["about rain", "my card is"]).tolist() == [1, 0]
    with pytest.raises(InputError, match="'x0' is read through n-grams"):
        load(tmp_path).export(tmp_path / "model.onnx")


def test_a_sparse_matrix_with_unlabelled_rows_can_be_compacted():
    features, true = blobs([100, 100], gap=5)
    X = sparse.hstack([features, sparse.random(200, 400, 0.02, random_state=0)], "csr")
    full = SteadfitClassifier(effort="quick").fit(X, pd.Series(true).mask(np.arange(200) < 9))
    assert full.compact(X).score(X, true) > 0.95
    assert not hasattr(full, "feature_importances_")
    with pytest.raises(InputError, match="sparse"):
        full.explain(X)


def test_a_dict_of_numbers_is_read_as_a_frame_of_them_is():
    rng, n = np.random.default_rng(0), 300
    X = pd.DataFrame({"size": rng.normal(size=n), "count": rng.integers(40, size=n)})
    X["code"] = pd.Categorical(rng.choice([3, 20, 2**53 + 1], n))
    y = (X["size"] + X["count"] / 20 > 1) ^ (X["code"] != 20)
    model = SteadfitClassifier(effort="quick").fit(X, y)
    assert model._result.predictor.features.category_names == ["code"]
    for row in X[:20].to_dict("records"):
        for change in ({}, {"size": np.nan}, {"size": np.inf}, {"id": 7}):
            assert np.array_equal(*map(model.predict_proba, (row | change, [row | change])))


def test_a_row_may_be_a_dict(shipped):
    X, full, small = shipped
    rows = X[:5].to_dict("records")
    for model in (full, small):
        expected = model.predict_proba(X[:5])
        assert model.predict_proba(rows) == pytest.approx(expected)
        assert model.predict_proba(X[:5].to_dict("list")) == pytest.approx(expected)
        assert model.predict_proba(rows[1] | {"other": 1}) == pytest.approx(expected[1:2])
    gaps = small.predict_proba(rows[0] | {"age": None, "colour": None})
    assert gaps == pytest.approx(small.predict_proba(X[:1].assign(age=np.nan, colour=np.nan)))
    with pytest.raises(InputError, match="needs the column"):
        small.predict({"size": 1})
