import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import get_scorer, recall_score
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB

from steadfit import InputError
from steadfit.objectives import Cost, QuadraticKappa, scorer
from steadfit.objectives._goal import DESCRIPTIONS

X, Y = make_classification(300, 6, n_informative=4, n_classes=3, weights=[0.6, 0.3], random_state=0)
NAMES = np.array(["low", "mid", "high"])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("mean_recall", "balanced_accuracy"), ("macro_f1", "f1_macro"), ("mcc", "matthews_corrcoef")],
)
@pytest.mark.parametrize(
    "y", [Y - 1, Y > 0, Y.astype(float), pd.Series(NAMES[Y], dtype="category")]
)
def test_equals_scikit_learn_for_any_labels_with_weights(ours, theirs, y):
    model, weights = GaussianNB().fit(X, y), np.arange(300) % 3
    expected = get_scorer(theirs)(model, X, y, sample_weight=weights)
    restored = pickle.loads(pickle.dumps(scorer(ours)))
    assert restored(model, X, y, sample_weight=weights) == pytest.approx(expected)


def test_a_rule_scores_its_margin():
    model = GaussianNB().fit(X, NAMES[Y])
    found = recall_score(NAMES[Y] == "high", model.predict(X) == "high")
    assert scorer("recall[high]>=0.9")(model, X, NAMES[Y]) == pytest.approx(found - 0.9)


def test_named_costs_and_orders_cope_with_a_fold_that_lacks_a_class():
    rows = Y < 2
    model = GaussianNB().fit(X[rows], NAMES[Y[rows]])
    data = model, X[rows], NAMES[Y[rows]]
    cost = scorer(Cost(1 - np.eye(3), classes=NAMES))(*data)
    assert cost == pytest.approx(model.score(*data[1:]) - 1)
    assert scorer(QuadraticKappa(NAMES))(*data) == pytest.approx(scorer("quadratic_kappa")(*data))


def test_every_objective_drives_a_grid_search():
    scoring = {
        name: scorer(Cost(1 - np.eye(3)) if name == "cost" else name) for name in DESCRIPTIONS
    }
    scoring |= {"rule": scorer("coverage[*]>=0.05"), "own": scorer(np.trace)}
    grid = {"var_smoothing": [1e-9, 100]}
    search = GridSearchCV(GaussianNB(), grid, scoring=scoring, refit=False, cv=2).fit(X, Y)
    assert {search.cv_results_[f"rank_test_{name}"][1] for name in scoring} == {2}


def test_drives_scikit_learn_s_threshold_tuner():
    worst, y = scorer("min_recall"), Y == 2
    tuned = TunedThresholdClassifierCV(GaussianNB(), scoring=worst, cv=2, thresholds=20).fit(X, y)
    assert worst(tuned, X, y) > worst(GaussianNB().fit(X, y), X, y)


def test_a_mistake_is_reported_before_any_search_begins():
    with pytest.raises(InputError, match="Did you mean 'macro_f1'"):
        scorer("macro-f1")
    with pytest.raises(InputError, match="Cannot read the rule"):
        scorer("recall>=0.9")
