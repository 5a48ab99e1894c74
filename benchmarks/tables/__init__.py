"""Wrong labels and rare classes together: steadfit beside its peers on public tables."""

import sys
import time
from functools import partial

import numpy as np
from sklearn.metrics import average_precision_score, recall_score

from benchmarks.harness import Record, Run
from benchmarks.tables._peers import PEERS, Answer
from benchmarks.tables._problems import LABELLINGS, Problem, load_table, make_problem, table_names


def main(run: Run) -> list[Record]:
    records = []
    for name in table_names(run):
        table = load_table(run, name)
        for seed in range(run.seeds):
            for labelling in LABELLINGS:
                print(f"{name}, seed {seed}, {labelling}", file=sys.stderr)
                problem = make_problem(table, labelling, seed)
                key = {"table": name, "seed": seed, "labelling": labelling, "threads": run.threads}
                for method in PEERS:
                    figures = partial(_run_peer, method, problem, seed, run.threads)
                    records.append(run.measure(figures, method=method, **key))
    return records


def _run_peer(method: str, problem: Problem, seed: int, threads: int) -> Record:
    start = time.process_time()
    answer = PEERS[method](problem, seed, threads)
    return {"seconds": time.process_time() - start, **_score(answer, problem)}


def _score(answer: Answer, problem: Problem) -> Record:
    recalls = 100 * recall_score(problem.test_labels, answer.predictions, average=None)
    figures = {"balanced": recalls.mean(), "worst": recalls.min()}
    wrong = problem.given != problem.true
    if answer.suspicion is not None and wrong.any():
        figures["suspects"] = 100 * average_precision_score(wrong, answer.suspicion)
    if answer.noise_rate is not None and not np.isnan(answer.noise_rate):
        figures["rate_error"] = 100 * abs(answer.noise_rate - wrong.mean())
    return figures
