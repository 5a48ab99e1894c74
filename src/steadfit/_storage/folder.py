"""The model folder: JSON, safetensors and LightGBM's text. Reading it runs no code from it."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors import torch as safetensors
from torch import Tensor

from steadfit._errors import InputError
from steadfit._files import atomic_folder, check_writable
from steadfit._version import __version__

FORMAT = "steadfit model"
VERSION = 2
MANIFEST, WEIGHTS = "model.json", "weights.safetensors"
_REMEDY = "Copy the folder again from its source, or fit the model again."


def check_destination(path: Path) -> None:
    """Refuse a destination that holds anything but an earlier model."""
    check_writable(path)
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    try:
        _manifest(path)
    except InputError:
        raise InputError(
            f"{path} exists and is not a model folder of this steadfit, so it is left as it is. "
            "Choose another destination, or remove it first."
        ) from None
    if Path.cwd().is_relative_to(path.resolve()):
        raise InputError(f"Cannot replace {path} from inside it. Run this from another folder.")


def write_folder(path: Path, state: Mapping[str, Any], extras: Mapping[str, bytes]) -> None:
    """Write a state, and files that prediction does not need, all at once or not at all.

    Tensors go to one safetensors file, text of several lines to a file each, and the rest to the
    manifest, with the checksum of every file.
    """
    check_destination(path)
    tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
    texts = {key: value for key, value in state.items() if isinstance(value, str) and "\n" in value}
    files = {WEIGHTS: tensors_to_bytes(tensors), **extras}
    files |= {f"{key}.txt": text.encode() for key, text in texts.items()}
    manifest = {
        "format": FORMAT,
        "format_version": VERSION,
        "written_by": f"steadfit {__version__}",
        **{key: value for key, value in state.items() if key not in tensors and key not in texts},
        "texts": list(texts),
        "sha256": {name: _checksum(content) for name, content in files.items()},
    }
    files[MANIFEST] = json.dumps(manifest, indent=1, allow_nan=False).encode()
    with atomic_folder(path) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
        if (path / MANIFEST).exists():
            _keep_users_files(path, draft)


def read_folder(path: Path) -> dict[str, Any]:
    """Read the state that `write_folder` was given."""
    manifest = _manifest(path)
    with reading(path):
        texts = {key: read_file(path, manifest, f"{key}.txt").decode() for key in manifest["texts"]}
        return manifest | texts | safetensors.load(read_file(path, manifest, WEIGHTS))


def read_file(path: Path, manifest: Mapping[str, Any], name: str) -> bytes:
    """Read one file of the folder. It is checked first, as LightGBM can crash on damaged text."""
    if Path(name).name != name or not (path / name).is_file():
        raise InputError(f"The model in {path} is damaged: {name} is missing. {_REMEDY}")
    content = (path / name).read_bytes()
    if name.endswith(".txt"):
        content = content.replace(b"\r\n", b"\n")  # As git may check it out on Windows.
    if _checksum(content) != manifest["sha256"][name]:
        raise InputError(f"The model in {path} is damaged: {name} has changed. {_REMEDY}")
    return content


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever is wrong with a folder's contents as damage."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, SafetensorError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"The model in {path} is damaged ({cause}). {_REMEDY}") from error


def tensors_to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    """Serialise tensors, which may be views of each other."""
    return safetensors.save(
        {key: value.cpu().clone().contiguous() for key, value in tensors.items()}
    )


def _manifest(path: Path) -> dict[str, Any]:
    if not (path / MANIFEST).is_file():
        cause = f"has no {MANIFEST}" if path.is_dir() else "is a file" if path.exists() else ""
        raise InputError(
            f"{path} {cause or 'does not exist'}. Name the folder that `steadfit fit` wrote."
        )
    with reading(path):
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest.get("format") != FORMAT:
            raise InputError(f"{path} is not a steadfit model. Name a folder that `fit` wrote.")
        if manifest["format_version"] > VERSION:
            raise InputError(
                f"The model in {path} has format version {manifest['format_version']}, and this "
                f"steadfit reads up to {VERSION}. Upgrade steadfit."
            )
    return manifest


def _keep_users_files(old: Path, new: Path) -> None:
    """Carry over what the user added to the folder or edited in it, such as checked suspects."""
    checksums = _manifest(old).get("sha256", {})
    for entry in old.iterdir():
        ours = entry.name in checksums and entry.is_file()
        if entry.name == MANIFEST or (
            ours and _checksum(entry.read_bytes()) == checksums[entry.name]
        ):
            continue
        target = new / entry.name
        while target.exists() or (target.name != entry.name and (old / target.name).exists()):
            target = target.with_stem(f"{target.stem}.edited")
        if entry.is_dir() and not entry.is_symlink():
            shutil.copytree(entry, target, symlinks=True)
        else:
            shutil.copy2(entry, target, follow_symlinks=False)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
