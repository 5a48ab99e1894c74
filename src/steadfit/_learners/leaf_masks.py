"""A booster's scores for many rows at once, by QuickScorer (Lucchese et al., 2015).

LightGBM walks down each tree for each row, and the processor cannot foresee its turns. Here a
tree's leaves are the bits of a mask, from left to right. A split that sends a row to the right
rules out the leaves on its left, and the row ends in the first leaf that no split rules out. So
each column needs one look-up for all trees together.
"""

from collections import defaultdict
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from lightgbm import Booster

_MOST_BYTES = 2**24  # Of one booster's masks.
_MOST_BYTES_A_TREE = 256  # Of the masks that one row reads. Beyond that, little time is saved.
_FIRST_TREES = 200  # As a rule they show if the masks are too large, which saves reading the rest.
_CELLS = 2**16  # Of a block of rows times trees, so that it stays in the processor's cache.
_ZERO = float(np.float32(1e-35))  # LightGBM reads a number of at most this size as 0.
# The bits of a split's `decision_type`. We never train with `zero_as_missing`, which has another.
_CATEGORICAL, _GAPS_GO_LEFT, _MET_GAPS = 1, 2, 8


class LeafMasks(NamedTuple):
    """A booster's trees, by round and then by class.

    Attributes:
        edges: For each column in use, the upper ends of the bins within which no split cuts.
        masks: For each such column, the leaves that each bin rules out, and then those that a
            missing value does, shape `(bins + 1, trees)`.
        values: Of the leaves, shape `(rounds, classes, leaves)`.
    """

    edges: dict[int, np.ndarray]
    masks: dict[int, np.ndarray]
    values: np.ndarray

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        """`Booster.predict(matrix, raw_score=True)`, to the bit. Categories are whole numbers."""
        n_rounds, n_classes, n_leaves = self.values.shape
        bins = {column: _bins(matrix[:, column], edges) for column, edges in self.edges.items()}
        before = np.arange(0, self.values.size, n_leaves, dtype=np.int32) - 1
        scores, size = np.empty((len(matrix), n_classes)), max(1, _CELLS // len(before))
        for rows in (slice(start, start + size) for start in range(0, len(matrix), size)):
            masks = (each.take(bins[column][rows], 0) for column, each in self.masks.items())
            ruled_out = next(masks)
            for mask in masks:
                ruled_out |= mask
            # Adding 1 flips the bits up to the first that is clear.
            leaves = before + np.bitwise_count(ruled_out ^ (ruled_out + 1))
            # Along the first axis NumPy adds in order, as LightGBM does.
            scores[rows] = self.values.take(leaves.T).reshape(n_rounds, n_classes, -1).sum(0).T
        return scores


class _Split(NamedTuple):
    tree: int
    left_leaves: int  # As bits.
    decision_type: int
    threshold: float
    left_categories: list[int]


def leaf_masks(booster: "Booster") -> LeafMasks | None:
    """Give None if they would be too large, or no quicker."""
    # Writing the text takes a sixth of the time of `dump_model`.
    texts = booster.model_to_string().partition("\nend of trees")[0].split("\nTree=")[1:]
    splits: dict[int, list[_Split]] = defaultdict(list)
    leaves: list[list[float]] = []
    for part in (texts[:_FIRST_TREES], texts[_FIRST_TREES:]):
        leaves += [_read_tree(tree, text, splits) for tree, text in enumerate(part, len(leaves))]
        n_leaves = max(map(len, leaves))
        dtype = np.min_scalar_type(2**n_leaves - 1)
        if dtype.hasobject or len(splits) * dtype.itemsize > _MOST_BYTES_A_TREE:
            return None
        edges = {column: _edges(own) for column, own in splits.items()}
        if sum(len(own) + 1 for own in edges.values()) * len(texts) * dtype.itemsize > _MOST_BYTES:
            return None
    if not splits:
        return None
    masks = {column: _masks(splits[column], edges[column], len(texts), dtype) for column in splits}
    values = np.array([own + [0.0] * (n_leaves - len(own)) for own in leaves])
    return LeafMasks(edges, masks, values.reshape(-1, booster.num_model_per_iteration(), n_leaves))


def _read_tree(tree: int, text: str, splits: dict[int, list[_Split]]) -> list[float]:
    """Add a tree's splits to those of their columns, and give its leaves from left to right."""
    fields = dict(line.split("=") for line in text.splitlines() if "=" in line)
    values, thresholds = ([*map(float, fields[key].split())] for key in ("leaf_value", "threshold"))
    columns, types, lefts, rights = (
        [*map(int, fields[key].split())]
        for key in ("split_feature", "decision_type", "left_child", "right_child")
    )
    bounds, words = (fields.get(key, "").split() for key in ("cat_boundaries", "cat_threshold"))
    leaves: list[float] = []
    named = []
    for start, end in pairwise(bounds):
        bits = np.array(words[int(start) : int(end)], "<u4").view(np.uint8)
        named.append(np.unpackbits(bits, bitorder="little").nonzero()[0].tolist())

    def visit(node: int) -> None:
        if node < 0:
            leaves.append(values[~node])
            return
        first, kind, threshold = len(leaves), types[node], thresholds[node]
        visit(lefts[node])
        left_leaves = (1 << len(leaves)) - (1 << first)
        categories = named[int(threshold)] if kind & _CATEGORICAL else []
        threshold = np.nextafter(threshold, -1) if threshold == -_ZERO else threshold
        splits[columns[node]].append(_Split(tree, left_leaves, kind, threshold, categories))
        visit(rights[node])

    visit(0 if columns else -1)
    return leaves


def _edges(splits: list[_Split]) -> np.ndarray:
    if not splits[0].decision_type & _CATEGORICAL:
        return np.unique([*(split.threshold for split in splits), np.inf])
    named = np.concatenate([split.left_categories for split in splits])
    return np.unique(np.concatenate([named, named - 1, [np.inf]]))


def _masks(splits: list[_Split], edges: np.ndarray, n_trees: int, dtype: np.dtype) -> np.ndarray:
    """A bin goes the way of its upper end."""
    trees, left_leaves, types, thresholds, categories = zip(*splits, strict=True)
    goes_left, kinds = np.zeros((len(edges) + 1, len(splits)), bool), np.array(types)
    if types[0] & _CATEGORICAL:
        for place, named in enumerate(categories):
            goes_left[edges.searchsorted(named), place] = True
    else:
        goes_left[:] = np.append(edges, 0)[:, None] <= thresholds
        # A split that met no missing value in training reads one as 0.
        goes_left[-1] = np.where(kinds & _MET_GAPS, kinds & _GAPS_GO_LEFT, goes_left[-1])
    used, firsts = np.unique(trees, return_index=True)
    masks = np.zeros((len(goes_left), n_trees), dtype)
    masks[:, used] = np.bitwise_or.reduceat(np.array(left_leaves, dtype) * ~goes_left, firsts, 1)
    return masks


def _bins(cells: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """As `edges.searchsorted(cells)`, but with no branches, which is several times quicker."""
    at_most = np.ascontiguousarray(cells, np.float64) <= edges[:, None]
    return len(edges) - at_most.view(np.uint8).sum(0, np.min_scalar_type(len(edges)))
