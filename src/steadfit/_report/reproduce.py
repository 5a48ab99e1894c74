"""The command or the Python call that fits the same model again."""

import csv
import io
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from steadfit._errors import InputError
from steadfit._learners.probabilities import SCHEME
from steadfit._pipeline.config import Config
from steadfit._pipeline.result import FitResult, Origin, Summary
from steadfit.attacks import Threat
from steadfit.objectives import Cost, HeadTailRecall, QuadraticKappa, Requirement
from steadfit.objectives.internal import Goal

_COSTS_FILE = "costs.csv"
_SAMPLE = 200  # At worst, at a rate of a half, their interval reaches 5.8 points each way.


class Snippet(NamedTuple):
    """Something to copy, and the words that lead up to it."""

    lead: str
    code: str


def reproduction(goal: Goal, summary: Summary) -> list[Snippet]:
    """A command if the data came from a file, and Python for whatever no flag can say."""
    if summary.origin is None:
        return [Snippet("In Python, with the same X and y:", _python_fit(goal, summary))]
    lead = "In the folder that holds the data, run:"
    if not _has_flags(goal):
        call = _call('load("model").retune', _goal_arguments(goal))
        return [
            Snippet(lead, _command(summary.origin, summary.config, {})),
            Snippet("Then, in Python:", f"{_imports('load', goal)}\nclassifier = {call}"),
        ]
    flags, steps = {"objective": goal.kind, "require": goal.rules}, []
    if isinstance(goal.objective, QuadraticKappa):
        flags["order"] = _csv([goal.objective.order])
    if isinstance(goal.objective, Cost):
        names = goal.objective.classes or goal.classes
        rows = [(name, *costs) for name, costs in zip(names, goal.objective.matrix, strict=True)]
        steps.append(
            Snippet(f"Save the costs as {_COSTS_FILE}:", _csv([("true class", *names), *rows]))
        )
        flags["costs"] = _COSTS_FILE
    return [*steps, Snippet(lead, _command(summary.origin, summary.config, flags))]


def review_command(origin: Origin, model: Path | None = None, data: Path | None = None) -> str:
    """The command that opens the review page. Capitals stand for a path that is not known."""
    source = str(data or origin.data or ".")
    paths = str(model or "MODEL"), "DATA" if source == "-" else source
    return shlex.join(["steadfit", "review", *("./" * p.startswith("-") + p for p in paths)])


def next_step(
    result: FitResult, model: Path | None = None, data: Path | None = None
) -> Snippet | None:
    """How to measure the labels, unless that is done."""
    summary, origin = result.summary, result.summary.origin
    n_rows = min(_SAMPLE, sum(summary.counts) - summary.n_checked)
    if result.noise.interval is not None or result.noise.source == "stated" or not n_rows:
        return None
    lead = f"To measure it to within about 6 points, check {n_rows} random rows"
    if n_rows < _SAMPLE:
        lead = f"To measure it, check the {n_rows} unchecked rows or a random part of them"
    if origin is None:
        return Snippet(
            f"{lead}, and as many that teach the model:",
            f"rows = classifier.to_check({2 * n_rows})  # Fill in its column 'checked'.\n"
            "classifier.fit(X, y, checked=rows)",
        )
    return Snippet(
        f"{lead}. This opens a page that asks for them, in turn with doubtful ones:",
        review_command(origin, model, data),
    )


def _command(origin: Origin, config: Config, aim: dict[str, Any]) -> str:
    columns = dict(vars(origin))
    data, reading = columns.pop("data") or ".", vars(columns.pop("reading"))
    columns["probabilities"] = [each.removeprefix(SCHEME) for each in config.learner_list[1:]]
    words = ["steadfit", "fit", f"./{data}" if data.startswith("-") and data != "-" else data]
    for name, value in (columns | _settings(config) | reading | aim).items():
        words += _flag(name.replace("_", "-"), value)
    return shlex.join(words)


def _settings(config: Config) -> dict[str, Any]:
    plain = {name: getattr(config, name) for name in ("mode", "effort", "encoder", "seed")}
    threat = config.threat.to_dict() if isinstance(config.threat, Threat) else config.threat
    return plain | {"noise": np.asarray(config.noise).tolist(), "threat": threat}


def _flag(name: str, value: Any) -> Iterator[str]:
    """Spell one option for the command line.

    Examples:
        >>> [*_flag("ignore", ["a", "-b"]), *_flag("header", False), *_flag("id", None)]
        ['--ignore', 'a', '--ignore=-b', '--no-header']
    """
    if isinstance(value, bool):
        yield f"--{name}" if value else f"--no-{name}"
    elif value is not None:
        for text in map(str, value if isinstance(value, list | tuple) else [value]):
            yield from [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().removesuffix("\n")


def _has_flags(goal: Goal) -> bool:
    plain = goal.kind != "function" and not isinstance(goal.objective, HeadTailRecall)
    return plain and all(map(_reads_back, goal.require))


def _reads_back(rule: Requirement) -> bool:
    """Tell whether a rule's text means that rule, which is not so for a list of classes."""
    try:
        return Requirement.parse(str(rule)) == rule
    except InputError:
        return False


def _python_fit(goal: Goal, summary: Summary) -> str:
    settings = {
        "random_state" if name == "seed" else name: repr(value)
        for name, value in _settings(summary.config).items()
        if value is not None
    }
    if summary.config.learner_list != ["default"]:
        settings["learners"] = repr(summary.config.learner_list)
    imports = _imports("SteadfitClassifier", goal)
    if isinstance(summary.config.threat, Threat):
        imports += "from steadfit.attacks import Threat\n"
        settings["threat"] = f"Threat.from_dict({settings['threat']})"
    call = _call("SteadfitClassifier", _goal_arguments(goal) | settings)
    checked = ", checked=checked" if summary.n_checked else ""
    checked += ", votes=votes" if summary.n_votes else ""
    checked += ", time=time" if summary.in_order else ""
    return (
        f"{imports}\nclassifier = {call}\n"
        f"classifier.fit(X, y{checked})  # With the same sample_weight and groups, if any."
        + "\nclassifier = classifier.compact(X)"
        * summary.compact
    )


def _goal_arguments(goal: Goal) -> dict[str, str]:
    """As source text. A user's function stands there by its name."""
    function = goal.name if goal.name.isidentifier() else "your_function"
    arguments = {"objective": function if goal.kind == "function" else repr(goal.objective)}
    rules = [str(rule) if _reads_back(rule) else rule for rule in goal.require]
    return arguments | ({"require": repr(rules)} if rules else {})


def _imports(entry: str, goal: Goal) -> str:
    specs = {"Requirement" for rule in goal.require if not _reads_back(rule)}
    if isinstance(goal.objective, Cost | HeadTailRecall | QuadraticKappa):
        specs.add(type(goal.objective).__name__)
    objects = f"from steadfit.objectives import {', '.join(sorted(specs))}\n" if specs else ""
    return f"from steadfit import {entry}\n{objects}"


def _call(function: str, arguments: dict[str, str]) -> str:
    lines = "".join(f"    {name}={value},\n" for name, value in arguments.items())
    return f"{function}(\n{lines})"
