"""From a file and the roles of its columns to a fitted model."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from steadfit._data.options import ReadOptions
from steadfit._data.table import read_table
from steadfit._errors import InputError, suggest
from steadfit._learners.probabilities import SCHEME
from steadfit._pipeline.config import Config
from steadfit._pipeline.fit import fit
from steadfit._pipeline.result import FitResult, Origin
from steadfit._progress import showing_progress
from steadfit.cli._checked import read_checked
from steadfit.cli._objective import chosen_objective
from steadfit.cli._options import Aim, Columns, Training
from steadfit.cli._terminal import tell


def read_labelled(
    data: Path,
    reading: ReadOptions | None,
    roles: dict[str, str | None],
    *,
    loosely: bool = False,
    expected: Collection[str] = (),
) -> pd.DataFrame:
    """Read a table in which each flag of `roles` names a column that stays text."""
    named = {flag: name for flag, name in roles.items() if name is not None}
    frame, notes = read_table(
        data, reading, verbatim=named.values(), loosely=loosely, expected=expected
    )
    tell(*notes)
    for flag, name in named.items():
        _require_column(frame, name, flag, data)
    return frame


def fit_file(
    data: Path, columns: Columns, aim: Aim, training: Training, reading: ReadOptions | None
) -> FitResult:
    """Fit a model to a file, telling the user what was guessed and noticed on the way."""
    options: dict[str, Any] = vars(training) | {"noise": _noise(training.noise)}
    if columns.probabilities:
        options["learners"] = ["default", *(SCHEME + prefix for prefix in columns.probabilities)]
    config = Config(
        objective=chosen_objective(aim, reading=reading), require=aim.require, **options
    )
    checked_file = Path(columns.checked) if columns.checked else None
    checked_file = checked_file if checked_file and checked_file.is_file() else None
    roles = {
        "--target": columns.target,
        "--id": columns.id,
        "--group": columns.group,
        "--checked": None if checked_file else columns.checked,
    }
    for flag, name in roles.items():
        if flag != "--target" and name == columns.target:
            raise InputError(f"--target and {flag} both name {name!r}. Give {flag} another column.")
    frame = read_labelled(data, reading, roles)
    for name in columns.ignore:
        _require_column(frame, name, "--ignore", data)
    labels, ids, groups, checked = (
        None if name is None else frame[name] for name in roles.values()
    )
    if checked_file:
        checked = read_checked(checked_file, frame[columns.target], ids)
    features = frame.drop(columns=[*filter(None, roles.values()), *columns.ignore])
    checked_name = checked_file.name if checked_file else columns.checked
    named: dict[str, Any] = vars(columns) | {
        "checked": checked_name,
        "reading": reading or ReadOptions(),
    }
    del named["probabilities"]  # The config holds them.
    origin, names = Origin(data.name, **named), None if ids is None else ids.fillna("").tolist()
    with showing_progress():
        result = fit(
            features, labels, config, groups=groups, checked=checked, ids=names, origin=origin
        )
    warnings = result.summary.cautions + result.performance.warnings
    tell(*result.summary.notes, *(f"Warning: {text}" for text in warnings))
    return result


def _require_column(frame: pd.DataFrame, name: str, flag: str, data: Path) -> None:
    if name not in frame.columns:
        nor_file = ", nor is there such a file" if flag == "--checked" else ""
        raise InputError(
            f"{data} has no column {name!r} for {flag}{nor_file}. {suggest(name, frame.columns)}"
        )


def _noise(text: str) -> str | float:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise InputError(f"--noise must be auto or a share such as 0.2, got {text!r}.") from None
