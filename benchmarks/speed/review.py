"""How long the review's server takes for the next row, and for a new ranking."""

import io
import json
import time
from contextlib import chdir, closing, redirect_stdout
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import make_blobs

from benchmarks.harness import Record, Run, print_table
from steadfit._review.server import serving
from steadfit.cli import main as command_line
from steadfit.cli._reviewed import open_review
from steadfit.noise import flip_labels

CLASSES = {"table": 5, "text": 5, "many-classes": 77}
_PAUSE = 0.1  # Far quicker than a person, so that most answers meet a ranking under way.


def main(run: Run) -> list[Record]:
    n_rows, n_answers = (200, 10) if run.smoke else (10_000, 200)
    records = [
        run.measure(
            partial(_time, part, n_rows, n_answers), part=part, rows=n_rows, threads=run.threads
        )
        for part in filter(run.wants, ["table"] if run.smoke else CLASSES)
    ]
    columns = {
        "median": "next row, median",
        "slow": "95th percentile",
        "worst": "worst",
        "ranking": "new ranking",
    }
    print_table(
        f"Seconds in a review of {n_rows:,} rows, over {n_answers} answers",
        ["data", "classes", *columns.values()],
        ([r["part"], CLASSES[r["part"]], *(f"{r[name]:.3f}" for name in columns)] for r in records),
    )
    return records


def _write_data(part: str, n_rows: int) -> np.ndarray:
    """Write data.csv with a fifth of the labels flipped, and give the true ones."""
    cells, true = make_blobs(n_rows, 20, centers=CLASSES[part], cluster_std=6, random_state=0)
    frame = pd.DataFrame(cells).add_prefix("x")
    if part == "text":  # A word for each column's rounded value.
        texts = [" ".join(f"w{at}v{x // 4:.0f}" for at, x in enumerate(row)) for row in cells]
        frame = pd.DataFrame({"text": texts})
    noisy = flip_labels(torch.tensor(true), 0.2, generator=torch.Generator().manual_seed(0))
    frame.assign(label=noisy.labels.numpy()).to_csv("data.csv", index=False)
    return true


def _time(part: str, n_rows: int, n_answers: int) -> Record:
    with TemporaryDirectory() as folder, chdir(folder), redirect_stdout(io.StringIO()):
        true, waits = _write_data(part, n_rows), []
        fit = "fit data.csv --target label --effort quick --encoder none"
        if command_line(fit.split()):
            raise RuntimeError("The fit failed; its reason is above.")
        review = open_review(Path("model"), Path("data.csv"), Path("checks.csv"))
        with serving(review) as links:
            while not (state := review.state())["canCompare"] and not state["troubles"]:
                time.sleep(_PAUSE)
            for _ in range(n_answers):
                row, start = state["question"]["row"], time.perf_counter()
                state = _answer(links.page, row, str(true[row]))
                waits.append(time.perf_counter() - start)
                time.sleep(_PAUSE)
        start = time.perf_counter()
        review.rank()
        ranking = time.perf_counter() - start
    median, slow, worst = np.quantile(waits, [0.5, 0.95, 1])
    return {"median": median, "slow": slow, "worst": worst, "ranking": ranking}


def _answer(link: str, row: int, label: str) -> Record:
    """Send what the page sends. The reply holds the next row."""
    body = json.dumps({"labels": [[row, label]], "how": "asked"}).encode()
    parts = urlsplit(link)
    headers = {"Content-Type": "application/json", "Origin": f"http://{parts.netloc}"}
    with closing(HTTPConnection(parts.netloc)) as connection:
        connection.request("POST", f"{parts.path}answer", body, headers)
        return json.load(connection.getresponse())
