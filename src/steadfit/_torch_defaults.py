"""Running under torch's own defaults, whatever the caller has set."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import torch

_lock = threading.Lock()
_found: list[torch.dtype] = []  # The default dtype that each running block met.


@contextmanager
def cpu_by_default() -> Iterator[None]:
    """Put the block's new tensors on the CPU, whatever the caller's default device is."""
    with nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"):
        yield


@contextmanager
def default_modes() -> Iterator[None]:
    """Give the block gradients and new tensors on the CPU, with no inference mode or autocast.

    These belong to a thread, and new threads start that way.
    """
    with ExitStack() as modes:  # Only what is set is undone, as that is slow beside one prediction.
        for device in filter(None, (torch.device("cpu"), torch.accelerator.current_accelerator())):
            if torch.is_autocast_enabled(device.type):
                # The caller's block would keep casts of the weights, however training moves them.
                modes.enter_context(torch.autocast(device.type, enabled=False, cache_enabled=False))
                modes.callback(torch.clear_autocast_cache)
        with cpu_by_default(), torch.inference_mode(False), torch.enable_grad():
            yield


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Give the block float32 as well as the `default_modes`.

    The dtype belongs to the process, so the last block to end puts it back.
    """
    with _lock:
        _found.append(torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
    try:
        with default_modes():
            yield
    finally:
        with _lock:
            first = _found.pop()
            if not _found and first != torch.float32:
                torch.set_default_dtype(first)
