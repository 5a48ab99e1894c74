"""One limit on the threads of all libraries, and joblib tasks that share those threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import TypeVar

import joblib
import torch
from joblib.parallel import get_active_backend
from threadpoolctl import threadpool_limits

from steadfit._errors import InputError
from steadfit._notes import collecting_notes, note

T = TypeVar("T")
_MOST_WORKERS = 5  # Each holds a copy of its fold.


@contextmanager
def using_threads(n_jobs: int | None) -> Iterator[None]:
    """Count as scikit-learn does: -1 is every usable core, -2 all but one. None changes nothing."""
    if n_jobs is None:
        yield
        return
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a number of threads, or -1 for all; got {n_jobs!r}.")
    threads = int(n_jobs) if n_jobs > 0 else max(1, joblib.cpu_count() + 1 + int(n_jobs))
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        torch.set_num_threads(before)


def on_a_cluster() -> bool:
    """Tell whether the user has handed joblib's tasks to a backend such as Dask's or Ray's."""
    return type(get_active_backend()[0]).__module__ != "joblib._parallel_backends"


def run_tasks(
    tasks: Sequence[Callable[[], T]], on_result: Callable[[T], None] = lambda _: None
) -> list[T]:
    """Run tasks side by side, dividing torch's threads among them, and pass on their notes.

    Small problems keep several threads busy this way alone.
    """
    threads, results = torch.get_num_threads(), []
    workers = min(threads, _MOST_WORKERS)
    # At -1, a cluster with one worker left would have joblib run everything here.
    options = (
        {"n_jobs": max(2, len(tasks)), "batch_size": 1} if on_a_cluster() else {"n_jobs": workers}
    )
    parallel = joblib.Parallel(**options, prefer="threads", return_as="generator")
    with using_threads(threads // workers if workers > 1 else None):
        for result, notes in parallel(map(joblib.delayed(_run), tasks)):
            for text, caution in notes.items():
                note(text, caution=caution)
            results.append(result)
            on_result(result)
    return results


def _run(task: Callable[[], T]) -> tuple[T, dict[str, bool]]:
    torch.get_num_threads()  # A new thread takes up torch's limit when it first asks for it.
    with collecting_notes() as notes:
        return task(), notes
