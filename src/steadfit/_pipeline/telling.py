"""Which columns tell the classes apart, and their cells, by which a person can judge a row."""

import numpy as np
import pandas as pd

from steadfit._data.cells import as_text, cell_text
from steadfit._data.features import Features
from steadfit._data.nested import flatten
from steadfit._data.sparse import is_sparse
from steadfit._learners.trees import Trees
from steadfit._network.model import NetworkModel
from steadfit._pipeline.predictor import BlendModel

_MOST_COLUMNS = 8
_MOST_CHARACTERS = 2000


def tree_gains(model: BlendModel | NetworkModel) -> np.ndarray | None:
    """The trees' total gain from each number and then each category, if any tree has split."""
    if not isinstance(model, BlendModel):
        return None
    fitted = (each for folds in model.learners.values() for each in folds)
    gains = np.sum([each.gains() for each in fitted if isinstance(each, Trees)], 0)
    return gains if gains.any() else None


def column_gains(features: Features, model: BlendModel | NetworkModel) -> dict[str, float]:
    """The same for each column."""
    return _by_column(features, tree_gains(model))


def telling_columns(features: Features, scores: np.ndarray | None) -> list[str]:
    """Images and text, and then the others by the scores of their numbers and categories."""
    totals = _by_column(features, scores)
    return features.content_columns + sorted(totals, key=lambda name: -totals[name])


def _by_column(features: Features, scores: np.ndarray | None) -> dict[str, float]:
    names, totals = [*features.number_sources, *features.category_names], dict[str, float]()
    for name, score in zip(names, np.zeros(len(names)) if scores is None else scores, strict=True):
        totals[name] = totals.get(name, 0) + float(score)
    return totals


def telling_cells(
    frame: pd.DataFrame, features: Features, model: BlendModel
) -> pd.DataFrame | None:
    """Copy the most telling columns of every row: numbers as they are, and the rest as text."""
    if is_sparse(frame):
        return None
    flat, cells = flatten(frame, features.columns), {}
    for name in (telling_columns(features, tree_gains(model)) or list(flat))[:_MOST_COLUMNS]:
        column = flat[name].reset_index(drop=True)
        if column.dtype not in ("int64", "float32", "float64"):
            column = as_text(column).str.slice(0, _MOST_CHARACTERS)
        cells[cell_text(name)] = column
    return pd.DataFrame(cells)
