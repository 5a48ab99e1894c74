"""Running under torch's own defaults, whatever the caller has set."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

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
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        with _lock:
            first = _found.pop()
            if not _found and first != torch.float32:
                torch.set_default_dtype(first)
