"""Telling a model's files from the user's, also in a damaged folder."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path

FORMAT = "steadfit model"
MANIFEST, WEIGHTS, ROWS_FILE = "model.json", "weights.safetensors", "held_out.safetensors"
REPORT_FILE, SUSPECTS_FILE, CONSENSUS_FILE = "report.html", "suspects.csv", "consensus.csv"
_TREES = re.compile(r"model\.fold\d+\..+\.txt")
# Something near the start of each file that no other program writes.
_MARKS = {
    MANIFEST: f'"{FORMAT}"'.encode(),
    WEIGHTS: b'"rule.offsets"',
    ROWS_FILE: b'"held_out.posterior"',
}


def checksum(content: bytes) -> str:
    """The SHA-256, as the manifest lists it."""
    return hashlib.sha256(content).hexdigest()


def is_model_file(name: str) -> bool:
    """Tell whether a model folder's file of this name is for steadfit, and not for people."""
    return name in _MARKS or _TREES.fullmatch(name) is not None


def holds_model(path: Path) -> bool:
    """Tell whether steadfit wrote a model here, however little of it is sound."""
    for name, mark in _MARKS.items():
        with suppress(OSError), (path / name).open("rb") as file:
            if mark in file.read(2**20):
                return True
    return False


def is_replaceable(file: Path) -> bool:
    """Tell whether a model folder's file holds nobody's work: it is the model's, or as written."""
    if not file.is_file():
        return False
    if is_model_file(file.name):
        return True
    try:
        written = json.loads(file.with_name(MANIFEST).read_bytes())["sha256"][file.name]
        return bool(written == checksum(file.read_bytes()))
    except (OSError, LookupError, TypeError, ValueError, RecursionError):
        return False
