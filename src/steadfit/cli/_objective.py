"""From the objective's flags to the objective."""

import csv
from pathlib import Path

import pandas as pd

from steadfit._data.cells import as_text
from steadfit._data.dialect import dialect_of
from steadfit._data.numbers import parse_numbers
from steadfit._data.options import ReadOptions
from steadfit._data.table import read_table
from steadfit._errors import InputError
from steadfit.cli._options import Aim
from steadfit.objectives import Cost, QuadraticKappa
from steadfit.objectives.internal import Objective


def chosen_objective(aim: Aim, default: Objective = "balanced_accuracy") -> Objective:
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
        return _read_costs(aim.costs)
    if aim.order is not None:
        return QuadraticKappa(next(csv.reader([aim.order], skipinitialspace=True)))
    return aim.objective or default


def _read_costs(path: Path) -> Cost:
    options = ReadOptions(header=True)
    first = read_table(path, options).frame.columns[0]
    frame = read_table(path, options, verbatim=[first]).frame
    dialect = dialect_of(frame)
    costs = {
        name: parse_numbers(as_text(frame[name]).fillna(""), dialect.decimal(name) or ".")
        for name in frame.columns[1:]
    }
    return Cost(pd.DataFrame(costs, index=frame[first].tolist()))
