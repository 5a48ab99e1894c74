"""Mistakes that people made: steadfit beside its peers, without and with checked rows."""

import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from benchmarks.harness import Record, Run, mean_and_spread, print_table
from benchmarks.problem import Problem
from benchmarks.real_noise import _peers
from benchmarks.real_noise._problems import PROBLEMS, digits
from steadfit import InputError, SteadfitClassifier, SteadfitWarning
from steadfit._report.suspects import suspect_table

CHECKED_SHARE = 0.05  # Half of it the worst suspects, and half drawn at random from the rest.
LEAST_GAP = 2.0  # In points. A share of less than this is all sampling noise.


@dataclass
class Contest:
    """One data set. Each method gives its figures, of which `accuracy` is on the test rows."""

    problem: Problem
    seed: int
    effort: str

    @cached_property
    def matrices(self) -> tuple[_peers.Matrix, _peers.Matrix]:
        return _peers.feature_matrices(self.problem)

    def logistic(self, labels: np.ndarray) -> Record:
        train, test = self.matrices
        c = _peers.choose_penalty(train, labels)
        return {"c": c, "accuracy": self._accuracy(_peers.plain(train, labels, c).predict(test))}

    def cleanlab(self, labels: np.ndarray, c: float) -> Record:
        train, test = self.matrices
        return {"accuracy": self._accuracy(_peers.cleanlab(train, labels, c).predict(test))}

    def steadfit(self, checked_rows: list[int]) -> Record:
        """Also list the rows that `audit --top N --sample N` would ask to have checked."""
        problem = self.problem
        checked = pd.Series(problem.true, dtype="Int64")
        checked = checked.where(checked.index.isin(checked_rows))
        model = SteadfitClassifier(
            "accuracy", effort=self.effort, encoder=problem.encoder, random_state=self.seed
        )
        with warnings.catch_warnings(action="ignore", category=SteadfitWarning):
            model.fit(problem.train.reset_index(drop=True), problem.given, checked=checked)
        half = round(CHECKED_SHARE * len(checked) / 2)
        listed = suspect_table(model._result, top=half, sample=half)
        return {
            "accuracy": self._accuracy(model.predict(problem.test)),
            "noise_rate": 100 * model.noise_rate_,
            "to_check": [int(row) for row in listed["row"][: 2 * half]],
        }

    def _accuracy(self, predictions: np.ndarray) -> float:
        return 100 * float(np.mean(predictions == self.problem.test_labels))


def main(run: Run) -> list[Record]:
    problems = {"digits": digits} if run.smoke else PROBLEMS
    if not any(map(run.wants, problems)):
        raise InputError(f"There is no such data set. Choose from: {', '.join(problems)}.")
    results = []
    for name in filter(run.wants, problems):
        problem = problems[name](run)
        for seed in range(run.seeds):
            contest = Contest(problem, seed, "quick" if run.smoke else "standard")
            results.append({"data": name, **_compare(run, name, contest)})
    _print(pd.DataFrame(results))
    return results


def _compare(run: Run, name: str, contest: Contest) -> Record:
    def measure(method: str, compute: Callable[[], Record], seed: int | None = None) -> Record:
        def timed() -> Record:
            print(f"{name}: {method}", file=sys.stderr)
            start = time.process_time()
            return compute() | {"seconds": time.process_time() - start}

        return run.measure(timed, data=name, method=method, seed=seed, threads=run.threads)

    def peers(labels: np.ndarray, suffix: str = "", seed: int | None = None) -> Record:
        plain = measure(f"plain{suffix}", lambda: contest.logistic(labels), seed)
        cleaned = measure(f"cleanlab{suffix}", lambda: contest.cleanlab(labels, plain["c"]), seed)
        return {f"plain{suffix}": plain["accuracy"], f"cleanlab{suffix}": cleaned["accuracy"]}

    given, true, seed = contest.problem.given, contest.problem.true, contest.seed
    figures = peers(given)
    figures["ceiling"] = measure("ceiling", lambda: contest.logistic(true))["accuracy"]
    first = measure("steadfit", lambda: contest.steadfit([]), seed)
    rows, corrected = first["to_check"], given.copy()
    corrected[rows] = true[rows]
    second = measure("steadfit, checked", lambda: contest.steadfit(rows), seed)
    return {
        **figures,
        **peers(corrected, ", checked", seed),
        "steadfit": first["accuracy"],
        "steadfit, checked": second["accuracy"],
        "wrong": 100 * np.mean(given != true),
        "estimate": first["noise_rate"],
        "estimate, checked": second["noise_rate"],
        "checked": len(rows),
        "corrected": int(np.sum(corrected != given)),
        "seconds": first["seconds"],
    }


def gap_closed(accuracy: float, plain: float, ceiling: float) -> float:
    """The percentage of the way from the plain peer to the ceiling; NaN if there is no gap."""
    gap = ceiling - plain
    return 100 * (accuracy - plain) / gap if gap >= LEAST_GAP else float("nan")


def _print(results: pd.DataFrame) -> None:
    sets, methods = results.groupby("data", sort=False), ("plain", "cleanlab", "steadfit")

    def cell(rows: pd.DataFrame, column: str, *, gap: bool = False) -> str:
        text = "unknown" if rows[column].isna().any() else mean_and_spread(rows[column])
        if not gap:
            return text
        share = gap_closed(*rows[[column, "plain", "ceiling"]].mean())
        return f"{text} (no gap)" if np.isnan(share) else f"{text} ({round(share)}%)"

    for title, suffix in [("No checked rows", ""), (f"{CHECKED_SHARE:.0%} checked", ", checked")]:
        columns = [*(method + suffix for method in methods), "ceiling"]
        print_table(
            f"{title}: test accuracy in percent (share of the gap closed)",
            ["data", *methods, "ceiling"],
            (
                [name, *(cell(rows, c, gap=c not in ("plain", "ceiling")) for c in columns)]
                for name, rows in sets
            ),
        )
    columns = ["wrong", "estimate", "estimate, checked", "checked", "corrected", "seconds"]
    print_table(
        "Wrong labels and steadfit's estimates in percent, rows checked, and CPU time",
        ["data", *columns],
        ([name, *(cell(rows, column) for column in columns)] for name, rows in sets),
    )
