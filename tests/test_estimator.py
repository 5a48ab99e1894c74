import json
import pickle
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import balanced_accuracy_score, f1_score, get_scorer, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from steadfit import InputError, SteadfitClassifier, SteadfitWarning, load
from steadfit.objectives import Cost
from tests.tables import blobs, mixed_table, small_networks, voted_table

STORED = Path(__file__).parent / "fixtures/format-1"

# The checks also expect predict to be the argmax of predict_proba, which holds for accuracy alone.
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows change the folds and batches",
    "check_sample_weight_equivalence_on_sparse_data": "as on dense data",
}


def quick(**options):
    return SteadfitClassifier(effort="quick", **options)


@pytest.fixture(autouse=True)
def _blank_report(monkeypatch):
    """Drawing it takes longer than these fits."""
    monkeypatch.setattr("steadfit._report.page.render", lambda *_, **__: b"")


@pytest.fixture(scope="module")
def table():
    return mixed_table(900, flipped=0.2)


@pytest.fixture(scope="module")
def fitted(table):
    return quick().fit(table.features, table.given)


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
@parametrize_with_checks(
    [quick(objective="accuracy")], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_scikit_learns_checks(estimator, check, tiny_effort):
    check(estimator)


def test_it_finds_the_noise_and_the_wrong_rows_and_predicts_clean_labels(table, fitted):
    wrong, new = table.given != table.true, mixed_table(1500, seed=1)
    assert fitted.noise_rate_ == pytest.approx(wrong.mean(), abs=0.04)
    issues = fitted.label_issues_
    assert issues.index.equals(table.features.index)
    assert issues["given"].tolist() == table.given.tolist()
    top = issues.nlargest(100, "p_wrong")
    assert wrong[top.index].mean() > 0.9
    assert (top["suggested"] == table.true[top.index]).mean() > 0.9
    score = balanced_accuracy_score(new.true, fitted.predict(new.features))
    assert score > 0.88
    assert fitted.score(new.features, new.true) == pytest.approx(score)


def test_probabilities_are_of_the_true_class_and_do_not_follow_the_rule(fitted):
    new = mixed_table(1500, seed=1)
    probabilities = fitted.predict_proba(new.features)
    shares = new.true.value_counts(normalize=True)[fitted.classes_]
    assert probabilities.mean(0) == pytest.approx(shares.to_numpy(), abs=0.04)
    assert np.array_equal(fitted.retune("min_recall").predict_proba(new.features), probabilities)


def test_the_same_seed_gives_the_same_model_and_global_seeds_are_left_alone(table, fitted):
    before = torch.random.get_rng_state(), np.random.get_state()[1].copy()
    again, other = (quick(random_state=seed).fit(table.features, table.given) for seed in (0, 1))
    expected = fitted.predict_proba(table.features)
    assert np.array_equal(again.predict_proba(table.features), expected)
    assert not np.array_equal(other.predict_proba(table.features), expected)
    assert torch.equal(torch.random.get_rng_state(), before[0])
    assert np.array_equal(np.random.get_state()[1], before[1])


def test_columns_are_matched_by_name(table, fitted):
    shuffled = table.features[table.features.columns[::-1]].assign(extra=1)
    assert np.array_equal(fitted.predict(shuffled), fitted.predict(table.features))
    with pytest.raises(InputError, match="'size'"):
        fitted.predict(table.features.drop(columns="size"))


def test_unseen_categories_and_new_gaps_are_predicted_and_mentioned(table, fitted):
    new = table.features.head(5).assign(colour="mauve", weight=np.nan)
    with (
        pytest.warns(SteadfitWarning, match="be poor"),
        pytest.warns(SteadfitWarning, match="mauve"),
    ):
        assert fitted.predict_proba(new).sum(1) == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:The label can be read off")
@pytest.mark.parametrize(
    "names",
    [
        np.array(["b", "a", "NA"]),
        np.array([3, -1, 7]),
        np.array([1.0, 2.0, 3.0]),
        np.array([True, False, True]),
        np.array([1, "two", 3.5], dtype=object),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], dtype="datetime64[s]"),
        pd.Categorical(["low", "high", "mid"]),
        pd.array([5, 6, 7], dtype="Int64"),
    ],
    ids=lambda names: str(names.dtype),
)
def test_any_label_type_goes_in_and_the_same_comes_out(names, tmp_path, tiny_effort):
    features, indices = blobs([40, 40, 40], gap=3)
    labels = names[indices]
    model = quick().fit(features, labels)
    model.save(tmp_path / "model")
    for each in (model, load(tmp_path / "model")):
        predicted = each.predict(features)
        assert {*map(type, predicted.tolist())} == {*map(type, np.asarray(labels).tolist())}
        assert (predicted == np.asarray(labels)).mean() > 0.85


