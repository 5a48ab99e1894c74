"""The tables, their splits and their four labellings."""

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_wine

from benchmarks.harness import Run
from benchmarks.problem import Problem
from steadfit import InputError
from steadfit.noise import flip_labels

LABELLINGS = {
    "clean": ("symmetric", 0.0),
    "uniform": ("symmetric", 0.3),
    "frequency": ("frequency", 0.3),
    "pair": ("pair", 0.2),
}
NOISY = ("uniform", "frequency", "pair")
SMALLEST_CLASS = 40
TRAINING_SHARE = 0.6
MOST_TRAINING_ROWS = 5000


def table_names(run: Run) -> list[str]:
    if run.smoke:
        return ["wine"]
    folder = run.data_file("tabular", "the UCI repository, one NAME.csv.gz per table")
    names = sorted(path.name.removesuffix(".csv.gz") for path in folder.glob("*.csv.gz"))
    if not any(map(run.wants, names)):
        raise InputError(f"{folder} has no such table. It holds: {', '.join(names) or 'none'}.")
    return [name for name in names if run.wants(name)]


def load_table(run: Run, name: str) -> pd.DataFrame:
    if run.smoke:
        return load_wine(as_frame=True).frame.rename(columns={"target": "label"})
    path = run.data / "tabular" / f"{name}.csv.gz"
    return pd.read_csv(path, keep_default_na=False, na_values=[""], dtype={"label": str})


def make_problem(table: pd.DataFrame, labelling: str, seed: int) -> Problem:
    table = table[table.groupby("label")["label"].transform("size") >= SMALLEST_CLASS]
    labels = pd.factorize(table["label"], sort=True)[0]
    features = table.drop(columns="label").reset_index(drop=True)
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    rng = np.random.default_rng(seed)
    training = _training_rows(features, labels, rng)
    train, test = rng.permutation(np.flatnonzero(training)), np.flatnonzero(~training)
    kind, rate = LABELLINGS[labelling]
    generator = torch.Generator().manual_seed(seed)
    given, test_given = (
        flip_labels(torch.tensor(labels[rows]), rate, kind=kind, generator=generator).labels.numpy()
        for rows in (train, test)
    )
    parts = features.iloc[train], given, labels[train], features.iloc[test], labels[test]
    return Problem(*parts, test_given=test_given)


def _training_rows(
    features: pd.DataFrame, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Mark a stratified training set that takes or leaves each set of equal rows whole."""
    hashes = pd.util.hash_pandas_object(features, index=False).to_numpy()
    _, first, group, sizes = np.unique(hashes, True, True, True)
    share = min(TRAINING_SHARE, MOST_TRAINING_ROWS / len(labels))
    taken = np.zeros(len(sizes), dtype=bool)
    for label in np.unique(labels):
        groups = rng.permutation(np.flatnonzero(labels[first] == label))
        taken[groups] = sizes[groups].cumsum() <= share * sizes[groups].sum()
    return taken[group]
