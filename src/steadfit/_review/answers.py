"""The answers, and their file: a list of checks that `fit --checked` reads."""

import csv
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from steadfit._data.cells import cell_text, clean
from steadfit._data.checks import read_checks, with_draws
from steadfit._errors import InputError
from steadfit._files import atomic_file
from steadfit._notes import collecting_notes
from steadfit._pipeline.result import FitResult
from steadfit._report.inert import as_text_cell, inert
from steadfit._report.suspects import REASONS, fingerprint_text
from steadfit._review.source import Source, given_labels
from steadfit.noise.internal import Draw, Labels

_COLUMNS = ("row", "id", "given", "checked", "reason", "round", "fingerprint")
_SKIP_MARKS = ("skip", "?", "skipped", "unsure", "not sure", "unclear", "??", "???")
_LONGEST_NAME = 200
_Line = dict[str, str]
# From a path and the given labels to the list as written, as understood, and its rows' positions.
ListReader = Callable[[Path, pd.Series], tuple[pd.DataFrame, pd.DataFrame, np.ndarray]]


class Answer(NamedTuple):
    """A row's true class, or None if it was skipped, and how the row came to be asked for."""

    label: str | None
    draw: Draw
    round: int


class NotSaved(InputError):
    """The file could not take an answer, which therefore does not count."""


