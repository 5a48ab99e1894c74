"""Mistakes of people, rules and language models: steadfit beside its peers, as rows get checked."""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from benchmarks.harness import Record, Run
from benchmarks.loop import budget, loop
from benchmarks.problem import Problem
from benchmarks.real_noise import _peers, _vote_peers
from benchmarks.real_noise._problems import load, load_votes, set_names
from benchmarks.real_noise._summary import print_summary
from steadfit import SteadfitClassifier, SteadfitWarning

ROUNDS = 4
Methods = Iterator[tuple[str, int | None, Callable[[], Record]]]  # None if no seed acts on it.


def main(run: Run) -> list[Record]:
    print_summary(records := run_all(run), run.out / "real-noise.png")
    return records


def run_all(run: Run, *, alone: bool = False) -> list[Record]:
    """`alone` leaves out the peers and the votes."""
    records, effort = [], "quick" if run.smoke else "standard"
    for name in set_names(run):
        problem = load(run, name)

        def measure(method: str, seed: int | None, compute: Callable, data: str = name) -> Record:
            print(f"{data}: {method}", file=sys.stderr)
            key = {"data": data, "method": method, "seed": seed, "threads": run.threads}
            records.append(run.measure(compute, **key))
            return records[-1]

        ours = [
            measure("steadfit", seed, partial(loop, problem, seed, ROUNDS, effort))
            for seed in range(run.seeds)
        ]
        if alone:
            continue
        plain = _peers.Plain(problem)
        c = measure("plain", None, partial(plain.tuned, problem.given))["c"]
        for each in _peers_of(plain, c, ours):
            measure(*each)
        if (voted := load_votes(run, name)) is not None:
            for each in _with_votes(*voted, run.seeds, effort):
                measure(*each)
    return records


def _peers_of(plain: _peers.Plain, c: float, ours: list[Record]) -> Methods:
    """Every peer but ActiveLab gets the rows that steadfit asked for."""
    problem = plain.problem
    yield "ceiling", None, partial(plain.tuned, problem.true)
    yield "cleanlab", None, partial(plain.cleanlab, c, [])
    for each in ours:
        seed, asked = each["seed"], each["asked"]
        yield "plain, checked", seed, partial(plain.corrected, c, asked)
        yield "plain, up-weighted", seed, partial(plain.corrected, c, asked, upweighted=True)
        yield "cleanlab, checked", seed, partial(plain.cleanlab, c, list(chain(*asked)))
        yield "ActiveLab", seed, partial(plain.active_lab, c, budget(problem) // ROUNDS, seed)


def _with_votes(problem: Problem, votes: np.ndarray, seeds: int, effort: str) -> Methods:
    plain = _peers.Plain(problem)
    for name, consensus in _vote_peers.PEERS.items():
        yield f"votes: {name}", None, partial(_vote_peers.score, consensus, plain, votes)
    for seed in range(seeds):
        yield "votes: steadfit", seed, partial(_steadfit_on_votes, problem, votes, seed, effort)


def _steadfit_on_votes(problem: Problem, votes: np.ndarray, seed: int, effort: str) -> Record:
    model = SteadfitClassifier(effort=effort, encoder=problem.encoder, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=SteadfitWarning):
        model.fit(problem.train, votes=votes)
        score = problem.score(model.predict(problem.test))
    found = model.consensus_
    right = 100 * np.mean(found["consensus"] == problem.true)
    return {"scores": [score], "right": right, "confidence": 100 * found["confidence"].mean()}
