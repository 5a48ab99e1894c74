"""The time that `fit` takes on the problems of `tables`, by the clock, beside cleanlab's."""

import sys
import time
import warnings
from functools import partial

import pandas as pd

from benchmarks.harness import Record, Run, print_table
from benchmarks.problem import Problem
from benchmarks.tables._answer import Answer, score
from benchmarks.tables._peers import clean_learning
from benchmarks.tables._problems import LABELLINGS, load_table, make_problem, table_names
from steadfit import SteadfitClassifier

METHODS = ("cleanlab", "standard", "quick")


def main(run: Run) -> list[Record]:
    """One seed serves, as the mean is over many problems."""
    records, warm = [], False
    for name in table_names(run):
        for labelling in ["pair"] if run.smoke else LABELLINGS:
            print(f"{name}, {labelling}", file=sys.stderr)
            problem = make_problem(load_table(run, name), labelling, 0)
            if not warm:  # Imports are paid for once a process, and are not timed.
                warm = bool(SteadfitClassifier(noise=0.1).fit(*_few_rows(problem)))
            for method in METHODS:
                key = {"table": name, "labelling": labelling, "threads": run.threads}
                compute = partial(_time, method, problem, run.threads)
                records.append(run.measure(compute, method=method, **key))
    _print(pd.DataFrame(records), run.threads)
    return records


def _few_rows(problem: Problem) -> tuple[pd.DataFrame, list[int]]:
    return problem.train[:40], [0, 1] * 20


def _time(method: str, problem: Problem, threads: int) -> Record:
    if method == "cleanlab":
        model = clean_learning(0, threads)
    else:
        model = SteadfitClassifier(effort=method, n_jobs=threads)
    with warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        model.fit(problem.train.reset_index(drop=True), problem.given)
        seconds = time.perf_counter() - start
        return {"seconds": seconds, **score(Answer(model.predict(problem.test)), problem)}


def _print(results: pd.DataFrame, threads: int) -> None:
    seconds = results.pivot_table("seconds", "table", "method")
    ratios = seconds.div(seconds["cleanlab"], axis=0)
    accuracy = results.groupby(["method", results["labelling"] == "clean"])["balanced"].mean()
    print_table(
        f"Fitting on {threads} threads",
        [
            *("method", "mean seconds", "over cleanlab's", "by table"),
            *("balanced accuracy, noisy", "balanced accuracy, clean"),
        ],
        (
            [
                method,
                f"{seconds[method].mean():.1f}",
                f"{seconds[method].mean() / seconds['cleanlab'].mean():.2f}",
                f"{ratios[method].min():.1f} to {ratios[method].max():.1f}",
                *(f"{accuracy[method].get(clean, float('nan')):.1f}" for clean in (False, True)),
            ]
            for method in METHODS
        ),
    )
