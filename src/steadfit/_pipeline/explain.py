"""Why a model named a class: the part of each column, and each word, in its probability."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._crowded import row_blocks
from steadfit._data.cells import as_text
from steadfit._data.dialect import attached_dialect
from steadfit._data.features import select_columns
from steadfit._data.sparse import SparseFeatures
from steadfit._errors import InputError
from steadfit._notes import collecting_notes
from steadfit._pipeline.importance import columns_to_explain
from steadfit._pipeline.predictor import Predictor
from steadfit._pipeline.splice import encode, splice

_ORDERS = 10  # Of the columns; each is also taken backwards.
_MOST_COLUMNS, _MOST_PHRASES = 64, 40  # Each costs a further prediction for every row.
_ROWS_AT_ONCE = 100
_SURE = 1e-9  # Keeps the log-odds of a sure row finite.


class Phrase(NamedTuple):
    """How much a word raised the log-odds of the row's prediction. `row` is a position."""

    row: int
    column: str
    word: str
    effect: float


def require_reasons(predictor: Predictor) -> pd.DataFrame:
    """The typical rows, or the reason why there are none."""
    if isinstance(predictor.features, SparseFeatures):
        raise InputError("A model of a sparse matrix gives no reasons. Fit it to a DataFrame.")
    if predictor.typical is None:
        raise InputError(
            "This model holds nothing to give reasons with: it is from an earlier steadfit, or "
            "its notes say why not. Fit it again."
        )
    return predictor.typical


def by_input_column(predictor: Predictor) -> np.ndarray:
    """The importances by the columns that were passed in. A nested one has those of its parts."""
    assert predictor.importances is not None
    totals = dict.fromkeys(predictor.input_columns, 0.0)
    for name, share in zip(predictor.columns, predictor.importances.tolist(), strict=True):
        totals[name if name in totals else max(filter(name.startswith, totals), key=len)] += share
    return np.array(list(totals.values()))


def column_effects(predictor: Predictor, frame: pd.DataFrame, predictions: Tensor) -> np.ndarray:
    """Shapley values of the predicted class's probability, by row and `predictor.columns`.

    Starting from a class's typical row, the columns get the row's own cells one by one, and each is
    credited with the change. The orders are the same for every row. The folds and the typical rows
    take turns, so the effects add up to about the row's probability, less its mean over those rows.
    """
    model, effects = predictor.model, np.zeros((len(frame), len(predictor.columns)))
    rng, n_orders = np.random.default_rng(0), model.n_folds * math.ceil(_ORDERS / model.n_folds)
    with collecting_notes():  # The prediction has told what there was to tell of these cells.
        typical, rows = encode(predictor, require_reasons(predictor)), encode(predictor, frame)
        tried = columns_to_explain(predictor, typical, _MOST_COLUMNS)
        width = 2 * (len(tried) + 1)
        for turn in range(n_orders):
            ranks = rng.permutation(len(tried))
            ranks = np.stack([ranks, len(tried) - 1 - ranks])
            shares = np.zeros((2, len(tried) + 1, len(predictor.columns)))
            shares[..., tried] = ranks[:, None] >= np.arange(len(tried) + 1)[:, None]
            for block in row_blocks(len(frame), width * len(predictor.columns), _ROWS_AT_ONCE):
                own = np.arange(len(frame))[block]
                pairs = own.repeat(width), np.full(len(own) * width, turn % len(typical.frame))
                mixed = splice(
                    predictor,
                    rows,
                    typical,
                    *pairs,
                    np.tile(shares.reshape(width, -1), (len(own), 1)),
                )
                found = _of(
                    model.probabilities(*mixed, turn % model.n_folds), predictions[pairs[0]]
                )
                steps = np.diff(found.numpy().reshape(len(own), 2, -1))
                effects[own[:, None], tried] += np.take_along_axis(steps, ranks[None], 2).mean(1)
    effects[predictions.numpy() < 0] = np.nan
    return effects / n_orders


def word_effects(predictor: Predictor, frame: pd.DataFrame, predictions: Tensor) -> list[Phrase]:
    """Leave out each word of each text in turn; of a long text, each of some runs of words."""
    typical, phrases = require_reasons(predictor), []
    frame = select_columns(frame, predictor.columns)
    others = typical.columns.difference(
        predictor.features.columns
    )  # A user's estimator reads them.
    for name in [
        *predictor.features.text_columns,
        *(n for n in others if typical[n].isin([""]).all()),
    ]:
        texts = as_text(frame[name]).fillna("").tolist()
        for block in row_blocks(len(frame), 1, _ROWS_AT_ONCE):
            answered = [row for row in range(len(frame))[block] if predictions[row] >= 0]
            cuts = [(row, *cut) for row in answered for cut in _cuts(texts[row])]
            if not cuts:
                continue
            rows, words, rests = map(list, zip(*cuts, strict=True))
            shortened = frame.iloc[rows].assign(**{name: rests})
            with collecting_notes():
                found = predictor.predict(attached_dialect(frame).attach(shortened)).probabilities
            odds = _of(found, predictions[rows]).logit(_SURE).tolist()
            for row, word, without in zip(rows, words, odds, strict=True):
                if not word:
                    whole = without
                else:
                    phrases.append(Phrase(row, name, word, whole - without))
    return sorted(phrases, key=lambda each: each.row)


def _cuts(text: str) -> list[tuple[str, str]]:
    """What is left out, and what is left. The first leaves out nothing."""
    words = text.split()
    step = math.ceil(len(words) / _MOST_PHRASES) or 1
    return [("", text)] + [
        (" ".join(words[at : at + step]), " ".join(words[:at] + words[at + step :]))
        for at in range(0, len(words), step)
    ]


def _of(probabilities: Tensor, classes: Tensor) -> Tensor:
    return probabilities[torch.arange(len(classes)), classes]
