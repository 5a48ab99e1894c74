"""Is what steadfit says true? Its intervals, rules and chances, against the truth."""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_curve

from benchmarks.claims._problems import problems
from benchmarks.harness import Record, Run, print_table
from benchmarks.problem import Problem
from steadfit import SteadfitClassifier, SteadfitWarning
from steadfit._pipeline.verdicts import rule_verdicts
from steadfit.objectives import confusion_matrix, precision, recall
from steadfit.objectives.internal import interval

BUDGET, ROUNDS = 200, {"real-noise": 4, "tables": 1, "made-up": 1}
CLEARED_BY, FAR_OFF, BINS = 0.05, 0.1, 10


def main(run: Run) -> list[Record]:
    records = []
    for group, name, seed, load in problems(run):
        if run.wants(group) or run.wants(name.partition("/")[0]):
            print(f"{name}, seed {seed}", file=sys.stderr)
            compute = partial(
                _loop, load, seed, ROUNDS[group], "quick" if run.smoke else "standard"
            )
            records.append(run.measure(compute, group=group, data=name, seed=seed))
    _print(records)
    return records


def _loop(load: partial, seed: int, rounds: int, effort: str) -> Record:
    """Fit, check the rows that it asks for, and fit again."""
    problem: Problem = load()
    train, lists = problem.train.reset_index(drop=True), []
    model = SteadfitClassifier(effort=effort, encoder=problem.encoder, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=SteadfitWarning):
        before = _claims(model.fit(train, problem.given), problem)
        for _ in range(rounds):
            rows = model.to_check(min(BUDGET, len(train) // 7) // rounds)
            lists.append(rows.assign(checked=problem.true[rows.index]))
            model.fit(train, problem.given, checked=pd.concat(lists))
        after = _claims(model, problem)
    return {"before": before, "after": after | _of_the_checks(model, problem, pd.concat(lists))}


def _claims(model: SteadfitClassifier, problem: Problem) -> Record:
    probabilities, result = torch.tensor(model.predict_proba(problem.test)), model._result
    headline, wrong = (
        result.performance.assessments[0],
        float((problem.given != problem.true).mean()),
    )
    record = {"wrong": wrong, "rate": result.noise.rate, "interval": result.noise.interval}

    def fresh(labels: str) -> np.ndarray | None:
        return problem.test_given if labels == "given" else problem.test_labels

    def confusion(of: SteadfitClassifier, labels: np.ndarray) -> torch.Tensor:
        predictions = of._result.predictor.decision_rule.predict(probabilities)
        return confusion_matrix(torch.tensor(labels), predictions, len(model.classes_)) * len(
            labels
        )

    if (labels := fresh(headline.labels)) is not None:
        counts = confusion(model, labels)
        recalls, sizes = recall(counts)[counts.sum(1) > 0], counts.sum(1)[counts.sum(1) > 0]
        # The test rows have an error of their own, by which each half of the interval widens.
        error = 1.645 * float((recalls * (1 - recalls) / sizes).sum().sqrt() / len(sizes))
        (value, low, high), truth = headline.score, float(recalls.mean())
        held = -np.hypot(value - low, error) <= truth - value <= np.hypot(high - value, error)
        record |= {"score": [value, low, high], "truth": truth, "held": bool(held)}
    order, record["rules"] = np.bincount(problem.given).argsort(), []
    for metric, label, floor in [
        (recall, order[0], 0.7),
        (recall, order[-1], 0.9),
        (precision, order[0], 0.7),
    ]:
        tuned = model.retune(require=f"{metric.__name__}[{label}]>={floor}")
        (verdict,) = rule_verdicts(tuned._result)
        labels = fresh(verdict.labels)
        precisions = precision_recall_curve(problem.test_labels == label, probabilities[:, label])[
            0
        ]
        record["rules"].append(
            {
                "met": verdict.status == "met",
                "holds": None
                if labels is None
                else bool(metric(confusion(tuned, labels))[label] >= floor),
                "clearable": metric is recall or bool(precisions[:-20].max() >= floor + CLEARED_BY),
            }
        )
    return record


def _of_the_checks(model: SteadfitClassifier, problem: Problem, checks: pd.DataFrame) -> Record:
    """The intervals' widths from the random rows alone, and the calibration of p_wrong."""
    wrong, result = problem.given != problem.true, model._result
    sampled, goal, held = (
        checks.index[checks["reason"] == "sample"],
        result.predictor.goal,
        result.rows.held,
    )
    alone = binomtest(int(wrong[sampled].sum()), len(sampled)).proportion_ci(0.9, "wilson")
    true, predictions = (
        torch.tensor(problem.true[sampled]),
        held.predict(goal)[sampled.to_numpy().copy()],
    )
    counts = confusion_matrix(true, predictions, len(goal.classes)) * len(sampled)
    _, low, high = interval(goal.score, counts)
    rest = model.label_issues_.assign(wrong=wrong).drop(checks.index)
    bins = rest.groupby((rest["p_wrong"] * BINS).clip(upper=BINS - 1) // 1)
    return {
        "rate_alone": alone.high - alone.low,
        "score_alone": float(high - low) if counts.sum(1).all() else None,
        "calibration": float((bins["p_wrong"].sum() - bins["wrong"].sum()).abs().sum() / len(rest)),
    }


def _print(records: list[Record]) -> None:
    groups = {
        name: [r for r in records if r["group"] == name]
        for name in dict.fromkeys(r["group"] for r in records)
    }
    columns = {name: _figures(own) for name, own in (groups | {"all": records}).items()}
    rows = ([figure, *(each[figure] for each in columns.values())] for figure in columns["all"])
    print_table("Claims against the truth", ["figure", *columns], rows)


def _figures(records: list[Record]) -> dict[str, str]:
    def share(flags: list[bool]) -> str:
        return f"{sum(flags)} of {len(flags)}" + (f" ({np.mean(flags):.0%})" if flags else "")

    def mean(values: list[float], digits: int = 2) -> str:
        return f"{np.mean(values):.{digits}f}" if values else ""

    before, after = ([each[when] for each in records] for when in ("before", "after"))
    measured = [each for each in before + after if each["interval"]]
    met = [rule for each in before + after for rule in each["rules"] if rule["met"]]
    sound = [each for each in before if each["wrong"] == 0] + after
    return {
        "runs": str(len(records)),
        "noise rates stated as a finding, with no checks": share(
            [bool(x["interval"]) for x in before]
        ),
        "measured noise rates off by over 10 points": share(
            [abs(x["rate"] - x["wrong"]) > FAR_OFF for x in measured]
        ),
        "intervals of the noise rate that hold": share(
            [x["interval"][0] <= x["wrong"] <= x["interval"][1] for x in measured]
        ),
        "their width, over that from the random rows alone": mean(
            [np.ptp(x["interval"]) / x["rate_alone"] for x in measured]
        ),
        "intervals of the objective that hold, with no checks": share(
            [x["held"] for x in before if "held" in x]
        ),
        "the same, with the checks": share([x["held"] for x in after if "held" in x]),
        "the latter's width, over that from the random rows alone": mean(
            [
                np.ptp(x["score"][1:]) / x["score_alone"]
                for x in after
                if x["score_alone"] and "score" in x
            ]
        ),
        "rules called met that hold on fresh rows": share(
            [x["holds"] for x in met if x["holds"] is not None]
        ),
        "rules called met, of those that can be cleared by 5 points": share(
            [rule["met"] for x in sound for rule in x["rules"] if rule["clearable"]]
        ),
        "calibration error of p_wrong, with the checks": mean([x["calibration"] for x in after], 3),
    }
