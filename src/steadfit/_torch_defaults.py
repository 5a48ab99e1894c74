"""Running under torch's own defaults, whatever the caller has set."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

_lock = threading.Lock()
_found: list[torch.dtype] = []  # The default dtype that each running block met.


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Give the block float32 and gradients, with no inference mode or autocast; then undo that.

    The modes belong to a thread, and new threads start without them. The dtype belongs to the
    process, so the last block to end puts it back.
    """
    with _lock:
        _found.append(torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
    try:
        casting = torch.is_autocast_enabled("cpu")  # Turning it off is slow beside one prediction.
        uncast = torch.autocast("cpu", enabled=False) if casting else nullcontext()
        with torch.inference_mode(False), torch.enable_grad(), uncast:
            yield
    finally:
        with _lock:
            first = _found.pop()
            if not _found and first != torch.float32:
                torch.set_default_dtype(first)
