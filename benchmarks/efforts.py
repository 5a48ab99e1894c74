"""What each `effort` buys, on the problems of `tables`."""

import sys
import time
from functools import partial
from itertools import product

import pandas as pd

from benchmarks.harness import Record, Run, print_table
from benchmarks.problem import Problem
from benchmarks.tables import run_steadfit
from benchmarks.tables._problems import LABELLINGS, load_table, make_problem, table_names
from benchmarks.tables._summary import COLUMNS
from steadfit._learners.effort import EFFORTS

BASELINE = "standard"


def main(run: Run) -> list[Record]:
    records, labellings = [], ["clean", "pair"] if run.smoke else LABELLINGS
    seeds = range(1, run.seeds + 1)  # The efforts were sized on the training rows of seed 0.
    for seed, name, labelling in product(seeds, table_names(run), labellings):
        print(f"{name}, seed {seed}, {labelling}", file=sys.stderr)
        problem = make_problem(load_table(run, name), labelling, seed)
        for effort in EFFORTS:
            key = {"table": name, "seed": seed, "labelling": labelling, "effort": effort}
            records.append(run.measure(partial(_timed, problem, seed, run, effort), **key))
    _print(pd.DataFrame(records))
    return records


def _timed(problem: Problem, seed: int, run: Run, effort: str) -> Record:
    start = time.process_time()
    figures = run_steadfit(problem, seed, run.threads, effort, claims=False)
    return figures | {"seconds": time.process_time() - start}


def _print(results: pd.DataFrame) -> None:
    def cell(effort: str, figure: str, noisy: bool) -> str:
        own = results[(results["labelling"] != "clean") == noisy]
        by_table = own.pivot_table(figure, "table", "effort")
        gains = by_table[effort] - by_table[BASELINE]
        if effort == BASELINE:
            return f"{by_table[effort].mean():.1f}"
        return f"{gains.mean():+.2f} ± {gains.sem():.2f}"

    seconds = results.groupby("effort")["seconds"].mean()
    print_table(
        f"The change from {BASELINE} effort in points, with its standard error over the tables",
        ["effort", *COLUMNS, "CPU seconds"],
        (
            [effort, *(cell(effort, *each) for each in COLUMNS.values()), f"{seconds[effort]:.0f}"]
            for effort in EFFORTS
        ),
    )