def test_blank_labels_are_counted_and_are_no_class(tiny_effort):
    features, indices = blobs([40, 40])
    labels = np.array(["a", "b"], dtype=object)[indices]
    labels[:3] = None
    model = quick().fit(features, labels)
    assert model.classes_.tolist() == ["a", "b"]
    assert model.label_issues_["p_wrong"].isna().tolist() == [True] * 3 + [False] * 77
    assert any("no label were left out: 3" in note for note in model.notes_)


def test_weight_zero_drops_the_row(tiny_effort):
    features, labels = blobs([40, 40, 20])
    weighted = quick().fit(features, labels, sample_weight=(labels < 2) * 1.0)
    dropped = quick().fit(features[labels < 2], labels[labels < 2])
    assert weighted.predict_proba(features) == pytest.approx(dropped.predict_proba(features))


def test_weights_count_as_frequencies(tiny_effort):
    features, labels = blobs([150, 150], gap=0.5)
    model = quick().fit(features, labels, sample_weight=1 + 3 * labels)
    assert model.predict_proba(features)[:, 1].mean() == pytest.approx(0.8, abs=0.06)


def test_a_checked_column_is_trusted_and_is_never_a_feature(table, tiny_effort):
    frame = table.features.assign(verified=table.true.where(np.arange(900) < 200))
    model = quick().fit(frame, table.given, checked=frame["verified"])
    assert "verified" not in model.feature_names_in_
    issues = model.label_issues_.head(200)
    assert issues["suggested"].tolist() == table.true.head(200).tolist()
    assert issues["p_wrong"].tolist() == (table.given != table.true).head(200).tolist()


def test_a_stated_noise_matrix_is_used(table, tiny_effort):
    matrix = [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]
    model = quick(noise=matrix).fit(table.features, table.given)
    assert model.transition_matrix_ == pytest.approx(np.array(matrix))


def test_retune_gives_a_new_classifier_that_obeys_its_rule(fitted):
    new, before = mixed_table(3000, seed=2), fitted.get_params()
    tuned = fitted.retune("accuracy", require="recall[rare]>=0.95")
    recalls = [
        recall_score(new.true, model.predict(new.features), labels=["rare"], average="macro")
        for model in (fitted.retune("accuracy"), tuned)
    ]
    assert recalls[0] < 0.93 <= recalls[1]
    assert fitted.get_params() == before
    assert tuned.objective == "accuracy"


def test_predictions_minimise_the_expected_cost(table, fitted):
    costs = np.array([[0, 1, 1], [2, 0, 1], [10, 5, 0]])
    expected = (fitted.predict_proba(table.features) @ costs).argmin(1)
    predicted = fitted.retune(Cost(costs)).predict(table.features)
    assert np.array_equal(predicted, fitted.classes_[expected])


def test_an_unreachable_rule_warns_and_gives_the_nearest_model(fitted):
    with pytest.warns(SteadfitWarning, match="cannot be met.*falls short"):
        fitted.retune(require=["recall[*]>=0.999"])


@pytest.mark.parametrize(
    "objective", ["macro_f1", lambda confusion: confusion[2, 2] + confusion[0, 0]]
)
def test_saving_and_loading_keeps_everything(table, fitted, tmp_path, objective):
    model = fitted.retune(objective, require="precision[rare]>=0.5")
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(table.features), model.predict_proba(table.features))
    assert np.array_equal(loaded.predict(table.features), model.predict(table.features))
    pd.testing.assert_frame_equal(loaded.label_issues_, model.label_issues_)
    retuned = [each.retune("min_recall").predict(table.features) for each in (loaded, model)]
    assert np.array_equal(*retuned)
    assert json.loads((tmp_path / "model/model.json").read_text())["format_version"] == 2


