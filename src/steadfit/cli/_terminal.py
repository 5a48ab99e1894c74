"""Printing: results go to stdout, notes to stderr, and users' text stays text."""

import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from steadfit._errors import InputError
from steadfit._files import atomic_file, check_writable
from steadfit._report.inert import inert
from steadfit._storage.contents import holds_model, is_model_file


def tell(*notes: str) -> None:
    """Print each note on a line of stderr."""
    for note in notes:
        print(inert(note), file=sys.stderr)


def say(line: str = "", *, bold: bool = False, wrap: bool = True) -> None:
    """Print a paragraph of the result, wrapped if a person is reading it."""
    console = _console()
    console.print(
        Text(inert(line), "bold" if bold else ""), soft_wrap=not (wrap and console.is_terminal)
    )


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int) -> None:
    """Print a table whose first columns hold text, and the others numbers."""
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    for position, name in enumerate(header):
        side: Any = "left" if position < text_columns else "right"
        table.add_column(Text(inert(name)), justify=side, overflow="fold", max_width=48)
    for row in rows:
        table.add_row(*(Text(inert(cell)) for cell in row))
    _console().print(table)


def show_json(result: dict[str, Any]) -> None:
    """Print the result for a program to read."""
    print(json.dumps(result, indent=2, allow_nan=False))


@contextmanager
def output(path: Path | None, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Open a file that appears whole or not at all, or stdout."""
    if path is None or str(path) == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        yield sys.stdout
        return
    _protect(path)  # Again, as someone may have filled it in during a long fit.
    with atomic_file(path) as draft, draft.open("w", encoding=encoding, newline="") as file:
        yield file


def is_shown(file: TextIO) -> bool:
    """Whether what is written may reach a terminal, as it does through `| head`."""
    return file is sys.stdout or file.isatty()


def _console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(width=None if sys.stdout.isatty() else 160)


def check_output(path: Path | None, *, inputs: Iterable[Path]) -> None:
    """Refuse, before any long work, a file that cannot be written, is an input, or holds work."""
    if (
        path is None
        or str(path) == "-"
        or (path.exists() and not path.is_file() and not path.is_dir())
    ):
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file instead.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"Writing {path} would overwrite the data. Name another file.")
    check_writable(path)
    _protect(path)


def _protect(path: Path) -> None:
    """Refuse to overwrite a model's file or people's checks."""
    real = path.resolve()
    if any(is_model_file(each.name.lower()) and holds_model(each.parent) for each in (path, real)):
        raise InputError(f"Writing {path} would overwrite a file of the model. Name another file.")
    holds_checks = path.is_file() and _holds_checks(real)
    remedy = "so it is left as it is. Name another file, or move that file away."
    if holds_checks is None:
        raise InputError(f"{path} cannot be read and may hold checks, {remedy}")
    if holds_checks:
        raise InputError(
            f"{path} has a 'checked' column that someone has filled in, {remedy} "
            "fit uses it with --checked."
        )


def _holds_checks(path: Path) -> bool | None:
    """None means that it cannot be told."""
    with path.open("rb") as file:
        head = file.read(2**20)
    named = b"checked" in head.replace(b"\0", b"").lower()
    is_plain = b"\0" not in head  # Then it would show the name.
    if (is_plain and not named) or head.lstrip().startswith(b"<!DOCTYPE html>"):  # A report.
        return False

    from steadfit._data.bytes import may_be_workbook
    from steadfit._data.cells import as_text, essence
    from steadfit._data.table import stream_table

    try:
        return any(
            essence(name) == "checked" and as_text(cells).notna().any()
            for frame, _ in stream_table(path, verbatim=["checked"], loosely=True)
            for name, cells in frame.items()
        )
    except InputError:  # A list that is too damaged to read may still be worth mending.
        is_packed = may_be_workbook(path)  # Or locked, so no name need show.
        return None if is_packed or (named and len(head.strip().splitlines()) > 1) else False
