"""Replacing a folder's model all at once, without moving the folder or the user's files.

The new files are written to a draft inside the folder, and one rename commits it. They are then
moved into place, the manifest last. Before that rename the folder holds the earlier model; after
it the new one, which `locate` finds wherever the moving stopped, and `recover` moves on.
"""

import glob
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from steadfit._files import drafting, locked, sync_folder
from steadfit._notes import note
from steadfit._storage.contents import MANIFEST, is_model_file, is_replaceable

_DRAFT, _COMMITTED = ".steadfit-draft", ".steadfit-saved"


def commit(path: Path, files: Mapping[str, bytes]) -> None:
    """Make these files the folder's model. An OSError means that it still holds the earlier one."""
    path = path.resolve()
    created = [folder for folder in (path, *path.parents) if not folder.exists()]
    try:
        path.mkdir(parents=True, exist_ok=True)
        with locked(path):
            said = _tidy(path)
            _write_draft(path, files)
            for folder in created:
                sync_folder(folder.parent)
            said += _move_in(path)
    except BaseException:
        with suppress(OSError):
            for folder in created:
                folder.rmdir()
        raise
    note(*said)


def recover(path: Path) -> None:
    """Finish or undo a save that was cut short, and say so. A running save is waited for."""
    said = _undo_swap(path.resolve())
    if (path / _DRAFT).exists() or (path / _COMMITTED).exists():
        with locked(path):
            said += _tidy(path)
    note(*said)


def locate(path: Path, name: str) -> Path:
    """Find a file of the folder's model."""
    waiting = path / _COMMITTED / name
    return waiting if waiting.exists() else path / name


def _write_draft(path: Path, files: Mapping[str, bytes]) -> None:
    draft = path / _DRAFT
    draft.mkdir(path.stat().st_mode & 0o777 | 0o700)
    try:
        for name, content in files.items():
            with drafting(draft / name, like=path / name):
                (draft / name).write_bytes(content)
        sync_folder(draft)
        draft.rename(path / _COMMITTED)
        sync_folder(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _tidy(path: Path) -> list[str]:
    said = []
    if (path / _DRAFT).exists():
        with suppress(OSError):  # A folder that is read-only can be read all the same.
            shutil.rmtree(path / _DRAFT)
            said.append(f"A save to {path} was interrupted early. Its draft was removed.")
    if (path / _COMMITTED).exists():
        said.append(f"A save to {path} was interrupted near its end. The new model was restored.")
        said += _move_in(path)
    return said


def _move_in(path: Path) -> list[str]:
    """Each step can be repeated. The earlier manifest stays to the end, to tell what was edited."""
    waiting, said = path / _COMMITTED, list[str]()
    try:
        if (waiting / MANIFEST).exists():
            listed = {MANIFEST, *json.loads((waiting / MANIFEST).read_bytes())["sha256"]}
            for file in sorted(set(waiting.iterdir()) - {waiting / MANIFEST}):
                said += _move(file, path / file.name)
            for file in list(path.iterdir()):
                if file.name not in listed and is_replaceable(file):
                    file.unlink()
            sync_folder(path)
            (waiting / MANIFEST).replace(path / MANIFEST)
        sync_folder(path)
        shutil.rmtree(waiting)
    except (OSError, LookupError, ValueError) as error:
        said.append(
            f"The model is saved, but some of it is still in {waiting} ({error}). Keep that folder "
            "with the rest: the next command that can move the files will do so."
        )
    return said


def _move(file: Path, target: Path) -> list[str]:
    said = []
    try:
        if target.exists() and not is_replaceable(target):
            kept = target.rename(_free_name(target, "edited"))
            said.append(f"{target} may hold your work, so it was kept as {kept.name}.")
        file.replace(target)
    except OSError:  # Windows lets nobody replace a list that a spreadsheet has open.
        if is_model_file(file.name):
            raise
        beside = file.rename(_free_name(target, "new"))
        said.append(f"{target} is in use and was left as it is. The new one is {beside.name}.")
    return said


def _free_name(file: Path, word: str) -> Path:
    names = (file.with_stem(f"{file.stem}.{word}{f'-{n}' * (n > 1)}") for n in count(1))
    return next(name for name in names if not name.exists())


def _undo_swap(path: Path) -> list[str]:
    """Format 1 was saved by swapping two folders, which a kill could leave both hidden."""
    hidden = glob.escape(f".{path.name[:100]}")
    if path.exists() or not any(path.parent.glob(f"{hidden}.old-*/{MANIFEST}")):
        return []
    old, new = (list(path.parent.glob(f"{hidden}.{role}-*/{MANIFEST}")) for role in ("old", "new"))
    newest = max(old + new, key=lambda file: file.stat().st_mtime_ns).parent
    newest.rename(path)
    others = [file.parent.name for file in old + new if file.parent != newest]
    rest = f" The earlier copy beside it, {', '.join(others)}, can be deleted." if others else ""
    return [f"A save to {path} was interrupted. The model was restored.{rest}"]
