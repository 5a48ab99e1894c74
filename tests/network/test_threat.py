import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch

from steadfit import InputError, SteadfitClassifier, load
from steadfit._data.features import fit_features
from steadfit._network import geometries
from steadfit._network.setup import split_rows
from steadfit._network.threat import bind_threat
from steadfit._pipeline.evaluate import evaluate_threat
from steadfit._report.words import threat_sentences
from steadfit.attacks import Threat
from steadfit.objectives import Cost
from tests.tables import dataset_of, small_networks

pytestmark = pytest.mark.filterwarnings(
    "ignore:The label can be read off", "ignore:Predictions may be poor"
)
RADII = {"income": 500.0, "tell": 0.03}
THREAT = "linf:income=500,tell=0.03"


@pytest.fixture(scope="module", autouse=True)
def _small_networks():
    with pytest.MonkeyPatch.context() as patch:
        small_networks(patch, 32, 80)
        yield


def table(n_rows, seed=0):
    """`tell` gives the class away, but the threat can flip it; `income` is weaker and firm."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(n_rows) < 0.3).astype(int)
    frame = pd.DataFrame(
        {
            "income": 1e9 + 1e3 * (3 * labels + rng.normal(size=n_rows)),
            "tell": 0.02 * labels + 0.004 * rng.normal(size=n_rows),
            "colour": rng.choice(["red", "blue"], n_rows),
            "member": rng.random(n_rows) < 0.5,
        }
    )
    frame.loc[::15, "income"] = np.nan
    return frame, pd.Series(labels)


def fit_only(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(geometries, "geometries", lambda _: {name: geometries._ALWAYS[name]})
        return SteadfitClassifier(threat=THREAT, effort="quick", noise=0).fit(*table(500))


@pytest.fixture(scope="module")
def linear():
    return fit_only("linear model by gradient descent")


@pytest.fixture(scope="module")
def network():
    return fit_only("network by AdamW")


def recall_by_brute_force(fitted, frame, labels, steps=(-1, 1)):
    """Try a grid of changes in the user's units, through `predict` alone."""
    firm = np.ones(len(frame), bool)
    for shares in product(steps, repeat=2):
        moved = {n: frame[n] + s * r for (n, r), s in zip(RADII.items(), shares, strict=True)}
        firm &= fitted.predict(frame.assign(**moved)) == labels.to_numpy()
    return [firm[labels == each].mean() for each in (0, 1)]


def recall_of(robust):
    return [figure.value for figure in robust.assessment.recall]


def test_a_linear_model_is_solved_exactly_in_the_users_units(linear):
    frame, labels = table(400, seed=1)
    robust, curve = evaluate_threat(linear._result, frame, labels)
    assert robust.exact
    assert recall_of(robust) == pytest.approx(recall_by_brute_force(linear, frame, labels))
    assert curve[0] == (linear.predict(frame) == labels).mean()
    assert list(curve.values()) == sorted(curve.values(), reverse=True)
    assert curve[2] < curve[1] < curve[0]


@pytest.mark.parametrize("objective", ["balanced_accuracy", Cost([[0, 1], [20, 0]])])
def test_the_attack_on_a_network_and_its_rule_matches_a_grid_search(network, objective):
    fitted, (frame, labels) = network.retune(objective), table(300, seed=1)
    robust = evaluate_threat(fitted._result, frame, labels)[0]
    grid = recall_by_brute_force(fitted, frame, labels, steps=(-1, -0.5, 0, 0.5, 1))
    assert not robust.exact
    assert recall_of(robust) == pytest.approx(grid, abs=0.02)


def test_training_against_the_threat_pays(linear, network):
    plain = SteadfitClassifier(mode="network", effort="quick", noise=0).fit(*table(500))
    scores = [
        evaluate_threat(each._result, *table(400, seed=1), THREAT)[0].assessment.score.value
        for each in (plain, linear, network)
    ]
    assert scores[0] + 0.2 < min(scores[1:])
    assert min(scores[1:]) > 0.72
    assert threat_sentences(plain._result) == []


