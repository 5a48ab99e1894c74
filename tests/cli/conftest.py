import contextlib
import io
from typing import NamedTuple

import pytest

from steadfit.cli import main
from tests.tables import mixed_table


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(scope="session")
def cli():
    def run(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = main([str(argument) for argument in arguments])
        return Result(code, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def shop(cli, tmp_path_factory):
    """A folder with train.csv (ids, 20% wrong labels), clean test.csv, and the fitted model."""
    folder = tmp_path_factory.mktemp("shop")
    for name, table in {"train": mixed_table(800, 0.2), "test": mixed_table(500, seed=1)}.items():
        ids = [f"{number:05}" for number in range(len(table.given))]
        table.features.assign(key=ids, label=table.given).to_csv(
            folder / f"{name}.csv", index=False
        )
    fit = ["fit", folder / "train.csv", "--target", "label", "--id", "key", "--effort", "quick"]
    result = cli(*fit, "--objective", "min_recall", "--out", folder / "model")
    assert result.code == 0, result.err
    (folder / "summary.txt").write_text(result.out)
    return folder
