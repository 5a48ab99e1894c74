"""Is what steadfit says true? Its intervals, rules and chances, against the truth."""

import sys
from dataclasses import replace
from functools import partial

from benchmarks import real_noise, tables
from benchmarks.claims._problems import problems
from benchmarks.claims._summary import print_summary
from benchmarks.harness import Record, Run
from benchmarks.loop import loop
from steadfit import InputError

GROUPS = ("made-up", "real-noise", "tables")


def main(run: Run) -> list[Record]:
    """Give a record for each fit whose claims were tried."""
    if not set(run.only) <= set(GROUPS):
        raise InputError(f"There is no such part. Choose from: {', '.join(GROUPS)}.")

    def beside(group: str) -> Run:
        """Its stored results serve both benchmarks."""
        return replace(run, out=run.out.with_name(group), only=())

    loops, effort = [], "quick" if run.smoke else "standard"
    for name, seed, problem in problems(run) if run.wants("made-up") else ():
        print(f"{name}, seed {seed}", file=sys.stderr)
        compute = partial(loop, problem, seed, 1, effort)
        loops.append(run.measure(compute, group="made-up", data=name, seed=seed))
    if run.wants("real-noise") and not run.smoke:
        ours = real_noise.run_all(beside("real-noise"), alone=True)
        loops += [{"group": "real-noise", **each} for each in ours]
    records = [
        {"group": each["group"], "data": each["data"], **each[at]}
        for each in loops
        for at in ("before", "after")
    ]
    if run.wants("tables") and not run.smoke:
        ours = tables.run_all(beside("tables"), peers=False)
        records += [{"group": "tables", "data": each["table"], **each["claims"]} for each in ours]
    print_summary(records)
    return records
