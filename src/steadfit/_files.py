"""Writing files and folders so that they appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from steadfit._errors import InputError


def _beside(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name[:100]}.{role}-{secrets.token_hex(4)}")


def check_writable(path: Path) -> None:
    """Refuse, before any long work, a destination that could not be created."""
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir():
        raise InputError(f"Cannot write {path}: {parent} is a file. Choose another destination.")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: {parent} is read-only. Choose another destination.")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block ends without an exception."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file instead.")
    if path.exists() and not path.is_file():  # A device or a pipe is written to, never replaced.
        yield path
        return
    check_writable(path)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _beside(path, "new")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `path` if the block ends without an exception."""
    check_writable(path)
    path = path.resolve()
    draft, previous = _beside(path, "new"), _beside(path, "old")
    try:
        draft.mkdir(parents=True)
        yield draft
        if path.exists():
            path.rename(previous)
        draft.rename(path)
    finally:
        if previous.exists() and not path.exists():  # Interrupted between the two renames.
            previous.rename(path)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)
