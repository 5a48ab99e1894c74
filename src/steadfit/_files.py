"""Writing files so that they appear whole or not at all, also after a power cut."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from steadfit._errors import InputError

_NOT_SUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)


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
    draft = path.with_name(f".{path.name[:100]}.new-{secrets.token_hex(4)}")
    try:
        with drafting(draft, like=path):
            yield draft
        draft.replace(path)
        sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def drafting(draft: Path, *, like: Path) -> Iterator[None]:
    """Enclose the writing of a file, which ends up on the disk with the permissions of `like`.

    Until then only its owner can read it. If there is no such file, it follows the umask.
    """
    if replacing := like.is_file():
        draft.touch(0o600)
    yield
    with draft.open("rb+") as file:
        if replacing:
            with suppress(OSError, AttributeError):  # Not every system has groups, or modes.
                os.chown(draft, -1, like.stat().st_gid)
            with suppress(OSError):
                shutil.copymode(like, draft)
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in _NOT_SUPPORTED:
                raise


def sync_folder(path: Path) -> None:
    """Put a folder's list of names on the disk, on the systems that can be asked to."""
    with suppress(OSError), _opened(path) as folder:
        os.fsync(folder)


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    """Take turns with other processes at a folder, where the file system has locks."""
    with ExitStack() as stack:
        if sys.platform != "win32" and path.is_dir():
            import fcntl

            with suppress(OSError):
                folder = stack.enter_context(_opened(path))
                fcntl.flock(folder, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
                stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # A fork would hold on to it.
        yield


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
