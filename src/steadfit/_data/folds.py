"""Splitting rows so that each part has every class, and related rows stay together."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from steadfit._notes import note
from steadfit.noise.internal import TINY_CLASS

_FEW_ROWS = 500  # With fewer, pandas takes longer to set out on a column than Python to read it.
_LEAST_ORIGINALS = 5  # A class of fewer different rows could not have one in each fold.


def related_rows(frame: pd.DataFrame, labels: np.ndarray, groups: pd.Series | None) -> np.ndarray:
    """Number the sets of rows that are linked by being equal or by the user's groups.

    A copy in another fold would leak its label. But a row that makes up much of the table or of
    its class is a common pattern, not a copy: new data will hold it too, so it is spread out.
    That does not hold in an oversampled class.
    """
    equal = pd.factorize(_fingerprints(frame))[0]
    rows, sizes = np.arange(len(equal)), np.bincount(equal)[equal]
    common = (sizes > max(10, len(rows) / 100)) & ~oversampled(equal, labels)[labels]
    common |= 2 * sizes > np.bincount(labels)[labels]
    common = np.bincount(equal, common)[equal] * 2 > sizes
    equal = np.where(common, len(rows) + rows, equal)
    if groups is None:
        return pd.factorize(equal)[0]
    # Each row is an edge from its set of equal rows to its group.
    ends = (equal, equal.max() + 1 + group_codes(groups))
    graph = sparse.coo_array((np.ones(len(rows)), ends), shape=(ends[1].max() + 1,) * 2)
    return pd.factorize(connected_components(graph, directed=False)[1][equal])[0]


def oversampled(equal: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Mark the classes in which next to no row is unique, though most are in the most varied one.

    Where the columns have few values, rows repeat in every class.

    Examples:
        >>> equal = np.r_[np.arange(30), 30 + np.arange(30) % 6]
        >>> oversampled(equal, np.arange(60) // 30), oversampled(equal % 6, np.arange(60) // 30)
        (array([False,  True]), array([False, False]))
    """
    sizes = np.bincount(equal)[equal]
    originals = np.bincount(labels, 1 / sizes).round()
    unique = np.bincount(labels, sizes == 1) / np.bincount(labels).clip(min=1)
    return (unique < 0.1) & (originals >= _LEAST_ORIGINALS) & (unique[originals.argmax()] > 0.5)


def group_codes(groups: pd.Series) -> np.ndarray:
    """Number the groups; a row with no group is one of its own."""
    codes = pd.factorize(groups)[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def _fingerprints(frame: pd.DataFrame) -> pd.Series:
    """A value for each row, the same for equal rows."""
    if len(frame) < _FEW_ROWS < frame.shape[1]:
        return pd.Series([str(row) for row in frame.to_numpy(object).tolist()], dtype=object)
    hashable = frame.astype({name: str for name, kind in frame.dtypes.items() if kind == "O"})
    return pd.util.hash_pandas_object(hashable, index=False)


def assign_folds(labels: np.ndarray, related: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Give each row a fold from 0 up. There are fewer folds if the sets of rows run out."""
    rng = np.random.default_rng(seed)
    related = np.unique(related, return_inverse=True)[1]
    sizes, class_sizes = np.bincount(related), np.bincount(labels)
    n_folds = min(n_folds, len(sizes))
    members = sparse.csr_array((np.ones(len(labels)), (related, labels)))
    load = np.zeros((n_folds, len(class_sizes)))  # Rows of each class placed in each fold.
    folds = np.zeros(len(sizes), dtype=np.int64)

    shuffled = rng.permutation(len(sizes))
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")][: (sizes > 1).sum()]:
        cells = slice(members.indptr[group], members.indptr[group + 1])
        classes, counts = members.indices[cells], members.data[cells]
        crowding = load[:, classes] @ (counts / class_sizes[classes] ** 2)
        folds[group] = np.lexsort((load.sum(1), crowding))[0]
        load[folds[group], classes] += counts

    singles = rng.permutation(np.flatnonzero(sizes[related] == 1))
    singles = singles[np.argsort(labels[singles], kind="stable")]
    totals = load.sum(1)
    for label, rows in enumerate(np.split(singles, np.bincount(labels[singles]).cumsum()[:-1])):
        # Each row takes the lowest free place, as water fills basins.
        order = np.argsort(totals, kind="stable")
        places = load[order, label] + np.arange(len(rows))[:, None]
        chosen = order[np.argsort(places, axis=None, kind="stable")[: len(rows)] % n_folds]
        folds[related[rows]] = chosen
        totals += np.bincount(chosen, minlength=n_folds)
    return np.unique(folds[related], return_inverse=True)[1]


def split_off(
    labels: np.ndarray,
    related: np.ndarray,
    n_parts: int,
    seed: int,
    *,
    part: int = 1,
    fewest: int = TINY_CLASS,
) -> np.ndarray:
    """Mark one of several parts, less the classes that have under `fewest` rows, or no others."""
    marked = assign_folds(labels, related, n_parts, seed) == part
    needed = (np.bincount(labels)[labels] < fewest) | ~np.isin(labels, labels[~marked])
    return marked & ~np.isin(related, related[needed])


def validation_rows(labels: np.ndarray, related: np.ndarray, n_parts: int, seed: int) -> np.ndarray:
    """Mark a part of some training rows to validate on; none if they cannot be spared."""
    marked = split_off(labels, related, n_parts, seed)
    if TINY_CLASS <= marked.sum() <= len(labels) / 3:
        return marked
    note("Too few rows could be spared for validation, so the training rows served for that too.")
    return marked & False
