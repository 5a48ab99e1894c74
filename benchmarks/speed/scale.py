"""How time and memory grow with rows, columns and classes. Each run has a process of its own."""

import io
import math
import multiprocessing
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import Record, Run, print_table
from benchmarks.tables._peers import clean_learning
from steadfit import SteadfitClassifier, load
from steadfit.cli import main as command_line

_TEST_ROWS, _FRESH_ROWS = 10_000, 2000
_INFORMATIVE = 20
_FLIPPED = 0.2


class Shape(NamedTuple):
    rows: int
    columns: int
    classes: int


PARTS = {
    "rows": [Shape(100_000, 50, 5), Shape(1_000_000, 50, 5)],
    "columns": [Shape(5000, 200, 5), Shape(5000, 2000, 5)],
    "classes": [Shape(20_000, 50, 10), Shape(20_000, 50, 100), Shape(20_000, 50, 1000)],
}
# Near the limits, through `steadfit fit` with its save and report, under a cap on the memory.
LIMITS = {
    "5000-classes": [Shape(15_000, 20, 5000)],
    "1500-classes": [Shape(4500, 20, 1500), Shape(15_000, 20, 1500), Shape(45_000, 20, 1500)],
    "20000-columns": [Shape(60, 19_999, 2)],
}
_CAP = 5 * 10**9 // 1024 * 1024  # Bytes of address space, in whole units of `ulimit -v`.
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
    limits = {} if run.smoke else LIMITS
    capped = [
        run.measure(partial(_alone, _fit_file, shape), capped=True, **shape._asdict())
        for part in filter(run.wants, limits)
        for shape in limits[part]
    ]
    _print("steadfit fit near the limits, under 5 GB", capped, ["rows", "columns", "classes"])
    fits += capped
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


def write_limit_case(shape: Shape, path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Write equal classes of one cluster each, and give fresh rows with their true labels.

    Labels are flipped only in classes that are large enough to be doubted.
    """
    rng, width = np.random.default_rng(0), min(shape.columns, _INFORMATIVE)
    true = np.arange(shape.rows + min(shape.rows, _FRESH_ROWS)) % shape.classes
    values = rng.normal(size=(len(true), shape.columns))
    values[:, :width] += rng.normal(0, 1.5, (shape.classes, width))[true]
    table, given = pd.DataFrame(values.round(3)).add_prefix("c"), true[: shape.rows].copy()
    if shape.rows >= 10 * shape.classes:
        wrong = np.flatnonzero(rng.random(shape.rows) < _FLIPPED)
        given[wrong] = given[rng.permutation(wrong)]
    names = np.array([f"class {index}" for index in range(shape.classes)])
    table[: shape.rows].assign(y=names[given]).to_csv(path, index=False)
    return table[shape.rows :], names[true[shape.rows :]]


def _fit_file(shape: Shape) -> Record:
    import resource  # Not on Windows.

    resource.setrlimit(resource.RLIMIT_AS, (_CAP, _CAP))
    with TemporaryDirectory() as name, chdir(name), redirect_stdout(io.StringIO()):
        fresh, true = write_limit_case(shape, Path("rows.csv"))
        start = time.process_time()
        if command_line(["fit", "rows.csv", "--target", "y"]):
            raise RuntimeError("steadfit fit failed.")
        figures = {"CPU seconds": time.process_time() - start, "peak GB": _peak()}
        return figures | {"accuracy": 100 * (load("model").predict(fresh) == true).mean()}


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
        known = "seconds", "CPU seconds", "peak GB", "accuracy"
        figures = [name for name in known if name in records[0]]
        rows = (
            [*(each[key] for key in keys), *(f"{each[name]:.2f}" for name in figures)]
            for each in records
        )
        print_table(title, [*keys, *figures], rows)
