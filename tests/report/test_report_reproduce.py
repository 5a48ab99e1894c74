"""What the report says to run must ask for the same model."""

import html
import re
import shlex

import numpy as np
import pandas as pd
import pytest

import steadfit
from steadfit._data.options import ReadOptions
from steadfit._pipeline.config import Config
from steadfit._pipeline.result import Origin, Summary
from steadfit._report.reproduce import reproduction
from steadfit.attacks import Threat
from steadfit.cli import main
from steadfit.objectives import Cost, HeadTailRecall, QuadraticKappa, Requirement
from steadfit.objectives._bind import bind_goal

CLASSES = ["it's", "a, b", "$HOME"]
COSTS = Cost([[0, 1, 2.5], [3, 0, 1], [9, 1, 0]], classes=CLASSES[::-1])
FILE = Origin("-my data.csv", "-y", None, (), None, None, ReadOptions())


def hits(confusion):
    return confusion.trace()


def steps_for(objective, require=(), source=None, threat=None):
    goal = bind_goal(objective, require, CLASSES, [30, 20, 10])
    config = Config(noise=0.1, effort="quick", seed=7, threat=threat)
    findings = Summary(config, source, [30, 20, 10], 0, [], [])
    return goal, [step.code for step in reproduction(goal, findings)]


def write_data(path, **options):
    labels = np.arange(90) % 3
    columns = {"size": labels + np.random.default_rng(0).normal(0, 0.4, 90), "my note": labels}
    pd.DataFrame(columns | {"-y": np.array(CLASSES)[labels]}).to_csv(path, index=False, **options)


def test_the_command_in_the_report_writes_the_same_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data("my data.csv", sep=";")
    flags = ["--target=-y", "--ignore", "my note", "--require", "recall[it's]>=0.5", "--header"]
    flags += ["--separator", ";", "--effort", "quick", "--seed", "3"]
    assert main(["fit", "my data.csv", *flags, "--out", "first"]) == 0
    page = (tmp_path / "first/report.html").read_bytes()
    program, *arguments = shlex.split(html.unescape(re.search("<pre>(.*)</pre>", page.decode())[1]))
    assert (program, main(arguments)) == ("steadfit", 0)
    assert (tmp_path / "model/report.html").read_bytes() == page

    steadfit.load("model").save("copy")
    assert (tmp_path / "copy/report.html").read_bytes() == page
    assert main(["retune", "model", "--objective", "macro_f1", "--out", "retuned"]) == 0
    assert b"--objective macro_f1" in (tmp_path / "retuned/report.html").read_bytes()


@pytest.mark.parametrize("objective", [COSTS, QuadraticKappa(CLASSES[::-1])])
def test_costs_and_orders_reach_the_fit_as_they_were(objective, tmp_path, monkeypatch):
    def stop(frame, labels, recipe, **_):
        asked.append(recipe)
        raise steadfit.InputError("Nothing needs training.")

    asked, (_, (*costs, command)) = [], steps_for(objective, source=FILE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("steadfit.cli._files.fit", stop)
    write_data(FILE.data)
    (tmp_path / "costs.csv").write_text("".join(costs))
    main(shlex.split(command)[1:])
    assert asked == [Config(objective=objective, noise=0.1, effort="quick", seed=7)]


@pytest.mark.parametrize("objective", ["mcc", COSTS, HeadTailRecall(["it's"]), hits])
def test_the_python_call_builds_the_same_classifier(objective, monkeypatch):
    rules = ["recall[a, b]>=0.5", Requirement("precision", ["it's", "$HOME"], 0.6)]
    threat = Threat(2, [0.1, 0.5], bounds=(0, None))
    goal, (code,) = steps_for(objective, rules, threat=threat)
    monkeypatch.setattr(steadfit.SteadfitClassifier, "fit", lambda self, X, y: self)
    exec(code, names := {"X": None, "y": None, "hits": hits})
    made = names["classifier"]
    assert bind_goal(made.objective, made.require, CLASSES, [30, 20, 10]) == goal
    assert (made.noise, made.effort, made.random_state) == (0.1, "quick", 7)
    assert made.threat.to_dict() == threat.to_dict()


def test_a_goal_that_no_flag_can_state_is_retuned_in_python():
    _, (command, code) = steps_for(HeadTailRecall(["it's"]), source=FILE)
    assert "--objective" not in command
    assert """load("model").retune(\n    objective=HeadTailRecall(tail=("it's",)),""" in code
