"""The private routes between the page and the review. `server` guards them all."""

from collections.abc import Callable
from importlib.resources import files
from io import BytesIO
from pathlib import PurePath
from typing import Any, get_args

from flask import Blueprint, Response, abort, jsonify, request, send_file

from steadfit._errors import InputError
from steadfit._review.cards import PAGE, Filter
from steadfit._review.review import How, Review

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_MALFORMED = "That is no request of the review page. Reload the page."
_SIDES = {"large": 900, "small": 160}
_REPORT_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'self'; sandbox"
)


def content_routes(review: Review) -> Blueprint:
    """The page, its images and its results. No name in a request is ever looked up on the disk."""
    routes = Blueprint("content", __name__)
    shipped = [*(files("steadfit._review") / "static").iterdir()]
    shipped.append(files("steadfit._report") / "templates" / "report.css")
    assets = {
        file.name: (file.read_bytes(), kind)
        for file in shipped
        if (kind := _TYPES.get(PurePath(file.name).suffix))
    }

    @routes.get("/")
    @routes.get("/static/<name>")
    def asset(name: str = "index.html") -> Response:
        content, kind = assets.get(name) or abort(404)
        return Response(content, mimetype=kind)

    @routes.get("/image/<int:row>/<int:column>/<any(large, small):size>")
    def image(row: int, column: int, size: str) -> Response:
        try:
            content, kind = review.cards.image(row, column, _SIDES[size])
        except InputError as error:
            abort(404, f"The image cannot be shown: {error}.")
        return Response(content, mimetype=kind)

    @routes.get("/report")
    def report() -> Response:
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        return Response(review.report or abort(404), mimetype="text/html", headers=headers)

    @routes.get("/corrected")
    def corrected() -> Response:
        stem = "".join(filter(str.isprintable, review.source.path.resolve().stem))
        content, name = BytesIO(review.corrected()), f"{stem}-corrected.csv"
        response = send_file(content, "text/csv", as_attachment=True, download_name=name)
        del response.headers["Cache-Control"]  # The server's own is stricter.
        return response

    return routes


def action_routes(review: Review) -> Blueprint:
    """What the page asks and does. Each action is answered with the new state."""
    routes = Blueprint("actions", __name__)

    @routes.get("/state")
    def state() -> Response:
        if request.args.get("since", type=int) == review.version:
            return Response(status=204)
        return jsonify(review.state())

    @routes.get("/rows")
    def rows() -> Response:
        return jsonify(review.listing(_filter()))

    @routes.post("/answer")
    def answer() -> Response:
        labels = dict(_items("labels", _is_answer))
        how, new = request.get_json().get("how"), request.get_json().get("new") is True
        if how not in get_args(How):
            raise InputError(_MALFORMED)
        remark = review.answer(labels, how, new=new)
        return jsonify(review.state() | {"remark": remark})

    @routes.post("/ask-again")
    def ask_again() -> Response:
        review.ask_again(dict.fromkeys(_items("rows", lambda row: type(row) is int)))
        return jsonify(review.state())

    @routes.post("/undo")
    def undo() -> Response:
        done = review.undo()
        return jsonify(review.state() | {"done": done})

    @routes.post("/finish")
    def finish() -> Response:
        review.finish()
        return jsonify(review.state())

    return routes


def _filter() -> Filter:
    get, pair = request.args.get, request.args.getlist("mixUp")
    show, start = get("show", "open"), max(get("start", 0, int), 0)
    if show not in ("open", "answered", "corrected", "skipped") or len(pair) not in (0, 2):
        raise InputError(_MALFORMED)
    mix_up = (pair[0], pair[1]) if pair else None
    return Filter(show, get("given"), mix_up, get("like", type=int), start)


def _items(name: str, is_valid: Callable[[Any], bool]) -> list[Any]:
    """A list in the request's body, of at most one item for each row of a page."""
    body = request.get_json()
    items = body.get(name) if isinstance(body, dict) else None
    if not (isinstance(items, list) and 0 < len(items) <= PAGE and all(map(is_valid, items))):
        raise InputError(_MALFORMED)
    return items


def _is_answer(pair: Any) -> bool:
    return isinstance(pair, list) and list(map(type, pair)) in ([int, str], [int, type(None)])
