"""Saving and loading a whole result: the model, its rows, and the files that are for people."""

from dataclasses import replace
from pathlib import Path

from safetensors import torch as safetensors

from steadfit._files import atomic_file
from steadfit._pipeline.result import FitResult
from steadfit._report.inert import inert_csv
from steadfit._report.suspects import suspect_table
from steadfit._storage import format1, format2
from steadfit._storage.folder import read_file, read_folder, reading, tensors_to_bytes, write_folder

REPORT_FILE, SUSPECTS_FILE, ROWS_FILE = "report.html", "suspects.csv", "held_out.safetensors"


def save_model(result: FitResult, path: Path) -> list[str]:
    """Write the folder, and name the files in it that prediction does not need."""
    from steadfit._report.page import render  # Prediction never pays for importing jinja2.

    state, extras = format2.write(result), {REPORT_FILE: render(result)}
    if result.rows is not None:
        # The byte-order mark makes Excel read the file as UTF-8.
        extras[SUSPECTS_FILE] = inert_csv(suspect_table(result)).encode("utf-8-sig")
        extras[ROWS_FILE] = tensors_to_bytes(format2.write_rows(result.rows))
    write_folder(path, state, extras)
    return list(extras)


def load_model(path: Path, *, with_rows: bool = True) -> FitResult:
    """Read a model folder."""
    state = read_folder(path)
    with reading(path):
        version = {1: format1, 2: format2}[state["format_version"]]
        result = version.read(state)
        if not (with_rows and (path / ROWS_FILE).exists()):
            return result
        tensors = safetensors.load(read_file(path, state, ROWS_FILE))
        return replace(result, rows=version.read_rows(tensors, result.noise))


def save_report(result: FitResult, path: Path, tested_on: str | None = None) -> None:
    """Write the report alone."""
    from steadfit._report.page import render

    with atomic_file(path) as draft:
        draft.write_bytes(render(result, tested_on=tested_on))
