"""How time and memory grow with rows, columns and classes. Each run has a process of its own."""

import math
import multiprocessing
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import Record, Run, print_table
from benchmarks.tables._peers import clean_learning
from steadfit import SteadfitClassifier
from steadfit.cli import main as command_line

_TEST_ROWS = 10_000
_INFORMATIVE = 20
_FLIPPED = 0.2


class Shape(NamedTuple):
    rows: int
    columns: int
    classes: int


PARTS = {
    "rows": [Shape(100_000, 50, 5), Shape(1_000_000, 50, 5)],
    "columns": [Shape(5000, 2000, 5)],
    "classes": [Shape(20_000, 50, 1000)],
}
_SMOKE = {"rows": [Shape(300, 5, 2)]}


def main(run: Run) -> list[Record]:
    fits, parts = [], _SMOKE if run.smoke else PARTS
    for shape in (shape for part in filter(run.wants, parts) for shape in parts[part]):
        for method in ["quick"] if run.smoke else ["standard", "quick", "cleanlab"]:
            if method == "cleanlab" and shape not in PARTS["rows"]:  # It would take very long.
                continue
            compute = partial(_alone, _fit, method, shape, run.threads)
            fits.append(run.measure(compute, method=method, threads=run.threads, **shape._asdict()))
    _print(f"Fitting on {run.threads} threads", fits, ["rows", "columns", "classes", "method"])
    if not run.wants("predict"):
        return fits
    sizes = (300,) if run.smoke else (50_000, 500_000)
    predictions = [run.measure(partial(_predict, n), rows=n, threads=run.threads) for n in sizes]
    _print("steadfit predict, from one CSV file to another", predictions, ["rows"])
    return fits + predictions


def make_table(shape: Shape) -> tuple[pd.DataFrame, np.ndarray]:
    """Three Gaussian clusters a class, in up to 20 columns. The other columns are noise."""
    rng, width = np.random.default_rng(0), min(shape.columns, _INFORMATIVE)
    centres = rng.normal(0, 0.7 if shape.classes < 10 else 1.5, (3 * shape.classes, width))
    clusters = rng.integers(len(centres), size=shape.rows)
    values = rng.normal(size=(shape.rows, shape.columns))
    values[:, :width] += centres[clusters]
    names = [f"c{index}" for index in range(shape.columns)]
    return pd.DataFrame(values, columns=names, copy=False), clusters % shape.classes


def _fit(method: str, shape: Shape, threads: int) -> Record:
    if method == "cleanlab":
        model = clean_learning(0, threads)
    else:
        model = SteadfitClassifier(effort=method, n_jobs=threads)
    table, true = make_table(shape._replace(rows=shape.rows + _TEST_ROWS))
    rng, given = np.random.default_rng(1), true[: shape.rows].copy()
    wrong = rng.random(shape.rows) < _FLIPPED
    given[wrong] = (given[wrong] + rng.integers(1, shape.classes, wrong.sum())) % shape.classes
    with warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        model.fit(table[: shape.rows], given)
        seconds = time.perf_counter() - start
        right = model.predict(table[shape.rows :]) == true[shape.rows :]
    return {"seconds": seconds, "peak GB": _peak(), "accuracy": 100 * right.mean()}


def _predict(n_rows: int) -> Record:
    with TemporaryDirectory() as name:
        folder = Path(name)
        _alone(_write_model_and_rows, folder, n_rows)
        return _alone(_run_predict, folder)


def _run_predict(folder: Path) -> Record:
    start = time.perf_counter()
    command = ["predict", folder / "model", folder / "rows.csv", "--out", folder / "out.csv"]
    if command_line([str(word) for word in command]):
        raise RuntimeError("steadfit predict failed.")
    return {"seconds": time.perf_counter() - start, "peak GB": _peak()}


def _write_model_and_rows(folder: Path, n_rows: int) -> None:
    table, true = make_table(Shape(n_rows, _INFORMATIVE, 5))
    SteadfitClassifier().fit(table[:5000], true[:5000]).save(folder / "model")
    table.round(3).to_csv(folder / "rows.csv", index=False)


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _peak() -> float:
    """In GB, on Linux. `getrusage` would report the parent's peak where that is higher."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text() if status.exists() else "")
    return int(found[1]) * 1024 / 1e9 if found else math.nan


def _print(title: str, records: list[Record], keys: list[str]) -> None:
    if records:
        figures = [name for name in ("seconds", "peak GB", "accuracy") if name in records[0]]
        rows = (
            [*(each[key] for key in keys), *(f"{each[name]:.2f}" for name in figures)]
            for each in records
        )
        print_table(title, [*keys, *figures], rows)
