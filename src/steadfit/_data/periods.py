"""Cutting rows into periods by their time."""

from typing import Any

import numpy as np
import pandas as pd

from steadfit._data.classes import as_column
from steadfit._data.columns import Column
from steadfit._data.dialect import dialect_of
from steadfit._data.features import Features
from steadfit._data.inference import infer_columns
from steadfit._errors import InputError, suggest

_PERIODS = 5  # As many as the folds of a standard fit.


def split_off_time(frame: pd.DataFrame, time: Any) -> tuple[pd.DataFrame, pd.Series | None]:
    """`time` is a value a row, or names a column, which is then no feature."""
    if time is None:
        return frame, None
    if not isinstance(time, str):
        return frame, as_column(time, len(frame), "time")
    if time not in frame:
        raise InputError(f"There is no column {time!r} for the time. {suggest(time, frame)}")
    return frame.drop(columns=time), frame[time]


def assign_periods(times: pd.Series) -> np.ndarray:
    """Give each row a period from 0 up, of about equal sizes. Rows of one moment share theirs."""
    table = times.to_frame(name := times.name if isinstance(times.name, str) else "time")
    ((_, column),) = infer_columns(table, dialect_of(table))
    if not isinstance(column, Column) or column.kind != "date":
        column = Column(name, "date" if times.dtype.kind == "M" else "number")
    values = Features([column]).transform(table).numbers[:, 0]
    if (unread := np.isnan(values)).any():
        cell = times.iloc[unread.argmax()]
        raise InputError(
            f"The time of {unread.sum():,} labelled row(s) is no date or number, such as "
            f"{'an empty cell' if pd.isna(cell) else repr(cell)}. Fill it in, or drop those rows."
        )
    shares = (pd.Series(values).rank().to_numpy() - 0.5) / len(values)
    periods = np.unique((_PERIODS * shares).astype(int), return_inverse=True)[1]
    if not periods.any():
        raise InputError("All rows have the same time, so none comes later. Leave the time out.")
    return periods