@pytest.mark.filterwarnings("ignore:The label can be read off")
def test_it_pickles_clones_and_works_in_a_pipeline_and_a_search(table, fitted, tiny_effort):
    copy = pickle.loads(pickle.dumps(fitted))
    assert np.array_equal(copy.predict(table.features), fitted.predict(table.features))
    assert not hasattr(clone(fitted), "classes_")
    features, labels = blobs([60, 60], gap=2.5)
    grid = {"steadfitclassifier__objective": ["accuracy", "g_mean"]}
    search = GridSearchCV(make_pipeline(SimpleImputer(), quick()), grid, cv=2)
    assert search.fit(features, labels).best_score_ > 0.85


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, ["a"] * 60, "only one class"),
        ({}, [None] * 60, "Every label is missing"),
        ({}, [0, 1, np.inf] * 20, "infinity"),
        ({}, np.linspace(0, 1, 60), "continuous"),
        ({}, [f"row {n}" for n in range(60)], "60 different labels"),
        ({}, [0, 1] * 20, "40 values for 60 rows"),
        ({"objective": "min_recal"}, [0, 1] * 30, "Did you mean 'min_recall'"),
        ({"require": "recall[7]>=0.5"}, [0, 1] * 30, "not a class"),
        ({"noise": 20}, [0, 1] * 30, "pass 0.2"),
        ({"noise": "high"}, [0, 1] * 30, "'auto'"),
        ({"mode": "blends"}, [0, 1] * 30, "Did you mean 'blend'"),
        ({"n_jobs": 0}, [0, 1] * 30, "n_jobs"),
    ],
)
def test_bad_input_is_named(options, labels, message):
    with pytest.raises(InputError, match=message):
        quick(**options).fit(blobs([30, 30])[0], labels)


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
def test_classes_are_in_numpys_order_and_unnamed_matrices_in_order_of_value(tmp_path, tiny_effort):
    features, indices = blobs([60, 60, 60], gap=4)
    labels = np.array(["2", "9", "10"], object)[indices]
    noise = np.array([[0.9, 0.1, 0.0], [0.0, 1.0, 0.0], [0.05, 0.0, 0.95]])
    quick(noise=noise).fit(features, labels).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.classes_.tolist() == ["10", "2", "9"]
    assert model.transition_matrix_ == pytest.approx(noise[np.ix_([2, 0, 1], [2, 0, 1])], abs=1e-3)
    assert get_scorer("roc_auc_ovr")(model, features, labels) > 0.95
    assert model.score(features, labels) > 0.9
    calibrated = CalibratedClassifierCV(FrozenEstimator(model), cv=2).fit(features, labels)
    assert calibrated.score(features, labels) > 0.9
    only_the_last_is_free = Cost([[1, 1, 0]] * 3)
    assert set(model.retune(only_the_last_is_free).predict(features)) == {"10"}


def test_a_label_that_training_never_saw_is_a_mistake(table, fitted):
    rows, labels = table.features, table.true.mask(np.arange(900) < 30, "new")
    by_f1, by_cost = fitted.retune("macro_f1"), fitted.retune(Cost(1 - np.eye(3)))
    for model, expected in [
        (fitted, balanced_accuracy_score(labels, fitted.predict(rows))),
        (by_f1, f1_score(labels, by_f1.predict(rows), average="macro")),
        (by_cost, -(labels != by_cost.predict(rows)).mean()),
    ]:
        with pytest.warns(SteadfitWarning, match="'new'"):
            assert model.score(rows, labels) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:The label can be read off")
@pytest.mark.parametrize("names", [["x0", "x1", "x2"], [0, 1, 2], [2, 0, 1]], ids=str)
def test_columns_go_by_name_whatever_they_are_called(names, tmp_path, tiny_effort):
    features, labels = blobs([30, 30, 30])
    frame = pd.DataFrame(features, columns=names)
    model = quick().fit(frame, labels)
    model.save(tmp_path / "model")
    expected = model.predict_proba(frame)
    for each in (model, load(tmp_path / "model")):
        for order in (names[::-1], sorted(names)):
            assert np.array_equal(each.predict_proba(frame[order]), expected)
        with pytest.raises(InputError, match="needs the column"):
            each.predict(frame.rename(columns={names[0]: 7}))


@pytest.mark.filterwarnings("ignore:The label can be read off")
def test_columns_go_by_order_with_a_warning_if_one_side_has_no_names(table, fitted, tiny_effort):
    features, labels = blobs([30, 30])
    model = quick().fit(features, labels)
    assert not hasattr(model, "feature_names_in_")
    for each, named, unnamed in [
        (model, pd.DataFrame(features, columns=["b", "a"]), features),
        (fitted, table.features, table.features.to_numpy()),
        (fitted, table.features, table.features.set_axis(range(5), axis=1)),
    ]:
        with pytest.warns(SteadfitWarning, match="going by order"):
            assert np.array_equal(each.predict(named), each.predict(unnamed))


