"""The data under review, and the proof that they are the rows that the model was fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit._data.cells import as_text
from steadfit._data.dialect import attached_dialect
from steadfit._errors import InputError, listing
from steadfit._pipeline.result import FitResult
from steadfit._report.inert import inert_csv


@dataclass(frozen=True, eq=False)
class Source:
    """The rows of the data file, in the model's order. Those of a trusted file are not among them.

    Attributes:
        path: The file or folder.
        frame: Every column, as it was read.
        target: The column of labels.
        ids: The user's own id for each row, or its image's path, if any.
        prints: Each row's fingerprint.
        votes: The columns that hold annotators' votes.
    """

    path: Path
    frame: pd.DataFrame
    target: str
    ids: list[str] | None
    prints: np.ndarray
    votes: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.frame)

    def corrected(self, answers: dict[int, str]) -> bytes:
        """The data as CSV with these labels by position, and every digit of the other cells."""
        table = pd.DataFrame({name: _cells(cells) for name, cells in self.frame.items()})
        table.iloc[list(answers), table.columns.get_loc(self.target)] = list(answers.values())
        separator = attached_dialect(self.frame).separator or ","
        return inert_csv(table, separator=separator).encode("utf-8-sig")


def _cells(cells: pd.Series) -> pd.Series:
    return (cells if isinstance(cells.dtype, pd.StringDtype) else as_text(cells)).astype(object)


def given_labels(result: FitResult, n_rows: int) -> pd.Series:
    """The first rows' labels as the model was given them, missing where they had none."""
    labels = result.require_rows().labels
    given = labels.given.masked_fill(labels.is_trusted, -1)[:n_rows]
    return pd.Series(_names(result)[given.numpy()], dtype=object)


def _names(result: FitResult) -> np.ndarray:
    return np.array([*result.predictor.goal.classes, None], dtype=object)  # -1 gives None.


def check_match(result: FitResult, source: Source, trusted: pd.Series | None) -> None:
    """Refuse other data than the model's. `trusted` holds the labels of its trusted file."""
    rows, origin = result.require_rows(), result.summary.origin
    assert origin is not None
    n_rows = len(rows.index) - sum(str(name).startswith("trusted ") for name in rows.index)
    if cause := _difference(result, source, n_rows):
        raise InputError(
            f"{source.path} does not match the model: {cause}. Pass the data that it was fitted "
            f"to ({origin.data or '.'}), or fit a model to these data first."
        )
    known = _names(result)[rows.labels.checked[n_rows:].numpy()].tolist()
    if trusted is not None and trusted.dropna().tolist() != known:
        raise InputError(
            f"The rows or labels of the trusted file {origin.trusted} have changed since the fit. "
            "Restore that file, or fit again first."
        )


def _difference(result: FitResult, source: Source, n_rows: int) -> str | None:
    rows, frame, origin = result.require_rows(), source.frame, result.summary.origin
    assert origin is not None
    columns = result.predictor.input_columns
    if missing := [name for name in columns if name not in frame]:
        return f"it lacks the columns {listing(missing, most=5)}"
    known = {*columns, source.target, origin.id, origin.group, *origin.ignore, *source.votes}
    if added := [name for name in frame if name not in known | set(origin.checked or ())]:
        return f"it has the new columns {listing(added, most=5)}"
    if len(frame) != n_rows:
        return f"it has {len(frame):,} rows, and the model was fitted to {n_rows:,}"

    def some(marked: np.ndarray) -> str:
        return f"{marked.sum():,} of its rows, first in row {frame.index[marked][0]}"

    # A folder of format 1 has no fingerprints, so its ids and labels must do.
    then, now = np.array((rows.ids or [])[:n_rows]), np.array(source.ids or [])
    if rows.fingerprints is not None:
        then, now = rows.fingerprints[:n_rows].numpy(), source.prints
    if len(then) == len(now) and (then != now).any():
        if (np.sort(then) == np.sort(now)).all():
            return "its rows are in another order"
        return f"cells have changed in {some(then != now)}"
    labels = frame[source.target].astype(object).fillna("").to_numpy()
    checked = _names(result)[rows.labels.checked[:n_rows].numpy()]
    changed = (labels != given_labels(result, n_rows).fillna("").to_numpy()) & (labels != checked)
    return f"the label has changed in {some(changed)}" if changed.any() else None
