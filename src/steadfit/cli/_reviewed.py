"""From a model folder and its data to a review, which reads and fits as `fit` does."""

import os
import re
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit._errors import InputError
from steadfit._files import check_writable
from steadfit._notes import collecting_notes
from steadfit._pipeline.config import Config
from steadfit._pipeline.result import FitResult, Origin
from steadfit._progress import progress_bar
from steadfit._review.answers import Answers
from steadfit._review.review import Review
from steadfit._review.source import Source, check_match
from steadfit._storage.folder import check_destination
from steadfit._storage.model import load_model, save_model
from steadfit.cli._checked import match_list, read_list
from steadfit.cli._files import DataFile, fit_data, read_as_fitted
from steadfit.cli._terminal import tell
from steadfit.cli._votes import vote_columns


def open_review(model: Path, data: Path, out: Path) -> Review:
    """Read and check everything. Whatever would spoil the answers or the refit is refused now."""
    _check_paths(data, out)
    result = load_model(model)
    file = read_as_fitted(data, _origin(result, model))
    frame, target = file.frame, str(file.columns.target)
    named = file.columns.id or next(iter(result.predictor.features.image_columns), None)
    ids = frame[named].astype(object).fillna("").map(str).tolist() if named in frame else None
    source = Source(data, frame, target, ids, file.prints, vote_columns(file.columns.votes))
    check_match(result, source, None if file.trusted is None else file.trusted[target])
    answers = Answers(out, result, source, partial(_read_answers, file))
    refit = partial(_refit, file, result.summary.config, model.resolve(), out)
    return Review(result, source, answers, refit)


def _check_paths(data: Path, out: Path) -> None:
    if str(data) == "-":
        raise InputError("The review cannot read standard input. Save the data, and name the file.")
    if out.suffix.lower() != ".csv" or (out.exists() and not out.is_file()):
        raise InputError(f"The answers cannot go to {out}. Give --out a file that ends in .csv.")
    if out.exists() and data.exists() and out.samefile(data):
        raise InputError(f"Writing {out} would overwrite the data. Name another file with --out.")
    check_writable(out)


def _origin(result: FitResult, model: Path) -> Origin:
    if result.summary.origin is None:
        raise InputError(
            f"The model in {model} was fitted from Python, so it does not know its file, target, "
            "groups or weights. Fit it with `steadfit fit` to use this page, or check rows in "
            "Python with classifier.to_check()."
        )
    result.require_rows()
    if not result.predictor.goal.scorable:
        raise InputError(
            f"The objective of the model in {model} is a Python function, which was not saved with "
            f"it. Choose another first: steadfit retune {model} --objective NAME --out NEW_MODEL"
        )
    return result.summary.origin


def _read_answers(
    file: DataFile, path: Path, labels: pd.Series
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    table, ids = read_list(path), file.frame[file.columns.id] if file.columns.id else None
    return table, *match_list(table, file.frame, labels, ids, file.prints, path)[:2]


def _refit(file: DataFile, config: Config, model: Path, out: Path) -> tuple[FitResult, Path]:
    check_destination(_new_folder(model, out))
    columns = replace(file.columns, checked=(*file.columns.checked, str(out)))
    result = fit_data(file._replace(columns=columns), config)
    folder = _new_folder(model, out)
    with collecting_notes() as notes, progress_bar("Writing the model and its report"):
        save_model(result, folder)
    tell(*notes, f"The new model is in {folder}.")
    return result, folder


def _new_folder(model: Path, out: Path) -> Path:
    """A name that nothing has, beside the model or, if that is read-only, beside the answers."""
    parent = model.parent if os.access(model.parent, os.W_OK) else out.resolve().parent
    parent = parent.relative_to(Path.cwd()) if parent.is_relative_to(Path.cwd()) else parent
    stem = re.sub(r"-reviewed(-\d+)?$", "", model.name)
    folders = (parent / f"{stem}-reviewed{f'-{n}' * (n > 1)}" for n in count(1))
    return next(folder for folder in folders if not os.path.lexists(folder))