def wide_sparse(n_rows, seed):
    """A million columns: one dense number tells half the classes apart, and rare ones the rest."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=n_rows)
    telling = 1000 * (1 + rng.integers(10, size=n_rows) + 10 * (labels % 2))
    columns = np.column_stack([0 * labels, telling, rng.integers(1, 10**6, (n_rows, 3))])
    values = np.ones(columns.shape)
    values[:, 0] = 5e4 + 1e4 * (labels // 2) + 1e3 * rng.normal(size=n_rows)
    places = np.repeat(np.arange(n_rows), 5), columns.ravel()
    return sparse.coo_array((values.ravel(), places), shape=(n_rows, 10**6)), labels


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
@pytest.mark.parametrize("mode", ["blend", "network"])
def test_a_wide_sparse_matrix_is_learnt_and_saved(mode, tmp_path, tiny_effort, monkeypatch):
    small_networks(monkeypatch, 32, 60, held_rows=0)
    (features, labels), (new, true) = wide_sparse(600, 0), wide_sparse(2000, 1)
    model = quick(mode=mode).fit(features, labels)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.n_features_in_ == 10**6
    assert np.array_equal(loaded.predict_proba(new), model.predict_proba(new))
    tracemalloc.start()
    score, peak = model.score(new, true), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.85
    assert peak < 50e6


class SparseOnly(MultinomialNB):
    def fit(self, X, y):
        assert sparse.issparse(X)
        return super().fit(X, y)


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
@pytest.mark.parametrize("learners", ["default", [SparseOnly()]], ids=["default", "own"])
def test_a_vectoriser_can_go_before_it(learners, tiny_effort):
    labels = np.array(["low", "high"] * 50)
    texts = [f"ticket n{at % 13} has {label} priority" for at, label in enumerate(labels)]
    pipeline = make_pipeline(TfidfVectorizer(), quick(learners=learners)).fit(texts, labels)
    assert pipeline.score(texts, labels) > 0.95
    dense = pipeline[0].transform(texts).toarray()
    assert np.array_equal(pipeline[1].predict_proba(dense), pipeline.predict_proba(texts))


DAYS = pd.date_range("2024-03-01", periods=150, name="day")


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.tz_localize("Europe/Paris")[::-1],
        DAYS.to_period("M"),
        DAYS - DAYS[0],
        pd.Index(DAYS.date),
        pd.interval_range(0, 150),
        pd.CategoricalIndex(["b", "a"] * 75, ["b", "a", "c"], ordered=True),
        pd.Index([None, *range(149)], dtype="Int64"),
        pd.Index(np.arange(150, dtype=np.uint8)),
        pd.Index([1, "one", (1, 2)] * 50, tupleize_cols=False),
        pd.MultiIndex.from_arrays([["a", "b"] * 75, DAYS.to_numpy()]),
    ],
    ids=lambda index: f"{type(index).__name__}-{index.dtype}",
)
def test_a_saved_index_returns_as_it_was(index, tmp_path):
    model = load(STORED / "network")
    model._result = replace(model._result, rows=replace(model._result.rows, index=index))
    model.save(tmp_path / "model")
    found = load(tmp_path / "model").label_issues_.index
    pd.testing.assert_index_equal(found, index)
    assert getattr(found, "freq", None) == getattr(index, "freq", None)


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
@pytest.mark.parametrize(("mode", "n_jobs"), [("blend", 2), ("network", 1)])
def test_torchs_settings_change_nothing_and_stay(mode, n_jobs, tmp_path, tiny_effort, monkeypatch):
    small_networks(monkeypatch, 16, 10, held_rows=0)
    features, labels = blobs([40, 40])
    expected = quick(mode=mode, n_jobs=n_jobs).fit(features, labels).predict_proba(features)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
            quick(mode=mode, n_jobs=n_jobs).fit(features, labels).save(tmp_path / "model")
            found = load(tmp_path / "model").retune("mcc").predict_proba(features)
            assert torch.is_inference_mode_enabled()
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert np.array_equal(found, expected)


@pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
def test_no_answer_depends_on_autocast_or_the_default_device(tmp_path, tiny_effort, monkeypatch):
    small_networks(monkeypatch, 16, 10)
    X, _, votes = voted_table(120)
    model = quick().fit(X, None, votes=votes)
    network = quick(mode="network").fit(X, None, votes=votes)

    def answers():
        network.export(tmp_path / "model.onnx")
        lists = model.to_check(9), model.label_issues_, model.consensus_, model.annotators_
        return [
            *(each.to_csv() for each in (*lists, model.explain(X[:3]))),
            *(each.tolist() for each in (model.defer(X, 0.1), model.feature_importances_)),
            (tmp_path / "model.onnx").read_bytes(),
        ]

    expected = answers()
    with torch.autocast("cpu"), torch.device("meta"):
        assert answers() == expected


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_trained_on_a_gpu_predicts_on_the_cpu(table):
    model = SteadfitClassifier(device="cuda").fit(table.features, table.given)
    assert model.score(table.features, table.true) > 0.85
