"""What a compact model loses on the problems of `tables`, and how fast each form predicts.

Parts for --only: loss, predict (which wants a quiet machine), and the tables' names.
"""

import sys
import time
import timeit
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from lightgbm import LGBMClassifier

from benchmarks.harness import Record, Run, print_table
from benchmarks.problem import Problem
from benchmarks.tables._problems import LABELLINGS, load_table, make_problem, table_names
from steadfit import SteadfitClassifier, load

PARTS = ("loss", "predict")
BATCH_ROWS = 10_000
TURNS = 8  # The forms take turns, so that a slow spell of the machine falls on all of them.
PEER = "LightGBM"


def main(run: Run) -> list[Record]:
    """One seed serves, as the means are over many problems."""
    parts = [part for part in PARTS if part in run.only] or PARTS
    losses, speeds = [], []
    for name in table_names(replace(run, only=tuple(set(run.only) - set(PARTS)))):
        for labelling in LABELLINGS if "loss" in parts and not run.smoke else ["clean"]:
            print(f"{name}, {labelling}", file=sys.stderr)
            problem = make_problem(load_table(run, name), labelling, 0)
            folder = run.out / name if labelling == "clean" else None
            key = {"table": name, "labelling": labelling, "threads": run.threads}
            losses.append(run.measure(partial(_compact, problem, folder, run), **key))
            if folder and "predict" in parts:
                compute = partial(_speeds, problem, folder, run)
                speeds.append(run.measure(compute, part="predict", **key))
    _print_losses(pd.DataFrame(losses))
    if speeds:
        _print_speeds(speeds)
    return losses + speeds


def _compact(problem: Problem, folder: Path | None, run: Run) -> Record:
    full = SteadfitClassifier(effort="quick" if run.smoke else "standard", n_jobs=run.threads)
    with warnings.catch_warnings(action="ignore"):
        full.fit(problem.train, problem.given)
        start = time.process_time()
        small = full.compact(problem.train)
        seconds = time.process_time() - start
        before, after = (problem.score(each.predict(problem.test)) for each in (full, small))
        if folder:
            full.save(folder / "default")
            small.save(folder / "compact")
            small.export(folder / "model.onnx")
    full_score, own_score = small._result.performance.stages.values()
    return {"loss": before - after, "stated": 100 * (full_score - own_score), "seconds": seconds}


def _speeds(problem: Problem, folder: Path, run: Run) -> Record:
    """Each form gets the rows as it likes them best: a frame, a dict, or arrays by column."""
    batch = problem.test.sample(100 if run.smoke else BATCH_ROWS, replace=True, random_state=0)
    peer = LGBMClassifier(n_jobs=run.threads, verbose=-1).fit(problem.train, problem.given)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = run.threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    feed = {
        each.name: batch[each.name].to_numpy(object if each.type == "tensor(string)" else float)
        for each in session.get_inputs()
    }
    for name in (name for name, cells in feed.items() if cells.dtype == object):
        feed[name] = np.where(pd.isna(feed[name]), "", feed[name])
    forms: dict[str, tuple[Callable, object, object]] = {PEER: (peer.predict, batch, batch[:1])}
    for form in ("default", "compact"):
        model = load(folder / form).set_params(n_jobs=None)
        forms[form] = model.predict, batch, batch[:1].to_dict("records")[0]
    forms["ONNX"] = partial(session.run, None), feed, {name: x[:1] for name, x in feed.items()}
    with warnings.catch_warnings(action="ignore"):
        calls = forms.values()
        turns = [
            [[_seconds(call, many, 1), _seconds(call, one, 20)] for call, many, one in calls]
            for _ in range(2 if run.smoke else TURNS)
        ]
        agreement = np.mean(session.run(None, feed)[0] == model.predict(batch))
    best = zip(forms, np.min(turns, axis=0).tolist(), strict=True)
    found = {form: [len(batch) / many, 1000 * one] for form, (many, one) in best}
    megabytes = (folder / "model.onnx").stat().st_size / 1e6
    return {"forms": found, "agreement": agreement, "megabytes": megabytes}


def _seconds(predict: Callable, rows: object, repeats: int) -> float:
    return min(timeit.repeat(partial(predict, rows), number=1, repeat=repeats))


def _print_losses(results: pd.DataFrame) -> None:
    results["labels"] = np.where(results["labelling"] == "clean", "clean", "noisy")
    rows = []
    for labels, own in [*results.groupby("labels"), ("all", results)]:
        by_table = own.groupby("table")["loss"].mean()
        worst = f"{by_table.max():.1f} ({by_table.idxmax()})"
        means = (f"{own[column].mean():z.2f}" for column in ("loss", "stated"))
        rows.append(
            [labels, *means, worst, f"{own['loss'].max():.1f}", f"{own['seconds'].mean():.0f}"]
        )
    header = ["labels", "mean loss", "as stated", "worst table", "worst problem", "CPU seconds"]
    print_table("Points of balanced accuracy that the compact model loses", header, rows)


def _print_speeds(records: list[Record]) -> None:
    figures = np.array([list(each["forms"].values()) for each in records])
    ratios, rows = figures / figures[:, :1], []
    for place, form in enumerate(records[0]["forms"]):
        (rate, latency), (faster, slower) = np.median(figures[:, place], 0), ratios[:, place].T
        rows.append([form, f"{rate:,.0f}", _range(faster), f"{latency:.2f}", _range(slower)])
    header = ["model", "rows a second", f"over {PEER}'s", "one row, ms", f"over {PEER}'s"]
    print_table("Medians over the tables, with the range of the ratios", header, rows)
    agreement, megabytes = ([each[key] for each in records] for key in ("agreement", "megabytes"))
    print(
        f"\nONNX agrees on {min(agreement):.2%} at least, and takes up to {max(megabytes):.2f} MB."
    )


def _range(ratios: np.ndarray) -> str:
    return f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
