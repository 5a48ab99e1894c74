"""A run's state in one safetensors file, with all that is not a tensor as JSON in its header.

One file is replaced in one step, so a run killed at any moment leaves a whole checkpoint.
"""

import json
import math
import shutil
import zlib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from steadfit._errors import InputError
from steadfit._files import atomic_file, check_writable

FORMAT_VERSION = 1
_FILE = "checkpoint.safetensors"


class Checkpoint:
    """The checkpoint in `folder`, of the run that `identity` describes."""

    def __init__(self, folder: str | Path, identity: Mapping[str, Any]) -> None:
        self.path = Path(folder) / _FILE
        self.identity = json.loads(json.dumps(identity))
        check_writable(self.path)

    def save(self, state: Mapping[str, Any]) -> None:
        tensors: dict[str, Tensor] = {}
        text = json.dumps({"identity": self.identity, "state": _encode(state, tensors)})
        header = {"format": str(FORMAT_VERSION), "run": text, "crc32": _checksum(text, tensors)}
        for leftover in self.path.parent.glob(f".{_FILE}.new-*"):  # From a run killed mid-write.
            leftover.unlink()
        with atomic_file(self.path) as draft:
            _write(tensors, header, draft)

    def load(self) -> dict[str, Any] | None:
        """Read the saved state, if there is one."""
        if not self.path.exists():
            return None
        afresh = "To start afresh, delete it or name another checkpoint folder."
        try:
            with safe_open(self.path, framework="pt") as file:
                header, names = file.metadata() or {}, file.keys()
                tensors = {name: file.get_tensor(name).clone() for name in names}
            version = int(header["format"])
        except (SafetensorError, OSError, KeyError, ValueError) as error:
            raise InputError(
                f"{self.path} is damaged or no checkpoint ({error}). {afresh}"
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {version}, and this steadfit reads up to format "
                f"{FORMAT_VERSION}. Upgrade steadfit to resume it."
            )
        if header.get("crc32") != _checksum(header.get("run", ""), tensors):
            raise InputError(f"{self.path} is damaged: its checksum does not match. {afresh}")
        run = json.loads(header["run"])
        changes = [
            f"{name} was {run['identity'].get(name)} and is now {self.identity.get(name)}"
            for name in run["identity"] | self.identity
            if run["identity"].get(name) != self.identity.get(name)
        ]
        if changes:
            raise InputError(f"{self.path} is from another run: {'; '.join(changes)}. {afresh}")
        return _decode(run["state"], tensors)


def check_storable(state: Mapping[str, Any]) -> None:
    """Refuse, before any training, state that `Checkpoint.save` could not write."""
    _encode(state, {})


def crc32(tensor: Tensor, start: int = 0) -> int:
    """Continue a checksum over the bytes of a tensor."""
    flat = tensor.detach().cpu().reshape(-1).contiguous()
    return zlib.crc32(flat.view(torch.uint8).numpy().data, start) if len(flat) else start


def _write(tensors: dict[str, Tensor], header: dict[str, str], path: Path) -> None:
    """Write with the mode of any new file, and leave nothing that a later save cannot tidy up.

    Safetensors goes through a private file of a random name, so it gets a folder of its own.
    """
    scratch = path.with_name(f".{_FILE}.scratch")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        save_file(tensors, scratch / _FILE, metadata=header)
        path.touch()
        with suppress(OSError):  # Some file systems have no modes.
            shutil.copymode(path, scratch / _FILE)
        (scratch / _FILE).replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    total = zlib.crc32(text.encode())
    for name in sorted(tensors):
        total = crc32(tensors[name], total)
    return f"{total:08x}"


def _encode(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Turn nested state into JSON that keeps its types, and move its tensors to `tensors`."""
    if isinstance(value, Tensor):
        name = str(len(tensors))
        plain = value.detach().to_dense() if value.is_sparse else value.detach()
        tensors[name] = plain.to("cpu", copy=True, memory_format=torch.contiguous_format)
        return {"sparse" if value.is_sparse else "tensor": name}
    if isinstance(value, Mapping):
        pairs = [[_encode(key, tensors), _encode(item, tensors)] for key, item in value.items()]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    if isinstance(value, list | tuple):
        return {
            "list" if isinstance(value, list) else "tuple": [_encode(v, tensors) for v in value]
        }
    if isinstance(value, np.generic):
        return _encode(value.item(), tensors)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise InputError(
        f"The state of the model, optimiser or scheduler holds a {type(value).__name__}, and a "
        "checkpoint stores only tensors, numbers and text. Remove it, or leave out checkpoint=."
    )


def _decode(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "float":
        return float(content)
    if kind in ("tensor", "sparse"):
        return tensors[content] if kind == "tensor" else tensors[content].to_sparse(1)
    if kind in ("dict", "counter"):
        items = {_decode(key, tensors): _decode(item, tensors) for key, item in content}
        return items if kind == "dict" else Counter(items)
    members = [_decode(member, tensors) for member in content]
    return members if kind == "list" else tuple(members)
