"""One limit on the threads of torch, LightGBM and the linear algebra libraries."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

import torch
from threadpoolctl import threadpool_limits

from steadfit._errors import InputError


@contextmanager
def using_threads(n_jobs: int | None) -> Iterator[None]:
    """Count as scikit-learn does: -1 is every core, -2 all but one. None changes nothing."""
    if n_jobs is None:
        yield
        return
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a number of threads, or -1 for all; got {n_jobs!r}.")
    threads = int(n_jobs) if n_jobs > 0 else max(1, (os.cpu_count() or 1) + 1 + int(n_jobs))
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        torch.set_num_threads(before)
