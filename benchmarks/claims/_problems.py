"""Made-up problems with clean labels, whose classes overlap."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import Run
from benchmarks.problem import Problem

MADE_UP_SEEDS, MADE_UP_ROWS, FRESH_ROWS = 10, 2000, 20_000


def _risk_factor(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    exposed = rng.integers(2, size=n)
    return np.c_[exposed, rng.normal(size=n)], 1 * (rng.random(n) < np.where(exposed, 0.85, 0.15))


def _gaussians(rng: np.random.Generator, n: int, share: float) -> tuple[np.ndarray, np.ndarray]:
    labels = 1 * (rng.random(n) < share)
    shift = 1.812 * np.eye(1, 4)  # For an AUC of 0.9.
    return rng.normal(size=(n, 4)) + shift * labels[:, None], labels


def _grades(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    labels = rng.choice(5, n, p=[0.04, 0.3, 0.45, 0.17, 0.04])
    return rng.normal(size=(n, 6)) + 0.25 * labels[:, None], labels


MADE_UP = {
    "risk-factor": _risk_factor,
    "gaussians": partial(_gaussians, share=0.5),
    "1%-positive": partial(_gaussians, share=0.01),
    "10%-positive": partial(_gaussians, share=0.1),
    "grades": _grades,
}


def _made_up(name: str, seed: int, n_rows: int) -> Problem:
    features, labels = MADE_UP[name](np.random.default_rng(seed), n_rows + FRESH_ROWS)
    frame, true, fresh = pd.DataFrame(features).add_prefix("c"), labels[:n_rows], labels[n_rows:]
    return Problem(frame[:n_rows], true, true, frame[n_rows:], fresh, test_given=fresh)


def problems(run: Run) -> Iterator[tuple[str, int, Problem]]:
    """Give each problem with its name and seed."""
    if run.smoke:
        yield "risk-factor", 0, _made_up("risk-factor", 0, 400)
        return
    for seed in range(MADE_UP_SEEDS):
        for name in MADE_UP:
            yield name, seed, _made_up(name, seed, MADE_UP_ROWS)
