"""Wrong labels and rare classes together: steadfit beside its peers on public tables."""

import sys
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks.harness import Record, Run
from benchmarks.statements import statements
from benchmarks.tables._answer import Answer, score
from benchmarks.tables._peers import AUTOGLUON, PEERS, autogluon
from benchmarks.tables._problems import (
    LABELLINGS,
    NOISY,
    Problem,
    load_table,
    make_problem,
    table_names,
)
from benchmarks.tables._summary import CHECKED, OURS, print_summary
from steadfit import SteadfitClassifier, SteadfitWarning

CHECKED_ROWS = 200  # The rows come in random order, so the first are a random sample.


def main(run: Run) -> list[Record]:
    print_summary(records := run_all(run))
    return records


def run_all(run: Run, *, peers: bool = True) -> list[Record]:
    records, effort = [], "quick" if run.smoke else "standard"
    for seed in range(run.seeds):
        rivals = dict(PEERS) if peers else {}
        if peers and run.autogluon and not seed:  # It takes a minute a problem, so one seed serves.
            rivals[AUTOGLUON] = partial(autogluon, run.autogluon)
        for name in table_names(run):
            table = load_table(run, name)
            for labelling in LABELLINGS:
                print(f"{name}, seed {seed}, {labelling}", file=sys.stderr)
                problem = make_problem(table, labelling, seed)
                key = {"table": name, "seed": seed, "labelling": labelling, "threads": run.threads}
                methods = {
                    p: partial(_run_peer, peer, problem, seed, run) for p, peer in rivals.items()
                }
                methods[OURS] = partial(run_steadfit, problem, seed, run.threads, effort)
                if labelling == _checked_labelling(seed):
                    methods[CHECKED] = partial(methods[OURS], CHECKED_ROWS)
                for method, compute in methods.items():
                    records.append(run.measure(compute, method=method, **key))
    return records


def _checked_labelling(seed: int) -> str:
    """Each seed takes another kind of noise."""
    return NOISY[seed % len(NOISY)]


def _run_peer(peer: Callable[..., Answer], problem: Problem, seed: int, run: Run) -> Record:
    return score(peer(problem, seed, run.threads), problem)


def run_steadfit(
    problem: Problem,
    seed: int,
    threads: int,
    effort: str,
    n_checked: int = 0,
    *,
    claims: bool = True,
) -> Record:
    n_checked = min(n_checked, len(problem.true) // 2)
    checked = np.where(np.arange(len(problem.true)) < n_checked, problem.true, np.nan)
    model = SteadfitClassifier(effort=effort, n_jobs=threads, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=SteadfitWarning):
        model.fit(problem.train, problem.given, checked=checked)
        probabilities = torch.tensor(model.predict_proba(problem.test))  # Both rules take these.
        predictions, for_worst = (
            each._result.predictor.decision_rule.predict(probabilities).numpy()
            for each in (model, model.retune("min_recall"))
        )
        sampled = np.arange(n_checked) if n_checked else None
        stated = {"claims": statements(model, problem, probabilities, sampled)} if claims else {}
    suspicion = model.label_issues_["p_wrong"].to_numpy()
    figures = score(Answer(predictions, suspicion, model.noise_rate_), problem)
    return figures | {
        "worst": score(Answer(for_worst), problem)["worst"],
        "worst_untuned": figures["worst"],
        **stated,
    }
