"""The problems on which claims are tried: made-up ones, and those with real mistakes."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import Run
from benchmarks.problem import Problem
from benchmarks.real_noise._problems import PROBLEMS, noisy_table

MADE_UP_SEEDS, MADE_UP_ROWS, FRESH_ROWS = 10, 2000, 20_000
REAL_ROWS = {"train": 3000, "test": 2000}
REAL_SETS = (
    *("mammography-birads", "triage", "music-genre", "senator-tweets", "weather-sentiment"),
    *("youtube-rules", "hausa-news", "trec-rules", "movie-reviews", "polarity-llm"),
    *("noisyag-news-med", "banking77-llm"),
)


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


def _real(run: Run, name: str) -> Problem:
    if name.startswith("cifar"):
        return PROBLEMS[name](run)
    problem = noisy_table(run, name, "the source in docs/benchmarks.md", REAL_ROWS)
    return problem._replace(encoder="none" if name == "hausa-news" else None)


def problems(run: Run) -> Iterator[tuple[str, str, int, Callable[[], Problem]]]:
    """Give each problem's group, name and seed, and the function that loads it."""
    if run.smoke:
        yield "made-up", "risk-factor", 0, partial(_made_up, "risk-factor", 0, 400)
        return
    for seed in range(MADE_UP_SEEDS):
        for name in MADE_UP:
            yield "made-up", name, seed, partial(_made_up, name, seed, MADE_UP_ROWS)
    for seed in range(run.seeds):
        for name in (*REAL_SETS, "cifar10n-worst"):
            yield "real-noise", name, seed, partial(_real, run, name)