def test_the_figures_after_retuning_are_those_of_the_new_rule(linear, tmp_path):
    frame, labels = table(500)
    held = split_rows(dataset_of(frame, labels), 0)[0].held.numpy()
    linear.save(tmp_path / "model")
    loaded, found = load(tmp_path / "model"), []
    assert loaded._result.performance.robust == linear._result.performance.robust
    for objective in ("balanced_accuracy", "accuracy"):
        fitted = loaded.retune(objective)
        found.append(recall_of(fitted._result.performance.robust))
        truth = recall_by_brute_force(fitted, frame.iloc[held], labels.iloc[held])
        assert found[-1] == pytest.approx(truth)
    assert found[0] != found[1]
    assert not loaded.retune(Cost([[0, 1], [5, 0]]))._result.performance.robust.exact


def test_rules_are_tuned_to_hold_under_attack(linear):
    fitted = linear.retune(require="recall[1]>=0.9")
    assert recall_by_brute_force(linear, *table(1000, seed=1))[1] < 0.87
    assert recall_by_brute_force(fitted, *table(1000, seed=1))[1] > 0.87
    assert any("Under attack, recall[1]" in s for s in threat_sentences(fitted._result))


def test_geometries_compete_and_a_threat_with_bounds_survives_saving(tmp_path):
    rng = np.random.default_rng(0)
    inputs = rng.random((200, 6), dtype=np.float32).round(1) * np.float32(0.1)
    threat = Threat(2, 0.01, bounds=(0, 0.1))
    fitted = SteadfitClassifier(threat=threat, effort="quick", noise=0)
    fitted.fit(inputs, inputs[:, 0] > inputs[:, 1]).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.threat, loaded.mode) == (threat, "network")
    assert np.array_equal(loaded.predict_proba(inputs), fitted.predict_proba(inputs))

    scores = loaded._result.performance.robust.selection.scores
    winner = max(scores, key=scores.get)
    assert {"linear model by gradient descent", "network by AdamW"} < set(scores)
    assert f"The winner was the {winner} (" in " ".join(threat_sentences(loaded._result))
    assert loaded._result.predictor.model.network.is_linear == winner.startswith("linear")
    with pytest.raises(InputError, match=r"'x0' holds .* outside the threat's bounds \[0, 0.1\]"):
        fitted.fit(inputs + 1, inputs[:, 0] > inputs[:, 1])


@pytest.mark.parametrize(
    ("threat", "radius"),
    [
        ("linf:0.5", [0.5, 0.5, 0]),
        ("l2:3,4", [3, 4, 0]),
        ("l1: tell = 1/4", [0, 0.25, 0]),
        ("linf:tell=2,constant=9", [0, 2, 0]),
        (Threat(math.inf, [9, 1, 2, 9, 9]), [1, 2, 0]),
    ],
)
def test_radii_find_their_columns(threat, radius):
    frame = table(50)[0]
    frame.insert(0, "constant", 1.0)
    assert bind_threat(threat, fit_features(frame), list(frame)).radius.tolist() == radius


@pytest.mark.parametrize(
    ("threat", "message"),
    [
        ("linf", "Write NORM:RADIUS"),
        ("l3:1", "not the norm"),
        ("linf:-1", "0 or more"),
        (0.1, "must be text"),
        ("linf:0", "can change nothing"),
        ("linf:1,2,3", "3 radii, but the model has 2 numeric columns"),
        ("linf:incme=1", "Did you mean 'income'"),
        ("linf:colour=1", "stay fixed"),
        ("linf:tell=1,2", "Name each column once"),
        ("linf:tell=1,tell=2", "Name each column once"),
    ],
)
def test_bad_threats_are_refused(threat, message):
    with pytest.raises(InputError, match=message):
        SteadfitClassifier(threat=threat).fit(*table(50))


def test_text_is_refused_with_the_remedy():
    frame, labels = table(50)
    frame["note"] = [f"the customer number {row} wrote to us again about it" for row in range(50)]
    with pytest.raises(InputError, match="--ignore 'note'"):
        SteadfitClassifier(threat="linf:1", encoder="none").fit(frame, labels)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_trained_on_a_gpu_predicts_on_the_cpu():
    fitted = SteadfitClassifier(threat=THREAT, effort="quick", device="cuda").fit(*table(500))
    assert np.mean(recall_by_brute_force(fitted, *table(400, seed=1))) > 0.72
