"""Progress bars on stderr. They are silent unless the caller is inside `showing_progress`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_display: ContextVar[Progress | None] = ContextVar("steadfit_progress", default=None)
Listener = Callable[[str, int, int | None], None]
_listener: ContextVar[Listener | None] = ContextVar("steadfit_listener", default=None)


@contextmanager
def following_progress(listener: Listener) -> Iterator[None]:
    """Pass on each bar's description, units done and total. The listener may raise, to stop."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def showing_progress(enabled: bool = True) -> Iterator[None]:
    """Draw the bars of every `progress_bar` started inside the block. Nesting is harmless."""
    if not enabled or _display.get() is not None:
        yield
        return
    console = Console(stderr=True)
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


@contextmanager
def progress_bar(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show one bar, and yield the function that advances it by a number of units.

    Where stderr is a file or a pipe, the outermost bar's description is written instead.
    """
    listener, done = _listener.get(), 0
    with _drawn_bar(description, total) as draw:

        def advance(units: int) -> None:
            nonlocal done
            done += units
            draw(units)
            if listener is not None:
                listener(description, done, total)

        advance(0)
        yield advance


@contextmanager
def _drawn_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    display = _display.get()
    if display is None:
        yield lambda _units: None
        return
    if display.disable and not display.tasks:
        display.console.print(f"{description}...", markup=False, highlight=False)
    bar = display.add_task(description, total=total)
    try:
        yield lambda units: display.advance(bar, units)
    finally:
        display.remove_task(bar)


def progress_line(text: str) -> None:
    """Write a line where bars cannot be drawn, because stderr is a file or a pipe."""
    display = _display.get()
    if display is not None and display.disable:
        display.console.print(text, markup=False, highlight=False, soft_wrap=True)
