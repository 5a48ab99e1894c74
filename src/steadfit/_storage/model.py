"""Saving and loading a whole result: the model, its rows, and the files that are for people."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from safetensors import torch as safetensors

from steadfit._files import atomic_file
from steadfit._notes import note
from steadfit._pipeline.result import FitResult
from steadfit._report.annotators import consensus_table
from steadfit._report.inert import inert_csv
from steadfit._report.suspects import suspect_table
from steadfit._storage import format1, format2
from steadfit._storage.commit import locate
from steadfit._storage.contents import CONSENSUS_FILE, REPORT_FILE, ROWS_FILE, SUSPECTS_FILE
from steadfit._storage.folder import (
    opened,
    read_file,
    read_folder,
    reading,
    tensors_to_bytes,
    write_folder,
)


def save_model(result: FitResult, path: Path) -> list[str]:
    """Write the folder, and name the files in it that prediction does not need.

    One of those that cannot be made is left out, with a warning.
    """
    state, extras, failures = format2.write(result), {}, []
    makers: dict[str, Callable[[FitResult], bytes]] = {REPORT_FILE: _report}
    if result.rows is not None:
        makers |= {SUSPECTS_FILE: _suspects, ROWS_FILE: _rows}
    if result.has_votes:
        makers[CONSENSUS_FILE] = _consensus
    for name, make in makers.items():
        try:
            extras[name] = make(result)
        except Exception as error:  # No fault here is worth the model.
            cause = f"{type(error).__name__}: {error!s:.200}"
            failures.append(f"The model is saved without {name}, which failed ({cause}).")
    write_folder(path, state, extras)
    note(*failures)
    return list(extras)


def load_model(path: Path, *, with_rows: bool = True) -> FitResult:
    """Read a model folder."""
    with opened(path), reading(path):
        state = read_folder(path)
        version = {1: format1, 2: format2}[state["format_version"]]
        result = version.read(state)
        if not (with_rows and ROWS_FILE in state["sha256"] and locate(path, ROWS_FILE).exists()):
            return result
        tensors = safetensors.load(read_file(path, state, ROWS_FILE))
        return replace(result, rows=version.read_rows(tensors, result.noise))


def save_report(result: FitResult, path: Path, tested_on: str | None = None) -> None:
    """Write the report alone."""
    with atomic_file(path) as draft:
        draft.write_bytes(_report(result, tested_on))


def _report(result: FitResult, tested_on: str | None = None) -> bytes:
    from steadfit._report.page import render  # Prediction never pays for importing jinja2.

    return render(result, tested_on=tested_on)


def _suspects(result: FitResult) -> bytes:
    """The byte-order mark makes Excel read the file as UTF-8."""
    return inert_csv(suspect_table(result)).encode("utf-8-sig")


def _consensus(result: FitResult) -> bytes:
    return inert_csv(consensus_table(result)).encode("utf-8-sig")


def _rows(result: FitResult) -> bytes:
    return tensors_to_bytes(format2.write_rows(result.require_rows()))
