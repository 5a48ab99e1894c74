"""What a fit has to tell its user, from wherever in the fit it arises."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from steadfit._errors import SteadfitWarning

# Each text once, in order, and whether it is a caution.
_collected: ContextVar[dict[str, bool] | None] = ContextVar("steadfit_notes", default=None)


@contextmanager
def collecting_notes() -> Iterator[dict[str, bool]]:
    """Gather the notes of the block. Outside any such block, a note is a warning."""
    notes: dict[str, bool] = {}
    token = _collected.set(notes)
    try:
        yield notes
    finally:
        _collected.reset(token)


def note(*texts: str, caution: bool = False) -> None:
    """Say what was done with the data or, as a `caution`, what may be wrong."""
    for text in texts:
        if (notes := _collected.get()) is None:
            warnings.warn(text, SteadfitWarning, stacklevel=3)
        else:
            notes[text] = caution
