"""Starting a review in the working folder, and talking to its server as the page does."""

import json
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pandas as pd

from steadfit._review.server import serving
from steadfit.cli import main
from steadfit.cli._reviewed import open_review
from tests.tables import mixed_table

TABLE = mixed_table(200, 0.2)
TRUE = TABLE.true.tolist()
TABLE_FLAGS = ["--target", "label", "--id", "key", "--ignore", "note"]
TABLE_FLAGS += ["--objective", "macro_f1", "--seed", "3"]


def fit(data, *flags):
    assert main(["fit", str(data), "--effort", "quick", *map(str, flags)]) == 0


def opened(data="data.csv", model="model", out="checks.csv"):
    return open_review(Path(model), Path(data), Path(out))


@contextmanager
def served(*arguments, **options):
    review = opened(*arguments, **options)
    with serving(review) as links:
        yield review, links


def read_csv(path="checks.csv"):
    return pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig")


def answer_truly(review, n_rows):
    """Answer some questions, and give them."""
    asked = []
    for _ in range(n_rows):
        asked.append(question := review.state()["question"])
        review.answer({question["row"]: TRUE[question["row"]]}, "asked")
    return asked


def ranked(review):
    """Wait until the ranking has taken in every answer."""
    while (state := review.state())["figures"]["checked"] != state["tally"]["checked"]:
        assert not state["troubles"]
        time.sleep(0.05)


def finished(review):
    """Wait for a fit, and give its outcome."""
    while review.is_fitting:
        time.sleep(0.05)
    return review.state()["fitting"]


class Reply(NamedTuple):
    status: int
    headers: dict
    content: bytes


def call(link, body=None, **headers):
    """GET, or POST a body from the page's own origin. A header that is None is left out."""
    parts = urlsplit(link)
    if body is not None:
        own = {"Origin": f"http://{parts.netloc}", "Content-Type": "application/json"}
        headers, body = own | headers, body if isinstance(body, bytes) else json.dumps(body)
    headers = {name: value for name, value in headers.items() if value is not None}
    with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
        method, path = "GET" if body is None else "POST", link.partition(parts.netloc)[2]
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return Reply(response.status, dict(response.headers), response.read())
