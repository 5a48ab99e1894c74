"""The error and the warning that steadfit addresses to its user."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user supplied cannot be used. The message names the cause and the remedy.

    The command line prints it without a traceback and exits with code 2.
    """


class SteadfitWarning(UserWarning):
    """The work was done, with a caveat that the user should know about."""


def listing(names: Iterable[object], *, most: int = 12) -> str:
    """Quote names for a message, cutting a long list short.

    Examples:
        >>> listing("abc", most=2)
        "'a', 'b' and 1 more"
    """
    quoted = [repr(str(name)[:60]) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggest(name: object, known: Iterable[object]) -> str:
    """Give the remedy for an unknown name: the nearest known one, or else all of them.

    Examples:
        >>> suggest("lable", ["age", "Label"])
        "Did you mean 'Label'?"
        >>> suggest("y", ["age", "Label"])
        "Choose from 'age', 'Label'."
    """
    options = [str(option) for option in known]
    folded = {option.strip().casefold(): option for option in options}
    close = get_close_matches(str(name).strip().casefold(), folded, n=1)
    return f"Did you mean {folded[close[0]]!r}?" if close else f"Choose from {listing(options)}."
