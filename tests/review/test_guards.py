"""Only the link's owner gets in, and gets only what the page needs."""

import contextlib
import socket
from pathlib import Path

import pytest

from steadfit._review import server
from steadfit.cli import main
from tests.review.kit import call, served

ANSWER = {"labels": [[0, "rare"]], "how": "listed"}
READS = ["", "static/main.js", "state", "rows", "image/0/0/small", "report", "corrected"]


@pytest.fixture(scope="module")
def links(fitted_table, tmp_path_factory):
    out = tmp_path_factory.mktemp("guards") / "checks.csv"
    with served(fitted_table / "data.csv", fitted_table / "model", out) as (_, links):
        yield links
    assert not out.exists(), "A refused request was taken for an answer."


def test_nothing_is_served_without_the_secret(links):
    root = f"http://127.0.0.1:{links.port}/"
    for start in (root, f"{root}{'0' * 32}/", f"{links.page[:-2]}/", f"{root}%C3%A9/"):
        replies = [call(start + path) for path in READS]
        replies += [call(start + path, ANSWER) for path in ("answer", "undo", "finish")]
        assert {reply.status for reply in replies} == {403}
        assert b"Open the whole link" in replies[0].content


def test_the_link_for_the_browser_works_once(links):
    assert links.page.endswith(call(links.once).headers["Location"])
    assert call(links.once).status == 403


def test_only_loopback_names_are_answered_on_any_forwarded_port(links):
    for host in ("localhost:9000", "127.0.0.1", "[::1]:9000"):
        assert call(links.page, Host=host).status == 200
    for host in ("other.test", f"localhost.other.test:{links.port}", "127.0.0.1.test", ""):
        assert call(links.page, Host=host).status == 403


def test_other_pages_are_refused_even_with_the_secret(links):
    for origin in ("http://other.test", f"http://127.0.0.1:{links.port + 1}", "null"):
        assert call(f"{links.page}state", Origin=origin).status == 403
        assert call(f"{links.page}answer", ANSWER, Origin=origin).status == 403
    assert call(f"{links.page}answer", ANSWER, Origin=None).status == 403
    assert call(f"{links.page}answer", ANSWER, **{"Content-Type": "text/plain"}).status == 415


def test_requests_are_bounded(links):
    assert call(f"{links.page}answer", b"", **{"Content-Length": str(2**20)}).status == 413
    with contextlib.suppress(ConnectionError):  # It may hang up before all is sent.
        assert call(links.page, Padding="x" * 2**16).status == 431


def test_malformed_requests_get_a_plain_refusal(links):
    wrong = [[], [[0]], [[True, "rare"]], [[0, 1]], [[-1, "rare"]], [[10**30, "rare"]]]
    wrong += [[[0, "\ud800<b>"]], [[row, "rare"] for row in range(51)]]
    bodies = [b"{", [], {"labels": ANSWER["labels"]}, *(ANSWER | {"labels": x} for x in wrong)]
    replies = [call(f"{links.page}answer", body) for body in bodies]
    replies += [call(f"{links.page}rows?{query}") for query in ("show=x", "like=200", "mixUp=a")]
    replies += [call(links.page + path, {}) for path in ("undo", "finish", "ask-again")]
    for reply in replies:
        assert (reply.status, reply.headers["Content-Type"]) == (400, "text/plain; charset=utf-8")


def test_no_file_is_served_by_name(links):
    names = ["data.csv", "static/../server.py", "static/..%2Fserver.py", "static/report.html"]
    names += ["image/0/0/small", "image/../data.csv", "report"]
    assert {call(links.page + name).status for name in names} == {404}


def test_every_reply_has_a_strict_policy(links):
    for path in READS:
        headers = call(links.page + path).headers
        policy = headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert (headers["X-Content-Type-Options"], headers["Cache-Control"]) == (
            "nosniff",
            "no-store",
        )


def test_the_command_listens_on_loopback_and_keeps_the_secret_from_the_browsers_arguments(
    table, monkeypatch, capsys
):
    def create_server(*arguments, sockets, **options):
        addresses.extend(each.getsockname()[0] for each in sockets)
        return usual(*arguments, sockets=sockets, **options)

    def interrupt():
        raise KeyboardInterrupt

    usual, addresses, browsed = server.create_server, [], []
    monkeypatch.setattr(server, "create_server", create_server)
    monkeypatch.setattr("steadfit.cli._review._open_browser", browsed.append)
    monkeypatch.setattr("steadfit.cli._review._wait", interrupt)
    assert main(["review", "model", "data.csv"]) == 0
    link = capsys.readouterr().out.strip()
    assert addresses == ["127.0.0.1"]
    assert link.rsplit("/", 2)[0] == browsed[0].rsplit("/", 2)[0]
    assert link != browsed[0]
    assert not Path("checks.csv").exists()


def test_a_port_in_use_is_named(table, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["review", "model", "data.csv", "--port", str(port)]) == 2
    assert f"Cannot listen on port {port}" in capsys.readouterr().err
