"""What a fit has to tell its user, from wherever in the fit it arises."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from steadfit._errors import SteadfitWarning

# Each text once, in order, and whether it is a caution.
_collected: ContextVar[dict[str, bool] | None] = ContextVar("steadfit_notes", default=None)
# Whose warnings `noting_warnings` turns into notes.
speaker: ContextVar[str | None] = ContextVar("steadfit_speaker", default=None)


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


@contextmanager
def noting_warnings() -> Iterator[None]:
    """Turn other libraries' warnings into notes, in whichever thread they arise.

    Enter it once, around the threads: Python's warning filters belong to the whole process.
    """

    def show(message: Warning | str, *where: Any) -> None:
        if (name := speaker.get()) is None:
            usual(message, *where)
        else:
            note(f"{name} warned: {str(message).strip().partition(chr(10))[0]:.300}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        usual, warnings.showwarning = warnings.showwarning, show  # type: ignore[assignment]
        yield
