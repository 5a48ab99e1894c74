"""Wrong labels and rare classes together: steadfit beside its peers on public tables."""

import sys
import time
import warnings
from functools import partial

import numpy as np
from sklearn.metrics import average_precision_score, recall_score

from benchmarks.harness import Record, Run
from benchmarks.tables._peers import PEERS, Answer
from benchmarks.tables._problems import LABELLINGS, Problem, load_table, make_problem, table_names
from benchmarks.tables._summary import OURS, print_summary
from steadfit import SteadfitClassifier, SteadfitWarning


def main(run: Run) -> list[Record]:
    records = []
    for seed in range(run.seeds):
        for name in table_names(run):
            table = load_table(run, name)
            for labelling in LABELLINGS:
                print(f"{name}, seed {seed}, {labelling}", file=sys.stderr)
                problem = make_problem(table, labelling, seed)
                key = {"table": name, "seed": seed, "labelling": labelling, "threads": run.threads}
                methods = {peer: partial(_run_peer, peer, problem, seed, run) for peer in PEERS}
                methods[OURS] = partial(_run_steadfit, problem, seed, run)
                for method, compute in methods.items():
                    records.append(run.measure(compute, method=method, **key))
    print_summary(records)
    return records


def _run_peer(method: str, problem: Problem, seed: int, run: Run) -> Record:
    start = time.process_time()
    answer = PEERS[method](problem, seed, run.threads)
    return {"seconds": time.process_time() - start, **_score(answer, problem)}


def _run_steadfit(problem: Problem, seed: int, run: Run) -> Record:
    effort = "quick" if run.smoke else "standard"
    model = SteadfitClassifier(effort=effort, n_jobs=run.threads, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=SteadfitWarning):
        start = time.process_time()
        predictions = model.fit(problem.train, problem.given).predict(problem.test)
        seconds = time.process_time() - start
        for_worst = model.retune("min_recall").predict(problem.test)
    suspicion = model.label_issues_["p_wrong"].to_numpy()
    figures = _score(Answer(predictions, suspicion, model.noise_rate_), problem)
    shown = model._fitted.findings.assessments[0]
    return figures | {
        "seconds": seconds,
        "worst": _score(Answer(for_worst), problem)["worst"],
        "worst_untuned": figures["worst"],
        "judged_by": shown.labels,
        "interval": [100 * shown.score.low, 100 * shown.score.high],
    }


def _score(answer: Answer, problem: Problem) -> Record:
    recalls = 100 * recall_score(problem.test_labels, answer.predictions, average=None)
    figures = {"balanced": recalls.mean(), "worst": recalls.min()}
    wrong = problem.given != problem.true
    if answer.suspicion is not None and wrong.any():
        figures["suspects"] = 100 * average_precision_score(wrong, answer.suspicion)
    if answer.noise_rate is not None and not np.isnan(answer.noise_rate):
        figures["rate_error"] = 100 * abs(answer.noise_rate - wrong.mean())
    return figures
