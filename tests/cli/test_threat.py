import contextlib
import io
import json

import numpy as np
import pandas as pd
import pytest

from steadfit.cli import main
from tests.tables import small_networks


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(each) for each in arguments])
    return code, out.getvalue(), err.getvalue()


def fit(folder, name, *flags):
    flags = ("--target", "label", "--effort", "quick", "--noise", "0", *flags)
    with pytest.MonkeyPatch.context() as patch:
        small_networks(patch, 16, 30)
        code, out, err = run("fit", folder / "train.csv", "--out", folder / name, *flags)
    assert code == 0, err
    return out


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("threat"), np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    frame = pd.DataFrame(
        {
            "age": 30 + 15 * labels + 5 * rng.normal(size=400),
            "income": rng.normal(3000, 500, size=400),
            "label": np.array(["no", "yes"])[labels],
        }
    )
    frame.loc[399, "label"] = None
    frame[:300].to_csv(folder / "train.csv", index=False)
    frame[300:].to_csv(folder / "test.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def summary(folder):
    return fit(folder, "robust", "--threat", "linf:age=3,income=100")


def test_the_summary_gives_both_figures_and_the_winner(summary):
    for words in [
        "balanced_accuracy: ",
        "Under the attack linf:age=3,income=100, balanced_accuracy is ",
        "found under attack",
        "The winner was the ",
        "by coordinate descent",
    ]:
        assert words in summary


def test_evaluate_attacks_within_the_models_own_threat_or_another(folder, summary):
    def evaluate(*flags):
        return run("evaluate", folder / "robust", folder / "test.csv", *flags)[1]

    own, larger = (json.loads(evaluate("--json", *f)) for f in [(), ("--threat", "linf:age=6")])
    robust, is_linear = own["robust"], "winner was the linear" in summary
    assert (robust["threat"], robust["exact"]) == ("linf:age=3,income=100", is_linear)
    assert own["score"]["value"] > robust["score"]["value"] > larger["robust"]["score"]["value"]
    found = sum(each["rows"] * each["recall"]["value"] for each in robust["classes"])
    assert {"share_of_radius": 1, "accuracy": pytest.approx(found / 99)} in robust["curve"]
    text = evaluate()
    assert ("That is exact" if is_linear else "That is an upper bound") in text
    assert f"{found / 99:.1%}" in text.splitlines()[-1]


def test_an_unseen_label_is_a_mistake_under_attack_too(folder, summary, tmp_path):
    test = pd.read_csv(folder / "test.csv").dropna()
    pd.concat([test, test.assign(label="maybe")]).to_csv(tmp_path / "more.csv", index=False)
    own, more = (
        json.loads(run("evaluate", folder / "robust", data, "--json")[1])["robust"]
        for data in (folder / "test.csv", tmp_path / "more.csv")
    )
    assert more["score"]["value"] < own["score"]["value"]
    assert more["curve"][0]["accuracy"] == pytest.approx(own["curve"][0]["accuracy"] / 2)


def test_retune_reports_the_new_objective_under_attack(folder, summary):
    flags = ("--objective", "min_recall", "--out", folder / "retuned", "--json")
    robust = json.loads(run("retune", folder / "robust", *flags)[1])["robust"]
    assert robust["score"]["value"] == min(each["recall"]["value"] for each in robust["classes"])
    assert robust["tried"]["objective"] == "balanced_accuracy"
    assert f"winner was the {robust['winner']} (" in summary


def test_a_plain_network_is_attacked_only_on_request(folder):
    assert "attack" not in fit(folder, "plain", "--mode", "network")
    evaluate = ("evaluate", folder / "plain", folder / "test.csv")
    assert "attack" not in run(*evaluate)[1]
    assert "That is an upper bound" in run(*evaluate, "--threat", "l2:2")[1]


def test_a_blend_is_refused_with_the_remedy(folder):
    assert "Under the attack" not in fit(folder, "blend")
    code, out, err = run("evaluate", folder / "blend", folder / "test.csv", "--threat", "linf:1")
    assert (code, out) == (2, "")
    assert "trees" in err
    assert "--mode network" in err
