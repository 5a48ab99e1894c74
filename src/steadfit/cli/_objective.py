"""From the objective's flags to the objective."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit._data.cells import MISSING_MARKS, as_text, columns_called
from steadfit._data.columns import Column, encode_numbers
from steadfit._data.dialect import dialect_of
from steadfit._data.encoded import Problems, describe_problems
from steadfit._data.options import ReadOptions
from steadfit._data.table import read_table
from steadfit._errors import InputError
from steadfit.cli._options import Aim
from steadfit.cli._terminal import tell
from steadfit.objectives import Cost, QuadraticKappa
from steadfit.objectives.internal import Objective


def chosen_objective(
    aim: Aim, default: Objective = "balanced_accuracy", *, reading: ReadOptions | None = None
) -> Objective:
    """--costs and --order each imply their objective."""
    if aim.costs is not None and aim.order is not None:
        raise InputError("--costs and --order belong to different objectives. Drop one.")
    for flag, value, name in [
        ("--costs", aim.costs, "cost"),
        ("--order", aim.order, "quadratic_kappa"),
    ]:
        if value is not None and aim.objective not in (None, name):
            raise InputError(f"{flag} is for --objective {name}, not {aim.objective}. Drop one.")
    if aim.costs is not None:
        return _read_costs(aim.costs, reading or ReadOptions())
    if aim.order is not None:
        return QuadraticKappa(next(csv.reader([aim.order], skipinitialspace=True)))
    return aim.objective or default


def _read_costs(path: Path, reading: ReadOptions) -> Cost:
    """Read costs as data are read. A right answer whose cost is left blank is free."""
    frame, notes = read_table(path, ReadOptions(header=True, decimal=reading.decimal))
    true = as_text(frame.iloc[:, 0]).fillna("").str.normalize("NFC").tolist()
    spelt = {own[0]: name for name, own in columns_called(true, frame.columns[1:]).items() if own}
    dialect, problems, costs = dialect_of(frame), Problems(), {}
    for name, cells in frame.iloc[:, 1:].items():
        texts = as_text(cells).fillna("")
        if name not in spelt and (texts == "").all():
            continue
        try:
            values = encode_numbers(Column(name, "number"), cells, dialect, problems)[:, 0]
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        free = texts.str.lower().isin(MISSING_MARKS) & (np.array(true) == spelt.get(name))
        costs[spelt.get(name, name)] = values = np.where(free, 0, values)
        if len(unread := texts[np.isnan(values)]):
            raise InputError(
                f"{path}: Row {unread.index[0]} of the column {name!r} holds {unread.iloc[0]!r}. "
                "Put a number there."
            )
    tell(*(f"{path}: {note}" for note in notes + describe_problems(problems)))
    return Cost(pd.DataFrame(costs, index=true))
