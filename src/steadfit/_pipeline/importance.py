"""Which columns a model leans on, found while its training rows are at hand."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._crowded import row_blocks
from steadfit._data.dialect import attached_dialect
from steadfit._data.features import select_columns
from steadfit._data.sparse import is_sparse
from steadfit._errors import InputError
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._notes import collecting_notes, note
from steadfit._pipeline.predictor import Predictor
from steadfit._pipeline.splice import Rows, encode, splice
from steadfit._pipeline.telling import column_gains

_MOST_PREDICTIONS, _MOST_CELLS = 4000, 1_000_000  # The cells are predictions times classes.
_LEAST_ROWS, _MOST_ROWS = 8, 160  # With fewer, one odd row would decide the order.
_MOST_COLUMNS = 300  # Beyond it, swapping each in turn would take longer than the fit.
_TYPICAL_CLASSES = 10
_SUSPECT_COLUMNS = 24  # Each costs a further prediction for every suspect.


def with_reasons(predictor: Predictor, frame: pd.DataFrame, survey: OutOfFold) -> Predictor:
    """Add the importances and the typical rows. `survey` is of all the rows of `frame`."""
    if is_sparse(frame):
        return predictor
    labels = survey.labels.best.numpy()
    try:
        with collecting_notes():
            importances = _importances(predictor, frame, survey)
    except InputError as error:  # A user's estimator may refuse rows that were never real.
        note(f"The columns' importances could not be measured. {error}")
        return predictor
    largest = pd.Series(labels).value_counts().index[:_TYPICAL_CLASSES]
    typical = typical_rows(predictor, frame, labels, np.sort(largest))
    return replace(predictor, importances=importances, typical=typical)


def _importances(predictor: Predictor, frame: pd.DataFrame, survey: OutOfFold) -> Tensor:
    """How far the probabilities move when a column gets another row's cell, all classes alike."""
    n_columns, labels = len(predictor.columns), survey.labels.best.numpy()
    if n_columns <= 1 or n_columns > _MOST_COLUMNS:
        gains = column_gains(predictor.features, predictor.model)
        return _as_shares(torch.tensor([gains.get(name, 0.0) for name in predictor.columns]))
    budget = min(_MOST_PREDICTIONS, _MOST_CELLS // survey.labels.n_classes) // n_columns
    chances, rng = 1 / np.bincount(labels).clip(min=10)[labels], np.random.default_rng(0)
    picked = rng.choice(
        len(frame), np.clip(budget, _LEAST_ROWS, _MOST_ROWS), p=chances / chances.sum()
    )
    rows, others = encode(predictor, frame.iloc[picked]), np.roll(np.arange(len(picked)), 1)
    found = _swapped(predictor, rows, rows, others, survey.folds[picked], np.arange(n_columns))
    found /= survey.noise.prior.clamp(min=10 / len(frame))
    found /= found.sum(-1, keepdim=True)
    return _as_shares((found[:, 1:] - found[:, :1]).abs().sum(-1).nanmean(0).nan_to_num(0))


def _as_shares(scores: Tensor) -> Tensor:
    """NaN if nothing is known."""
    return torch.ones(1).double() if len(scores) == 1 else scores.double() / scores.sum()


def suspect_columns(
    predictor: Predictor, frame: pd.DataFrame, survey: OutOfFold, suspects: np.ndarray
) -> list[list[str]]:
    """For each suspect, first the columns where a cell typical of its label would help it most."""
    names = np.array(predictor.columns, dtype=object)
    if predictor.importances is None or len(names) == 1:
        return [list(names)] * len(suspects)
    tried = predictor.leading_columns(_SUSPECT_COLUMNS)
    given = survey.labels.given[suspects]
    classes, places = np.unique(given.numpy(), return_inverse=True)
    typical = typical_rows(predictor, frame, survey.labels.best.numpy(), classes)
    with collecting_notes(), suppress(InputError):  # As in `with_reasons`.
        pair = encode(predictor, frame.iloc[suspects]), encode(predictor, typical)
        found = _swapped(predictor, *pair, places, survey.folds[suspects], tried)
        order = found[torch.arange(len(given)), 1:, given].argsort(descending=True, stable=True)
        return names[tried[order.numpy()]].tolist()
    return [list(names[tried])] * len(suspects)


def columns_to_explain(predictor: Predictor, typical: Rows, most: int) -> np.ndarray:
    """The most important ones or, where that is not known, those that part the typical rows."""
    assert predictor.importances is not None
    if not predictor.importances.isnan().any():
        return predictor.leading_columns(most)
    columns, others = np.arange(len(predictor.columns)), np.roll(np.arange(len(typical.frame)), 1)
    folds, moves = torch.zeros(len(others), dtype=torch.long), []
    for block in row_blocks(len(columns), len(others) * len(columns)):
        found = _swapped(predictor, typical, typical, others, folds, columns[block])
        found = found.clamp(min=1e-300).log()  # A typical row's probabilities are near 0 or 1.
        moves.append((found[:, 1:] - found[:, :1]).abs().sum((0, 2)))
    return torch.cat(moves).argsort(descending=True, stable=True)[:most].numpy()


def _swapped(
    predictor: Predictor, a: Rows, b: Rows, of_b: np.ndarray, folds: Tensor, columns: np.ndarray
) -> Tensor:
    """Predict each row by its fold: as it is, and then with each column's cell taken from b."""
    shares = np.zeros((1 + len(columns), len(predictor.columns)))
    shares[1 + np.arange(len(columns)), columns] = 1
    found = torch.zeros(len(of_b), len(shares), len(predictor.classes), dtype=torch.float64)
    for fold in (folds := folds % predictor.model.n_folds).unique().tolist():
        own = np.flatnonzero(folds == fold)
        pairs = own.repeat(len(shares)), of_b[own].repeat(len(shares))
        rows = splice(predictor, a, b, *pairs, np.tile(shares, (len(own), 1)))
        found[own] = predictor.model.probabilities(*rows, fold).view(len(own), len(shares), -1)
    return found


def typical_rows(
    predictor: Predictor, frame: pd.DataFrame, labels: np.ndarray, classes: np.ndarray
) -> pd.DataFrame:
    """For each class: the median number or date, the commonest category, and no text or image.

    Numbers and dates that came as text are parsed, as a later file may write them in another way.
    """
    rng, features = np.random.default_rng(0), predictor.features
    members = [rng.permutation(np.flatnonzero(labels == label))[:201] for label in classes]
    members = [own if len(own) else np.arange(len(labels))[:201] for own in members]
    parts = np.split(np.arange(sum(map(len, members))), np.cumsum(list(map(len, members)))[:-1])
    frame = select_columns(frame.iloc[np.concatenate(members)], predictor.columns)
    measured = replace(features, types=[c for c in features.types if c.number_names], encoders={})
    numbers = measured.transform(frame).numbers
    starts = {name: at for at, name in reversed(list(enumerate(features.number_sources)))}
    kinds, typical = {column.name: column.kind for column in features.types}, {}
    for name, cells in frame.items():
        if name in starts or cells.dtype.kind in "iuf":
            values = (
                numbers[:, starts[name]]
                if name in starts
                else cells.to_numpy(float, na_value=np.nan)
            )
            picks = [own[_median_place(values[own])] for own in parts]
        else:
            values = pd.factorize(cells.astype(str))[0] + 1
            picks = [own[np.bincount(values[own])[values[own]].argmax()] for own in parts]
        typical[name] = cells.iloc[picks].reset_index(drop=True)
        is_text, kind = cells.dtype.kind in "OU", kinds.get(name)
        if (
            name in starts
            and is_text
            and (attached_dialect(frame).from_file or not predictor.model.raw_columns)
        ):
            parsed = pd.Series(values[picks])
            typical[name] = pd.to_datetime(parsed, unit="s") if kind == "date" else parsed
        elif kind in ("text", "image") or (is_text and not kind and _is_free_text(cells)):
            typical[name] = pd.Series([""] * len(parts))
    return pd.DataFrame(typical)


def _median_place(values: np.ndarray) -> int:
    """That of a gap, if most are gaps."""
    seen = int((~np.isnan(values)).sum())
    return int(values.argsort(kind="stable")[seen // 2 if 2 * seen >= len(values) else -1])


def _is_free_text(cells: pd.Series) -> bool:
    """Of a column that only a user's estimator reads."""
    texts = cells.astype(str)
    return bool(texts.nunique() > len(texts) / 2 and texts.str.contains(" ").mean() > 0.5)
