"""From a file and the roles of its columns to a fitted model."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from steadfit._data.options import ReadOptions
from steadfit._data.table import read_table
from steadfit._errors import InputError, listing, suggest
from steadfit._learners.probabilities import SCHEME
from steadfit._notes import collecting_notes
from steadfit._pipeline.config import Config
from steadfit._pipeline.fit import fit
from steadfit._pipeline.result import FitResult, Origin
from steadfit._progress import showing_progress
from steadfit.cli._checked import fingerprints, read_checked
from steadfit.cli._cluster import using_cluster
from steadfit.cli._objective import chosen_objective
from steadfit.cli._options import Aim, Columns, Training
from steadfit.cli._terminal import tell
from steadfit.cli._trusted import is_images, with_trusted
from steadfit.cli._votes import find_votes, vote_columns


class DataFile(NamedTuple):
    """A file that has been read for fitting.

    Attributes:
        path: Where it is.
        columns: The roles of its columns. With votes alone, the target is a column of winners.
        reading: What the user said about its format.
        frame: Its rows.
        roles: The column, if any, for --target, --id, --group and --checked.
        prints: Each row's fingerprint.
        trusted: The rows of the trusted file.
        votes: A line for each vote.
        unlabelled: Names the rows whose label is only their votes' winner, or is missing.
    """

    path: Path
    columns: Columns
    reading: ReadOptions | None
    frame: pd.DataFrame
    roles: dict[str, str | None]
    prints: np.ndarray
    trusted: pd.DataFrame | None
    votes: pd.DataFrame | None
    unlabelled: pd.Index


def read_labelled(
    data: Path,
    reading: ReadOptions | None,
    roles: Mapping[str, str | None],
    *,
    loosely: bool = False,
    expected: Collection[str] = (),
    votes: Collection[str] = (),
    optional: Collection[str] = (),
) -> pd.DataFrame:
    """Read a table in which `roles`, `votes` and any of `optional` name columns that stay text."""
    named = {name: flag for flag, name in roles.items() if name is not None}
    named |= dict.fromkeys(votes, "--votes")
    verbatim = [*named, *optional]
    frame, notes = read_table(data, reading, verbatim=verbatim, loosely=loosely, expected=expected)
    tell(*notes)
    for name, flag in named.items():
        _require_column(frame, name, flag, data)
    return frame


def fit_file(
    data: Path, columns: Columns, aim: Aim, training: Training, reading: ReadOptions | None
) -> FitResult:
    """Fit a model to a file, telling the user what was guessed and noticed on the way."""
    options: dict[str, Any] = vars(training) | {"noise": _noise(training.noise)}
    cluster = options.pop("cluster")
    if columns.probabilities:
        options["learners"] = ["default", *(SCHEME + prefix for prefix in columns.probabilities)]
    config = Config(
        objective=chosen_objective(aim, reading=reading), require=aim.require, **options
    )
    with using_cluster(cluster):
        return fit_data(read_data(data, columns, reading), config)


def rows_as_fitted(result: FitResult, data: Path) -> pd.DataFrame:
    """Read the rows that a model was fitted to, those of its trusted file among them."""
    if (origin := result.summary.origin) is None:
        return read_labelled(data, None, {}, expected=result.predictor.input_columns)
    file = read_as_fitted(data, origin)
    if file.trusted is None:
        return file.frame
    return with_trusted(file.frame, file.columns, file.trusted, vote_columns(file.columns.votes))[0]


def read_as_fitted(data: Path, origin: Origin) -> DataFile:
    """Read the data as a model's fit did."""
    columns = Columns(
        target=origin.target,
        id=origin.id,
        ignore=origin.ignore,
        group=origin.group,
        time=origin.time,
        trusted=_find_trusted(origin.trusted, data) if origin.trusted else None,
        votes=origin.votes and str(_beside(origin.votes, data) or origin.votes),
    )
    try:
        file = read_data(data, columns, origin.reading)
        # The model has the checks of any list. A column of them must again be no feature.
        if checked := tuple(name for name in origin.checked or () if name in file.frame):
            file = read_data(data, replace(columns, checked=checked), origin.reading)
    except InputError as error:
        raise InputError(f"{error} The model was fitted to {origin.data or '.'}.") from None
    return file


def _beside(name: str, data: Path) -> Path | None:
    """Find a file beside the data, or in the working folder."""
    return next(filter(os.path.exists, (data.resolve().parent / name, Path(name))), None)


def _find_trusted(name: str, data: Path) -> Path:
    if path := _beside(name, data):
        return path
    raise InputError(
        f"The model was fitted with the trusted file {name}, which this needs too. Put it "
        f"beside {data} or in the working folder."
    )


