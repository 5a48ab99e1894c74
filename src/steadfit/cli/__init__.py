"""The command line: one file per command, each of which parses, calls and prints.

Commands import the heavy libraries when they run, so that `--help` is instant.
"""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cyclopts import App, CycloptsError, Parameter

import steadfit
from steadfit._errors import InputError, SteadfitWarning
from steadfit.cli._audit import audit
from steadfit.cli._demo import demo
from steadfit.cli._evaluate import evaluate
from steadfit.cli._export import export
from steadfit.cli._fit import fit
from steadfit.cli._predict import predict
from steadfit.cli._retune import retune
from steadfit.cli._review import review
from steadfit.cli._terminal import tell

__all__: list[str] = []  # The commands and their flags are public; their Python is not.

_COMMANDS: list[Callable[..., None]] = [fit, review, predict, evaluate, retune, export, audit, demo]
# As argparse, and as a shell reports the signals.
_BAD_INPUT, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def _app() -> App:
    app = App(
        name="steadfit",
        help=steadfit.__doc__,
        version=steadfit.__version__,
        default_parameter=Parameter(negative_iterable=(), negative_bool=()),
        result_action="return_value",
    )
    for order, command in enumerate(_COMMANDS):
        app.command(command, sort_key=order)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit code."""
    if "torch" not in sys.modules:  # OpenMP reads this once, as it is loaded.
        # Threads that spin while they wait stall for minutes if another program holds a core.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    app = _app()
    try:
        with _plain_warnings(), _stopping_cleanly():
            command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
            command(*bound.args, **bound.kwargs)
            sys.stdout.flush()
    except CycloptsError as error:
        tell(f"Error: {' '.join(str(error).split())} See --help.")
        return _BAD_INPUT
    except InputError as error:
        tell(f"Error: {error}")
        return _BAD_INPUT
    except BrokenPipeError:  # As after `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except OSError as error:
        tell(f"Error: {error}. Check the path, its permissions and the free disk space.")
        return _BAD_INPUT
    except KeyboardInterrupt:
        tell("Interrupted. No file was left half-written.")
        return _INTERRUPTED
    return 0


@contextmanager
def _plain_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("always", SteadfitWarning)
        warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
        yield


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Treat a request to terminate like Ctrl-C, so that drafts are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
