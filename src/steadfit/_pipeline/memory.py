"""Turning a job that is too large for the memory into a refusal that says what to do."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from steadfit._errors import InputError

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# How torch and C++ libraries word it; NumPy and Python raise MemoryError.
_SIGNS = ("can't allocate memory", "not enough memory", "bad_alloc")


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error says that the main memory ran out."""
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS)


def memory_limit() -> float:
    """The most bytes that this process could ever hold, as far as the system tells."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # No such container, or "max".
            limits.append(int(Path(path).read_text()))
    return min((limit for limit in limits if limit > 0), default=math.inf)


def check_memory(n_rows: int, n_classes: int, n_columns: int, n_learners: int) -> None:
    """Refuse before training if the least that the fit must hold is too much.

    That is, in float32, the dense inputs, each learner's logits, and four sets of probabilities.
    """
    scores, inputs = 4 * n_rows * n_classes * (n_learners + 4), 4 * n_rows * n_columns
    if scores + inputs > (limit := memory_limit()):
        cause = f"{n_classes:,} classes" if scores > inputs else f"{n_columns:,} encoded columns"
        remedy = "merge rare classes" if scores > inputs else "leave out columns"
        raise InputError(
            f"{n_rows:,} rows with {cause} need at least {(scores + inputs) / 1e9:.1f} GB of "
            f"memory, and the limit here is {limit / 1e9:.1f} GB. Fit on a sample of the rows, "
            f"{remedy}, or allow more memory."
        )


@contextlib.contextmanager
def explaining_memory(n_rows: int, n_columns: int) -> Iterator[None]:
    """Report an allocation that fails inside the block."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or not is_out_of_memory(error):
            raise
        raise InputError(
            f"The memory ran out while fitting {n_rows:,} rows of {n_columns:,} columns. It grows "
            "with the rows times the columns, and times the classes. Fit on a sample of the rows, "
            "leave out columns, merge rare classes, use fewer threads, or allow more memory."
        ) from None
