"""Is what steadfit says true? Its intervals, rules and chances, against the truth."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pandas as pd
import torch

from benchmarks import tables
from benchmarks.claims._problems import problems
from benchmarks.claims._summary import print_summary
from benchmarks.harness import Record, Run
from benchmarks.problem import Problem
from benchmarks.statements import statements
from steadfit import SteadfitClassifier, SteadfitWarning

BUDGET, ROUNDS = 200, {"real-noise": 4, "made-up": 1}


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
    """Fit, check the rows that it asks for, and fit again."""
    problem = load()
    train, lists = problem.train.reset_index(drop=True), []
    model = SteadfitClassifier(effort=effort, encoder=problem.encoder, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=SteadfitWarning):
        model.fit(train, problem.given)
        before = statements(model, problem, torch.tensor(model.predict_proba(problem.test)))
        for _ in range(rounds):
            rows = model.to_check(min(BUDGET, len(train) // 7) // rounds)
            lists.append(rows.assign(checked=problem.true[rows.index]))
            model.fit(train, problem.given, checked=(checks := pd.concat(lists)))
        sampled = checks.index[checks["reason"] == "sample"].to_numpy(copy=True)
        after = statements(model, problem, torch.tensor(model.predict_proba(problem.test)), sampled)
    return {"before": before, "after": after}
