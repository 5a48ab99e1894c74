"""Is what steadfit says true? Its intervals, rules and chances, against the truth."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks import tables
from benchmarks.claims._problems import problems
from benchmarks.claims._summary import print_summary
from benchmarks.harness import Record, Run
from benchmarks.loop import loop
from benchmarks.problem import Problem

ROUNDS = {"real-noise": 4, "made-up": 1}


def main(run: Run) -> list[Record]:
    """Give a record for each fit whose claims were tried."""
    records = []
    effort = "quick" if run.smoke else "standard"
    for group, name, seed, load in problems(run):
        if run.wants(group) or run.wants(name):
            print(f"{name}, seed {seed}", file=sys.stderr)
            compute = partial(_loop, load, seed, ROUNDS[group], effort)
            found = run.measure(compute, group=group, data=name, seed=seed)
            records += [{"group": group, "data": name, **found[at]} for at in ("before", "after")]
    if run.wants("tables") and not run.smoke:  # Its stored results serve both benchmarks.
        ours = tables.run_all(replace(run, out=run.out.with_name("tables"), only=()), peers=False)
        records += [{"group": "tables", "data": each["table"], **each["claims"]} for each in ours]
    print_summary(records)
    return records


def _loop(load: Callable[[], Problem], seed: int, rounds: int, effort: str) -> Record:
    return loop(load(), seed, rounds, effort)
