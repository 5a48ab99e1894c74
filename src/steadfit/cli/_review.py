"""`steadfit review`."""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from steadfit.cli._terminal import say, tell

_PORT = Parameter(validator=validators.Number(gte=1, lte=65535))


def review(
    model: Path,
    data: Path,
    /,
    *,
    out: Path = Path("checks.csv"),
    port: Annotated[int | None, _PORT] = None,
    no_browser: bool = False,
) -> None:
    """Check labels in the browser, one key a row, and fit again with the answers.

    Args:
        model: The folder that fit wrote. It is left as it is.
        data: The table or the folder of images that the model was fitted to.
        out: The CSV file of answers, which fit reads with --checked. If it exists, the review goes
            on from there.
        port: The port to listen on, at 127.0.0.1. By default a free one.
        no_browser: Only print the link.
    """
    from steadfit._review.server import serving
    from steadfit.cli._reviewed import open_review

    opened = open_review(model, data, out)
    with serving(opened, port or 0) as links, suppress(KeyboardInterrupt):
        tell(f"Each answer is saved in {out} at once. Press Ctrl-C here to stop. The page is at:")
        say(links.page, wrap=False)
        if "SSH_CONNECTION" in os.environ:
            forward = f"{links.port}:127.0.0.1:{links.port}"
            tell(f"To reach it, run this on your own machine first: ssh -N -L {forward} THIS_HOST")
        if not no_browser:
            _open_browser(links.once)
        try:
            _wait()
        finally:
            if opened.is_fitting:
                tell("Stopping the fit after its present step.")
    if out.exists():
        tell(f"The answers are in {out}. The same command goes on from there.")


def _open_browser(link: str) -> None:
    """Not where there is no screen, as a browser for text would take over the terminal."""
    import webbrowser

    if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ):
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()


def _wait() -> None:
    while True:
        time.sleep(1)
