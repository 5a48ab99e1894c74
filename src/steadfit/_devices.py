"""The device on which networks train and encoders run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from steadfit._errors import InputError

# How torch's allocator, a new CUDA context, MPS and cuBLAS word it.
_FULL = ("CUDA out of memory", "error: out of memory", "backend out of memory", "_ALLOC_FAILED")
_wanted: ContextVar[str | torch.device] = ContextVar("steadfit_device", default="auto")


@contextmanager
def using_device(name: str | torch.device) -> Iterator[None]:
    """Make `current_device` give this device inside the block, and explain it if that is full."""
    token = _wanted.set(name)
    try:
        yield
    except RuntimeError as error:
        if not is_gpu_full(error):
            raise
        raise InputError(
            "The GPU's memory ran out. Stop what else is using it, or pass --device cpu "
            "(in Python, device='cpu')."
        ) from error
    finally:
        _wanted.reset(token)


def is_gpu_full(error: BaseException) -> bool:
    """Tell whether an error says that an accelerator's memory ran out."""
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _FULL)


def current_device() -> torch.device:
    """The device that the user asked for."""
    return choose_device(_wanted.get())


def choose_device(name: str | torch.device, *, launched: bool = False) -> torch.device:
    """Check a device's name; "auto" is the best there is. `launched` means under torchrun."""
    if name == "auto":
        has_mps = torch.mps.is_available() and not launched  # MPS has no collective operations.
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    try:
        device = torch.device(name)
        backend = torch.get_device_module(device)
    except RuntimeError:
        raise InputError(f"Unknown device {name!r}. Use 'auto', 'cpu', 'cuda' or 'mps'.") from None
    if device.type == "cuda" and device.index is None and backend.is_available():
        index = int(os.environ.get("LOCAL_RANK", "0")) if launched else backend.current_device()
        device = torch.device("cuda", index)
    if not backend.is_available() or (device.index or 0) >= backend.device_count():
        raise InputError(f"This machine has no device {str(device)!r}. Pass device='cpu'.")
    return device