def read_data(data: Path, columns: Columns, reading: ReadOptions | None) -> DataFile:
    """Read the data and any trusted file, but not yet the lists of checks."""
    columns = _for_images(columns, data)
    roles = _roles(columns, [name for name in columns.checked if not Path(name).is_file()])
    voted = vote_columns(columns.votes)
    frame = read_labelled(data, reading, roles, votes=voted)
    for name in columns.ignore:
        _require_column(frame, name, "--ignore", data)
    if columns.time is not None:
        _require_column(frame, columns.time, "--time", data)
    labelling = filter(None, [columns.target, roles["--checked"], *voted])
    prints, votes = fingerprints(frame.drop(columns=list(labelling))), None
    unlabelled = frame.index[:0]
    if (source := columns.votes) is not None:
        if columns.target is None:
            free = (name for n in count() if (name := "label" + "_" * n) not in frame)
            columns = replace(columns, target=next(free))
            frame[columns.target] = None
        labels = frame[columns.target]
        unlabelled = frame.index[labels.isna()]
        votes, frame[columns.target] = find_votes(source, frame, labels, columns.id)
    trusted = None if columns.trusted is None else _read_trusted(columns, reading, frame)
    return DataFile(data, columns, reading, frame, roles, prints, trusted, votes, unlabelled)


def fit_data(file: DataFile, config: Config) -> FitResult:
    """Read the lists of checks that the columns name, and fit."""
    data, columns, reading, frame, roles, prints, *_ = file
    lists = [Path(name) for name in columns.checked if name != roles["--checked"]]
    labels, voted = frame[columns.target], vote_columns(columns.votes)
    ids, checked = (frame[name] if name else None for name in (columns.id, roles["--checked"]))
    found = [] if checked is None else [checked.dropna().to_frame("checked")]
    with collecting_notes() as notes:
        found += [read_checked(path, frame, labels, ids, prints) for path in lists]
    tell(*notes)
    if file.trusted is not None:
        frame, trusted = with_trusted(frame, columns, file.trusted, voted)
        found, prints = [*found, trusted], np.pad(prints, (0, len(trusted)))
    names = [Path(name).name if Path(name) in lists else name for name in columns.checked]
    origin = Origin(
        data.name,
        roles["--target"],
        columns.id,
        columns.ignore,
        columns.group,
        tuple(names) or None,
        reading or ReadOptions(),
        columns.trusted.name if columns.trusted else None,
        columns.votes if voted or not columns.votes else Path(columns.votes).name,
        columns.time,
    )
    # The paths of images name their rows, and are what there is to learn from.
    dropped = [
        name
        for name in (columns.target, *roles.values(), *voted)
        if name and not (name == columns.id and is_images(frame[name]))
    ]
    with showing_progress():
        result = fit(
            frame.drop(
                columns=[name for name in (*dropped, *columns.ignore) if name != columns.time]
            ),
            frame[columns.target].mask(frame.index.isin(file.unlabelled)),
            config,
            groups=frame[columns.group] if columns.group else None,
            checked=pd.concat(found) if found else None,
            votes=file.votes,
            time=columns.time,
            ids=frame[columns.id].fillna("").tolist() if columns.id else None,
            fingerprints=torch.tensor(prints),
            origin=origin,
        )
    warnings = result.summary.cautions + result.performance.warnings
    tell(*result.summary.notes, *(f"Warning: {text}" for text in warnings))
    return result


def _for_images(columns: Columns, data: Path) -> Columns:
    """A folder of images has its labels in the names of its subfolders."""
    if data.is_dir():
        return replace(columns, target=columns.target or "label")
    if columns.target is None and not columns.votes:
        raise InputError("Name the column of labels with --target COLUMN.")
    return columns


def _roles(columns: Columns, checked: list[str]) -> dict[str, str | None]:
    if len(checked) > 1:
        raise InputError(
            f"--checked {listing(checked)} are no files, and only one can be a column."
        )
    roles = {"--target": columns.target, "--id": columns.id, "--group": columns.group}
    roles["--checked"] = checked[0] if checked else None
    for flag, name in (roles | {"--time": columns.time}).items():
        if flag != "--target" and name is not None and name == columns.target:
            raise InputError(f"--target and {flag} both name {name!r}. Give {flag} another column.")
    return roles


def _read_trusted(
    columns: Columns, reading: ReadOptions | None, data: pd.DataFrame
) -> pd.DataFrame:
    assert columns.trusted is not None
    verbatim = list(filter(None, [columns.target, columns.id, columns.group]))
    frame, notes = read_table(
        columns.trusted, reading, verbatim=verbatim, loosely=True, expected=list(data)
    )
    tell(*notes)
    _require_column(frame, str(columns.target), "--target", columns.trusted)
    return frame


def _require_column(frame: pd.DataFrame, name: str, flag: str, data: Path) -> None:
    if name not in frame.columns:
        nor_file = ", nor is there such a file" if flag in ("--checked", "--votes") else ""
        raise InputError(
            f"{data} has no column {name!r} for {flag}{nor_file}. {suggest(name, frame.columns)}"
        )


def _noise(text: str) -> str | float:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise InputError(f"--noise must be auto or a share such as 0.2, got {text!r}.") from None
