"""Embedding a column in batches, through a cache on disk."""

import hashlib
import os
import sqlite3
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from platformdirs import user_cache_path

from steadfit._data.encoded import Problems
from steadfit._data.encoder_spec import EncoderSpec, require_extra
from steadfit._data.images import image_digest
from steadfit._errors import InputError, SteadfitWarning
from steadfit._progress import progress_bar
from steadfit._threads import on_a_cluster, run_tasks

if TYPE_CHECKING:
    from steadfit._data.encoders import Encoder

_BATCH = {"text": 32, "image": 16}  # Small, so that little of a batch is padding or held in memory.
_BATCHES_A_TASK, _TASKS_AT_ONCE = 16, 500
_GPU_CHARACTERS = 2**15  # In a batch of short texts. A GPU pays more by the batch than the token.
_FORMAT = 1  # Raised whenever the same cell would embed differently.


def cache_folder() -> Path:
    """`$STEADFIT_CACHE`, or else a folder in the user's cache."""
    if chosen := os.environ.get("STEADFIT_CACHE"):
        return Path(chosen)
    return user_cache_path("steadfit", appauthor=False)


class _Cache:
    """One encoder's vectors by digest, in SQLite. If that fails, the work goes on without it."""

    def __init__(self, spec: EncoderSpec, *, enabled: bool) -> None:
        identity = hashlib.sha256(repr((_FORMAT, spec)).encode()).hexdigest()[:20]
        identity += "-bfloat16" * spec.bfloat16
        self.path = cache_folder() / f"{spec.kind}-{identity}.sqlite"
        self.width = spec.width
        self.database: sqlite3.Connection | None = None
        if not enabled:
            return
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.database = sqlite3.connect(self.path, timeout=30)
            self.database.execute("CREATE TABLE IF NOT EXISTS vectors (key PRIMARY KEY, vector)")
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self.close()
        warnings.warn(
            f"Embeddings are not being cached in {self.path} ({error}). "
            "Delete that file, or set STEADFIT_CACHE to a folder that can be written.",
            SteadfitWarning,
            stacklevel=2,
        )

    def _run(self, statement: str, values: list[bytes]) -> list[tuple[bytes]]:
        if self.database is not None:
            try:
                with self.database:
                    return self.database.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                self._give_up(error)
        return []

    def get(self, key: bytes) -> np.ndarray | None:
        found = self._run("SELECT vector FROM vectors WHERE key = ?", [key])
        whole = found and len(found[0][0]) == 4 * self.width
        return np.frombuffer(found[0][0], "<f4") if whole else None

    def put(self, keys: list[bytes], vectors: np.ndarray) -> None:
        pairs = zip(keys, (vector.tobytes() for vector in vectors.astype("<f4")), strict=True)
        places = ", ".join(["(?, ?)"] * len(keys))
        self._run(f"REPLACE INTO vectors VALUES {places}", [part for p in pairs for part in p])

    def close(self) -> None:
        if self.database is not None:
            self.database.close()
        self.database = None


def _key(kind: str, cell: str) -> bytes:
    """A digest of the text or of the file's content, so that an edited image is embedded anew."""
    return hashlib.sha256(cell.encode()).digest() if kind == "text" else image_digest(cell)


def embed_column(
    spec: EncoderSpec,
    name: str,
    cells: list[str],
    problems: Problems,
    tuned: "Encoder | None" = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Embed texts or image paths, shape `(rows, spec.width)`, and mark the broken ones.

    Missing and broken cells are zero. A `tuned` encoder takes the place of the pretrained one, and
    its vectors are not cached.
    """
    require_extra(spec.kind)
    counts = Counter(filter(None, cells))
    slots = {cell: slot for slot, cell in enumerate(["", *counts])}
    vectors = np.zeros((len(slots), spec.width), np.float32)
    keys: dict[str, bytes] = {}
    broken: dict[str, str] = {}
    with closing(_Cache(spec, enabled=tuned is None)) as cache:
        for cell in counts:
            try:
                key = _key(spec.kind, cell)
            except InputError as error:
                broken[cell] = str(error)
                continue
            if (vector := cache.get(key)) is None:
                keys[cell] = key
            else:
                vectors[slots[cell]] = vector
        for batch, found in _compute(spec, tuned, name, list(keys), broken) if keys else []:
            vectors[[slots[cell] for cell in batch]] = found
            cache.put([keys[cell] for cell in batch], found)
    for path, reason in broken.items():
        fault = f"named an image that was not read because {reason}"
        problems[name, fault, path if len(path) <= 60 else "..." + path[-57:]] += counts[path]
    return vectors[[slots[cell] for cell in cells]], np.array([c in broken for c in cells], bool)


def _compute(
    spec: EncoderSpec, tuned: "Encoder | None", name: str, cells: list[str], broken: dict[str, str]
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield batches of cells with their vectors, and enter the others in `broken`."""
    cells = sorted(cells, key=len)  # Roughly; each task then sorts its own by their tokens.
    remote = on_a_cluster() and tuned is None
    size = _BATCH[spec.kind] * (_BATCHES_A_TASK if remote or spec.kind == "text" else 1)
    tasks = [
        partial(_embed, spec, tuned, cells[start : start + size])
        for start in range(0, len(cells), size)
    ]
    with progress_bar(f"Embedding {name}", len(cells)) as advance:
        for start in range(0, len(tasks), _TASKS_AT_ONCE):  # The cache then keeps what is done.
            wave = tasks[start : start + _TASKS_AT_ONCE]
            for batches, faults in run_tasks(wave) if remote else (task() for task in wave):
                broken.update(faults)
                yield from batches
                advance(len(faults) + sum(len(batch) for batch, _ in batches))


def _embed(
    spec: EncoderSpec, tuned: "Encoder | None", cells: list[str]
) -> tuple[list[tuple[list[str], np.ndarray]], dict[str, str]]:
    import torch

    from steadfit._data.encoders import frozen_encoder

    encoder, size = tuned or frozen_encoder(spec), _BATCH[spec.kind]
    if spec.kind == "text" and not next(encoder.parameters()).is_cpu:
        size = max(size, _GPU_CHARACTERS // max(map(len, cells)))
    cells, batches, broken = encoder.by_length(cells), [], {}
    for start in range(0, len(cells), size):
        prepared = {}
        for cell in cells[start : start + size]:
            try:
                prepared[cell] = encoder.prepare(cell)
            except InputError as error:
                broken[cell] = str(error)
        if prepared:
            with torch.inference_mode():
                vectors = encoder(encoder.collate(list(prepared.values())))
            batches.append((list(prepared), vectors.cpu().numpy()))
    return batches, broken
