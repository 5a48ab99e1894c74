"""What each `effort` buys, on the problems of `tables` and on the English texts of `real-noise`.

--only takes "tables", "texts", or the names of data sets.
"""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import pandas as pd

from benchmarks.harness import Record, Run, print_table
from benchmarks.problem import Problem
from benchmarks.real_noise import _problems as real
from benchmarks.tables import run_steadfit
from benchmarks.tables._problems import LABELLINGS, load_table, make_problem, table_names
from benchmarks.tables._summary import COLUMNS
from steadfit._learners.effort import EFFORTS

BASELINE = "standard"
TEXTS = (
    *("senator-tweets", "weather-sentiment", "youtube-rules", "trec-rules", "movie-reviews"),
    *("polarity-llm", "noisyag-news-med", "banking77-llm"),
)


def main(run: Run) -> list[Record]:
    records = []
    for key, load in _problems(run):
        print(*key.values(), file=sys.stderr)
        for effort in EFFORTS:
            compute = partial(_timed, load, key["seed"], run, effort)
            records.append(run.measure(compute, **key, effort=effort))
    for group, results in pd.DataFrame(records).groupby("benchmark", sort=False):
        _print(group, results)
    return records


def _problems(run: Run) -> Iterator[tuple[Record, Callable[[], Problem]]]:
    def flipped(name: str, labelling: str, seed: int) -> Problem:
        return make_problem(load_table(run, name), labelling, seed)

    def text(name: str, labelling: str) -> Problem:
        problem = real.load(run, name)
        return problem._replace(given=problem.true) if labelling == "clean" else problem

    seeds = range(1, run.seeds + 1)  # The efforts were sized on the training rows of seed 0.
    labellings = ["clean", "pair"] if run.smoke else LABELLINGS
    for seed, name, labelling in product(seeds, table_names(replace(run, only=())), labellings):
        if run.wants("tables") or run.wants(name):
            key = {"benchmark": "tables", "data": name, "seed": seed, "labelling": labelling}
            yield key, partial(flipped, name, labelling, seed)
    for name, labelling in () if run.smoke else product(TEXTS, ["clean", "real"]):
        if run.wants("texts") or run.wants(name):  # Their split is fixed, so one seed serves.
            key = {"benchmark": "texts", "data": name, "seed": 1, "labelling": labelling}
            yield key, partial(text, name, labelling)


def _timed(load: Callable[[], Problem], seed: int, run: Run, effort: str) -> Record:
    problem, start = load(), time.process_time()
    figures = run_steadfit(problem, seed, run.threads, effort, claims=False)
    return figures | {"seconds": time.process_time() - start}


def _print(group: str, results: pd.DataFrame) -> None:
    def cell(effort: str, figure: str, noisy: bool) -> str:
        own = results[(results["labelling"] != "clean") == noisy]
        by_data = own.pivot_table(figure, "data", "effort")
        gains = by_data[effort] - by_data[BASELINE]
        if effort == BASELINE:
            return f"{by_data[effort].mean():.1f}"
        return f"{gains.mean():+.2f} ± {gains.sem():.2f}"

    # Clean labels come first, and pay for whatever is not yet embedded.
    seconds = results.query("benchmark == 'tables' or labelling != 'clean'")
    seconds = seconds.groupby("effort")["seconds"].mean()
    print_table(
        f"{group}: the change from {BASELINE} in points, and its standard error over data sets",
        ["effort", *COLUMNS, "CPU seconds"],
        (
            [effort, *(cell(effort, *each) for each in COLUMNS.values()), f"{seconds[effort]:.0f}"]
            for effort in EFFORTS
        ),
    )
