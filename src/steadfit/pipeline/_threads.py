"""One limit on the threads of all libraries, and jobs that share those threads."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import torch
from threadpoolctl import threadpool_limits

from steadfit._errors import InputError

_MOST_WORKERS = 5  # Each holds a copy of its fold.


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


class Job(NamedTuple):
    """Some work, the key of a job that must end first, and whether it is not thread-safe."""

    work: Callable[[], None]
    after: Hashable = None
    alone: bool = False


def run_jobs(jobs: Mapping[Any, Job], advance: Callable[[int], None]) -> None:
    """Start jobs in order, side by side, dividing torch's threads among them.

    Small problems keep several threads busy this way alone. Of the jobs marked `alone` one runs at
    a time, beside the others. A job comes after the one that it waits for.
    """
    threads = torch.get_num_threads()
    if threads == 1:
        for job in jobs.values():
            job.work()
            advance(1)
        return
    workers, waiting = min(threads, _MOST_WORKERS), dict(jobs)
    running: dict[Future, Hashable] = {}

    def is_ready(job: Job) -> bool:
        clashes = job.alone and any(jobs[key].alone for key in running.values())
        return not (clashes or job.after in waiting or job.after in running.values())

    # A new thread takes up torch's limit when it first asks for it.
    pool = ThreadPoolExecutor(workers, initializer=torch.get_num_threads)
    with using_threads(threads // workers), pool:
        while waiting or running:
            for key, job in list(waiting.items()):
                if len(running) < workers and is_ready(job):
                    running[pool.submit(waiting.pop(key).work)] = key
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                future.result()
                advance(1)
