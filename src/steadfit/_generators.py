"""Randomness: the order of an epoch's rows, and borrowing the global generators.

Dropout, augmentation and `nn.init` draw from those.
"""

import os
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_CPU = torch.device("cpu")
_lock = threading.RLock()


def shuffling_generator(seed: int, epoch: int) -> torch.Generator:
    """The one that orders an epoch's rows, alike in every process."""
    state = np.random.SeedSequence([seed, epoch]).generate_state(1)
    return torch.Generator().manual_seed(int(state[0]))


@contextmanager
def borrowed_generators(device: torch.device = _CPU) -> Iterator[None]:
    """Let the block seed and use the generators of Python, NumPy and torch; then put them back.

    A process has only one of each, so threads take turns. A thread may nest these blocks.
    """
    accelerators = [] if device.type == "cpu" else [device]
    with _lock, torch.random.fork_rng(accelerators, device_type=device.type):
        states = random.getstate(), np.random.get_state()
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def _unlock() -> None:
    """A forked process lacks the thread that may have held the lock."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock)
