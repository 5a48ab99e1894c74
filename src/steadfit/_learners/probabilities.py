"""Columns that already hold probabilities, as from a language model or an earlier run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from steadfit._data.columns import Column
from steadfit._data.features import Features
from steadfit._errors import InputError, listing, suggest
from steadfit._learners.fold import Fold, Inputs
from steadfit._learners.learner import FittedLearner, Learner, smoothed_logits
from steadfit._notes import note
from steadfit.objectives.internal import find_class

SCHEME = "probabilities:"
_ROUNDING = 1e-3  # Probabilities in a file may have been rounded to three decimals.


@dataclass(frozen=True, eq=False)
class Probabilities(FittedLearner, kind="probabilities"):
    """Reads one column for each class. Classes with no column, or an empty cell, share the rest."""

    columns: list[str | None]

    def raw_columns(self) -> list[str]:
        return [name for name in self.columns if name is not None]

    def logits(self, inputs: Inputs) -> Tensor:
        names = self.raw_columns()
        encoded = Features([Column(name, "number") for name in names]).transform(inputs.frame)
        note(*encoded.notes)
        for row, place in np.argwhere((encoded.numbers < 0) | (encoded.numbers > 1 + _ROUNDING))[
            :1
        ]:
            raise InputError(
                f"The column {names[place]!r} holds {encoded.numbers[row, place]:g}, which is no "
                "probability. Divide percentages by 100, and pass logits through softmax."
            )
        shares = np.full((len(inputs), len(self.columns)), np.nan)
        shares[:, [name is not None for name in self.columns]] = encoded.numbers
        open_cells = np.isnan(shares)
        rest = (1 - np.nansum(shares, 1)).clip(min=0) / open_cells.sum(1).clip(min=1)
        return smoothed_logits(np.where(open_cells, rest[:, None], shares))


def probability_columns(spec: str | Mapping, columns: Sequence[str]) -> dict[str, str]:
    """Give the column of each class name, for "probabilities:PREFIX" or a mapping."""
    if isinstance(spec, Mapping):
        found = {str(label): str(column) for label, column in spec.items()}
        for column in (column for column in found.values() if column not in columns):
            raise InputError(
                f"X has no column {column!r} of probabilities. {suggest(column, columns)}"
            )
    else:
        prefix = spec.removeprefix(SCHEME)
        found = {name.removeprefix(prefix): name for name in columns if name.startswith(prefix)}
    if not found:
        raise InputError(
            f"No column holds the {spec!r}. Name each by the prefix and then its class; the data "
            f"have {listing(columns)}."
        )
    return found


def probability_learner(by_class: Mapping[str, str], name: str) -> Learner:
    """A learner that reads those columns, and trains nothing."""

    def fit(fold: Fold) -> Probabilities:
        classes = [str(each) for each in fold.classes]
        columns: list[str | None] = [None] * len(classes)
        for label, column in by_class.items():
            columns[find_class(label, classes, f"The column {column!r}")] = column
        if columns.count(None) > 1:
            lacking = listing(
                each for each, column in zip(classes, columns, strict=True) if not column
            )
            note(f"No column holds the probability of {lacking}, so they share what is left over.")
        return Probabilities(columns)

    return Learner(name, fit, first=True)