class Answers:
    """The model's earlier checks and all later ones. None counts before it is on the disk.

    The file is replaced whole, so a kill leaves it as it was before an answer or after it. Lines
    and columns that someone else put there stay.

    Attributes:
        path: The file.
        by_row: The answer for each position that has one.
    """

    def __init__(self, path: Path, result: FitResult, source: Source, read: ListReader) -> None:
        self.path, self._source, self._read = path, source, read
        self._given = given_labels(result, len(source))
        labels, names = result.require_rows().labels, result.predictor.goal.classes
        self._skip_mark = next((mark for mark in _SKIP_MARKS if mark not in names), "")
        rows = labels.is_checked[: len(source)].nonzero()[:, 0]
        columns = rows, labels.checked[rows], labels.drawn[rows], labels.rounds[rows]
        self.by_row = {
            row: Answer(names[label], Draw(draw), number)
            for row, label, draw, number in zip(*(each.tolist() for each in columns), strict=True)
        }
        self._found: dict[int, _Line] = {}  # Below 0 are the lines of rows that the data lack.
        self._lines = {row: self._line(row, answer) for row, answer in self.by_row.items()}
        self._stamp: tuple[int, ...] | None = None
        self.take_in_edits()

    @property
    def checked(self) -> dict[int, str]:
        """The true class of each row that was answered and not skipped."""
        return {row: each.label for row, each in self.by_row.items() if each.label is not None}

    def classes(self, result: FitResult) -> list[str]:
        """The model's classes, and then those that answers have added."""
        return list(dict.fromkeys([*result.predictor.goal.classes, *self.checked.values()]))

    def labels(self, result: FitResult) -> Labels:
        """The model's labels with these checks. Of a skipped row there is only its round."""
        labels = result.require_rows().labels
        index = {name: position for position, name in enumerate(self.classes(result))}
        record = np.tile([-1, Draw.UNRECORDED, 0], (len(labels), 1))
        for row, (label, draw, number) in self.by_row.items():
            record[row] = (-1, 0, number) if label is None else (index[label], draw, number)
        checked, drawn, rounds = torch.from_numpy(record).T
        own = (labels.given >= 0) & ~labels.is_trusted
        checked, drawn = checked.where(own, labels.checked), drawn.where(own, labels.drawn)
        return replace(labels, checked=checked, drawn=drawn, rounds=rounds)

    def save(self, changes: Mapping[int, Answer | None]) -> None:
        """Write some answers, or with None remove them. If that fails, nothing has changed."""
        by_row = {row: new for row, new in {**self.by_row, **changes}.items() if new is not None}
        lines = {row: line for row, line in self._lines.items() if row in by_row}
        lines |= {row: self._line(row, new) for row, new in changes.items() if new is not None}
        try:
            self._write(lines)
        except (OSError, InputError) as error:
            cause = getattr(error, "strerror", None) or str(error).rstrip(".")
            raise NotSaved(
                f"Not saved: {self.path} could not be written ({cause}). Earlier answers are safe. "
                "Free some disk space, or close the program that holds the file, and try again."
            ) from error
        self.by_row, self._lines, self._stamp = by_row, lines, self._now()

    def take_in_edits(self) -> bool:
        """Read the file if another program has written it. Answers that it lacks are kept."""
        stamp = self._now()
        if stamp in (None, self._stamp):
            return False
        try:
            with collecting_notes():
                self._found, answers = self._parse()
        except InputError as error:
            raise InputError(
                f"Cannot go on with {self.path}, which is left as it is. {error} Or start another "
                "file of answers with --out."
            ) from None
        self._lines |= {row: self._line(row, answer) for row, answer in answers.items()}
        self.by_row, self._stamp = self.by_row | answers, stamp
        return True

    def _parse(self) -> tuple[dict[int, _Line], dict[int, Answer]]:
        table, listed, places = self._read(self.path, self._given)
        own = listed[places >= 0].set_axis(places[places >= 0])
        checks = read_checks(own, self._given, self._given.index)
        if not checks.given.equals(self._given):  # Its random rows would all seem to be right.
            raise InputError(
                "Its answers were copied into the data, and the model was fitted without it. Fit "
                f"again with --checked {self.path}."
            )
        answers, known = {}, self.checked
        skipped = with_draws(own.dropna(subset="checked"), self._given)
        for row, _, label, reason, number in skipped.itertuples():
            if pd.isna(label) and row not in known:
                draw = Draw.SAMPLE if reason == REASONS[Draw.SAMPLE] else Draw.SUSPECT
                answers[row] = Answer(None, draw, number)
        for row, label in checks.checked.dropna().items():
            answers[row] = Answer(label, Draw(checks.drawn[row]), int(checks.rounds[row]))
        found = {}
        for number, (row, cells) in enumerate(zip(places, table.to_dict("records"), strict=True)):
            line = {name: cell_text(cell) for name, cell in cells.items()}
            found[int(row) if row >= 0 else -1 - number] = line
        return found, answers

    def _line(self, row: int, answer: Answer) -> _Line:
        source = self._source
        cells = (
            source.frame.index[row],
            source.ids[row] if source.ids else "",
            self._given.iat[row] or "",
            self._skip_mark if answer.label is None else answer.label,
            REASONS[answer.draw],
            answer.round,
            fingerprint_text(source.prints[row]),
        )
        return {name: as_text_cell(str(cell)) for name, cell in zip(_COLUMNS, cells, strict=True)}

    def _write(self, own: dict[int, _Line]) -> None:
        lines = {
            row: line | {"checked": ""} if row >= 0 else line for row, line in self._found.items()
        }
        lines |= {row: lines.get(row, {}) | line for row, line in own.items()}
        if not lines:
            self.path.unlink(missing_ok=True)
            return
        columns = list(dict.fromkeys([*_COLUMNS, *next(iter(self._found.values()), {})]))
        # The byte-order mark makes Excel read the file as UTF-8.
        with (
            atomic_file(self.path) as draft,
            draft.open("w", encoding="utf-8-sig", newline="") as file,
        ):
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(lines.values())

    def _now(self) -> tuple[int, ...] | None:
        """What tells one version of the file from another; None if it holds nothing."""
        try:
            status = self.path.stat()
        except OSError:  # Writing will name the cause.
            return None
        return (status.st_ino, status.st_mtime_ns, status.st_size) if status.st_size else None


def class_name(text: str, classes: list[str]) -> str:
    """The name of a new class as `fit` will read it back, which may be that of a known one."""
    name = unicodedata.normalize("NFC", clean(text))
    if inert(name) != name or len(name) > _LONGEST_NAME:
        raise InputError(f"A class's name is one line of up to {_LONGEST_NAME} characters.")
    with collecting_notes():
        (name,) = with_draws(pd.DataFrame({"checked": [name]}), pd.Series(classes))["checked"]
    if pd.isna(name):
        raise InputError(f"{text!r} marks a row with no answer. Give the class another name.")
    return name
