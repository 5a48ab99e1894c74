"""The local server, and the guards that keep everyone but the link's owner out."""

import logging
import re
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from flask import Flask, abort, redirect, request
from waitress import create_server, wasyncore
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from steadfit._errors import InputError
from steadfit._review.answers import NotSaved
from steadfit._review.review import Review
from steadfit._review.routes import action_routes, content_routes

_ADDRESS = "127.0.0.1"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")  # SSH may change the port.
_MOST_HEADER_BYTES, _MOST_BODY_BYTES = 2**16, 2**18
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; frame-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Links(NamedTuple):
    """The ways in.

    Attributes:
        page: The page's link, with its secret.
        once: Leads there a single time. It is for starting a browser, whose command line the
            machine's other users can read.
        port: The port of both.
    """

    page: str
    once: str
    port: int


@contextmanager
def serving(review: Review, port: int = 0) -> Iterator[Links]:
    """Run a review and serve it from other threads, on a free port unless one is named."""
    try:
        listener = socket.create_server((_ADDRESS, port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {str(error.strerror).partition(' (')[0]}. "
            "Name another --port, or leave it out to take a free one."
        ) from None
    secret, ticket, port = secrets.token_hex(16), secrets.token_hex(16), listener.getsockname()[1]
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A page of images always queues.
    channels: dict[int, Any] = {}
    with listener, review:
        server: Any = create_server(
            _app(review, secret, ticket),
            channels,
            sockets=[listener],
            threads=8,
            max_request_body_size=_MOST_BODY_BYTES,
            max_request_header_size=_MOST_HEADER_BYTES,
        )
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        try:
            page, once = (f"http://{_ADDRESS}:{port}/{key}/" for key in (secret, ticket))
            yield Links(page, once, port)
        finally:
            server.task_dispatcher.shutdown()
            server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
            thread.join()


def _app(review: Review, secret: str, ticket: str) -> Flask:
    app, unused = Flask(__name__, static_folder=None), threading.Lock()
    for routes in (content_routes(review), action_routes(review)):
        app.register_blueprint(routes, url_prefix=f"/{secret}")

    @app.before_request
    def guard() -> Response | None:
        host, key = request.headers.get("Host", ""), request.path.split("/")[1].encode()
        if not _LOOPBACK.fullmatch(host):
            abort(403, "This page answers only as 127.0.0.1 or localhost.")
        origin = request.headers.get("Origin")
        if origin != f"http://{host}" and (origin or request.method not in ("GET", "HEAD")):
            abort(403, "This page takes no requests from other pages.")
        if secrets.compare_digest(key, ticket.encode()) and unused.acquire(blocking=False):
            return redirect(f"/{secret}/")
        if not secrets.compare_digest(key, secret.encode()):
            abort(403, "Open the whole link that steadfit review printed. Each start has its own.")
        return None

    @app.after_request
    def restrict(response: Response) -> Response:
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    @app.errorhandler(HTTPException)
    def explain(error: HTTPException) -> Response:
        return Response(error.description, error.code, mimetype="text/plain")

    @app.errorhandler(InputError)
    def refuse(error: InputError) -> Response:
        text = str(error).encode(errors="replace")
        return Response(text, 507 if isinstance(error, NotSaved) else 400, mimetype="text/plain")

    return app
