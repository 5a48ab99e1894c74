import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.metrics import balanced_accuracy_score, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from steadfit import InputError, SteadfitClassifier, SteadfitWarning, load
from steadfit.objectives import Cost
from tests.tables import blobs, mixed_table

# The checks also expect predict to be the argmax of predict_proba, which holds for accuracy alone.
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows change the folds and batches",
}


def quick(**options):
    return SteadfitClassifier(effort="quick", **options)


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
    with pytest.warns(SteadfitWarning, match="mauve"):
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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_trained_on_a_gpu_predicts_on_the_cpu(table):
    model = SteadfitClassifier(device="cuda").fit(table.features, table.given)
    assert model.score(table.features, table.true) > 0.85
