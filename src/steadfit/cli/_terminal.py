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
    """Refuse, before any long work, a file that cannot be written or is one of the inputs."""
    if (
        path is None
        or str(path) == "-"
        or (path.exists() and not path.is_file() and not path.is_dir())
    ):
        return
    if path.is_dir():
        raise InputError(f"--out {path} is a folder. Name a file instead.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"--out {path} would overwrite the data. Name another file.")
    check_writable(path)
