"""The model folder: JSON, safetensors and LightGBM's text. Reading it runs no code from it."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors import torch as safetensors
from torch import Tensor

from steadfit._errors import InputError
from steadfit._files import check_writable, locked
from steadfit._storage.commit import commit, locate, recover
from steadfit._storage.contents import FORMAT, MANIFEST, WEIGHTS, checksum, holds_model
from steadfit._version import __version__

VERSION = 2
_OWN_CHECKSUM = "manifest_sha256"
_SIGNS_OF_DAMAGE = LookupError, TypeError, ValueError, AttributeError, RuntimeError, SafetensorError
_REMEDY = "Copy the folder again from its source, or fit the model again."


def check_destination(path: Path) -> None:
    """Refuse a destination that holds anything but an earlier model, sound or damaged."""
    recover(path)
    check_writable(path / MANIFEST if path.is_dir() else path)
    if not path.exists() or (path.is_dir() and all(map(_is_clutter, path.iterdir()))):
        return
    if not holds_model(path):
        raise InputError(
            f"{path} exists and is not a model folder, so it is left as it is. "
            "Choose another destination, or remove it first."
        )
    with suppress(OSError, LookupError, TypeError, json.JSONDecodeError, UnicodeError):
        _check_version(path, json.loads((path / MANIFEST).read_bytes()))


def write_folder(path: Path, state: Mapping[str, Any], extras: Mapping[str, bytes]) -> None:
    """Write a state, and files that prediction does not need, all at once or not at all.

    Tensors go to one safetensors file, text of several lines to a file each, and the rest to the
    manifest, with the checksum of every file and its own. If `path` cannot take them, they are
    written elsewhere, and the error says where.
    """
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
        "sha256": {name: checksum(content) for name, content in files.items()},
    }
    manifest[_OWN_CHECKSUM] = _own_checksum(json.loads(json.dumps(manifest)))
    files[MANIFEST] = json.dumps(manifest, indent=1).encode()
    try:
        check_destination(path)
        commit(path, files)
    except InputError as error:
        raise InputError(f"{error} {_keep_elsewhere(files)}") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error}. {_keep_elsewhere(files)}") from error


@contextmanager
def opened(path: Path) -> Iterator[None]:
    """Enclose the reading of a folder, so that no save changes it meanwhile."""
    recover(path)
    with locked(path, shared=True):
        yield


def read_folder(path: Path) -> dict[str, Any]:
    """Read the state that `write_folder` was given."""
    manifest = _manifest(path)
    with reading(path):
        texts = {key: read_file(path, manifest, f"{key}.txt").decode() for key in manifest["texts"]}
        return manifest | texts | safetensors.load(read_file(path, manifest, WEIGHTS))


def read_file(path: Path, manifest: Mapping[str, Any], name: str) -> bytes:
    """Read one file of the folder. It is checked first, as LightGBM can crash on damaged text."""
    if Path(name).name != name or not locate(path, name).is_file():
        raise InputError(f"The model in {path} is damaged: {name} is missing. {_REMEDY}")
    content = locate(path, name).read_bytes()
    if name.endswith(".txt"):
        content = content.replace(b"\r\n", b"\n")  # As git may check it out on Windows.
    if checksum(content) != manifest["sha256"][name]:
        raise InputError(f"The model in {path} is damaged: {name} has changed. {_REMEDY}")
    return content


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report whatever is wrong with a folder's contents as damage."""
    try:
        yield
    except InputError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"The model in {path} is damaged ({cause}). {_REMEDY}") from error


def tensors_to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    """Serialise tensors, which may be views of each other."""
    return safetensors.save(
        {key: value.cpu().clone().contiguous() for key, value in tensors.items()}
    )


def _manifest(path: Path) -> dict[str, Any]:
    file, damaged = locate(path, MANIFEST), f"The model in {path} is damaged: {MANIFEST}"
    if not file.is_file():
        if holds_model(path):
            raise InputError(f"{damaged} is missing. {_REMEDY}")
        cause = f"has no {MANIFEST}" if path.is_dir() else "is a file" if path.exists() else ""
        raise InputError(
            f"{path} {cause or 'does not exist'}. Name the folder that `steadfit fit` wrote."
        )
    if not (holds_model(path) or holds_model(file.parent)):
        raise InputError(f"{path} is not a steadfit model. Name a folder that `fit` wrote.")
    with reading(path):
        manifest = json.loads(file.read_bytes())
        _check_version(path, manifest)
        stored = manifest.pop(_OWN_CHECKSUM, None)
        unsigned = stored is None and manifest["format_version"] == 1
        if manifest["format"] != FORMAT or not (unsigned or stored == _own_checksum(manifest)):
            raise InputError(f"{damaged} has changed. {_REMEDY}")
    return manifest


def _check_version(path: Path, manifest: Mapping[str, Any]) -> None:
    if manifest["format_version"] > VERSION:
        raise InputError(
            f"The model in {path} has format version {manifest['format_version']}, and this "
            f"steadfit reads up to {VERSION}. Upgrade steadfit, or name another folder."
        )


def _own_checksum(manifest: Mapping[str, Any]) -> str:
    """Of the content, whatever the line endings, the indentation and the order of the keys."""
    return checksum(json.dumps(manifest, sort_keys=True).encode())


def _is_clutter(entry: Path) -> bool:
    """Tell whether an empty folder or a new disk may hold this."""
    return entry.name.startswith(".") or entry.name in ("lost+found", "desktop.ini")


def _keep_elsewhere(files: Mapping[str, bytes]) -> str:
    """Save to a private folder in the first place that takes it, and say which."""
    for place in (tempfile.gettempdir, Path.cwd, Path.home):
        with suppress(OSError, RuntimeError):
            spare = Path(tempfile.mkdtemp(prefix="steadfit-model-", dir=str(place())))
            try:
                commit(spare, files)
            except OSError:
                spare.rmdir()
                continue
            return f"The finished model was saved in {spare} instead. Move it to a lasting place."
    return "No other place could take the model either. Free some disk space."
