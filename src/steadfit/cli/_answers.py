"""What `predict` writes for a file's rows, with their reasons and whether to defer them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from steadfit._data.cells import TEXT, as_text, columns_called
from steadfit._data.encoded import Problems
from steadfit._data.features import select_columns
from steadfit._data.options import ReadOptions
from steadfit._data.table import stream_table
from steadfit._errors import InputError
from steadfit._files import atomic_file
from steadfit._pipeline.defer import deferred
from steadfit._pipeline.excerpts import short_text
from steadfit._pipeline.explain import column_effects, word_effects
from steadfit._pipeline.predictor import Prediction, Predictor
from steadfit._pipeline.result import Origin
from steadfit._report.inert import inert_csv
from steadfit.cli._terminal import is_shown, output

_REASONS, _WORDS = 3, 3
_LEAST_EFFECT = 0.005  # Less rounds to 0.00.


class Request(NamedTuple):
    """All that it takes to answer a file, on this machine or another."""

    predictor: Predictor
    origin: Origin | None
    reading: ReadOptions | None
    explain: bool
    least_regret: float | None


@dataclass
class Totals:
    """What was met on the way through some files."""

    n_rows: int = 0
    n_answers: int = 0
    n_deferred: int = 0
    histograms: np.ndarray | int = 0
    problems: Problems = field(default_factory=Problems)

    def add(self, other: "Totals") -> None:
        """Count more rows."""
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


def answer_file(
    request: Request,
    data: Path,
    out: Path | None,
    tell: Callable[..., None],
    advance: Callable[[int], None] = lambda _rows: None,
) -> Totals:
    """Stream the rows of `data`, and write their answers to a file or to stdout."""
    predictor, origin, totals = request.predictor, request.origin, Totals()
    ids = [origin.id] if origin and origin.id else []
    expected = [*predictor.input_columns, *([origin.target] if origin and origin.target else [])]
    chunks = stream_table(data, request.reading, verbatim=ids, loosely=True, expected=expected)
    classes = pd.Series(predictor.goal.classes, dtype=TEXT)
    with _writer(out) as write:
        for frame, notes in chunks:
            tell(*notes)
            if ids and ids[0] not in frame and not totals.n_rows:
                tell(f"There is no column {ids[0]!r}, so the rows have no id, only their order.")
            found = predictor.predict(frame)
            table = pd.DataFrame(found.probabilities.numpy(), columns="p_" + classes)
            table.insert(0, "prediction", classes.reindex(found.indices.numpy()).array)
            if request.least_regret is not None:
                marked = deferred(
                    predictor.decision_rule, found.probabilities, request.least_regret
                )
                table["defer"], totals.n_deferred = marked, totals.n_deferred + int(marked.sum())
            if request.explain:
                table = table.join(_reasons(predictor, frame, found))
            named = columns_called(ids + predictor.features.image_columns[:1], frame.columns)
            for name, own in [pair for pair in named.items() if pair[1]][:1]:
                table.insert(0, name, as_text(frame[own[0]]).array, allow_duplicates=True)
            write(table)
            n_answers = int(found.answered.sum())
            totals.add(Totals(len(frame), n_answers, 0, found.histograms, found.problems))
            advance(len(frame))
    return totals


def answer_part(request: Request, part: Path, out: Path) -> tuple[Totals, list[str]]:
    """The same for one Parquet part. A task that was cut short leaves no part of its answers."""
    notes: list[str] = []
    if not part.is_file():
        raise InputError(f"A worker cannot see {part}. Put the data where every machine can.")
    if not pq.read_metadata(part).num_rows:
        return Totals(), notes
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        return answer_file(request, part, out, lambda *texts: notes.extend(texts)), notes
    except InputError as error:
        raise InputError(f"In {part}: {error}") from None


def _reasons(predictor: Predictor, frame: pd.DataFrame, found: Prediction) -> pd.DataFrame:
    """The columns that raised each prediction's probability most; for a text, with its words."""
    effects = column_effects(predictor, frame, found.indices)
    cells, words = select_columns(frame, predictor.columns), dict[tuple[int, str], list[str]]()
    for each in sorted(
        word_effects(predictor, frame, found.indices), key=lambda each: -each.effect
    ):
        if each.effect > 0:
            words.setdefault((each.row, each.column), []).append(f'"{each.word}"')

    def reason(row: int, place: int) -> str | None:
        if not effects[row, place] >= _LEAST_EFFECT:
            return None
        name, effect = predictor.columns[place], f"({effects[row, place]:+.2f})"
        if own := words.get((row, name)):
            return f"{name}: {', '.join(own[:_WORDS])} {effect}"
        return f"{name} = {short_text(cells.iat[row, place]) or 'empty'} {effect}"

    leading = np.argsort(-effects, 1, kind="stable")[:, :_REASONS]
    table = [[reason(row, place) for place in own] for row, own in enumerate(leading)]
    names = [f"reason_{number + 1}" for number in range(leading.shape[1])]
    return pd.DataFrame(table, columns=names, dtype=TEXT)


@contextmanager
def _writer(out: Path | None) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Give a function that adds rows to a Parquet file, a CSV file or stdout."""
    parquet, started = None, False

    def write_parquet(table: pd.DataFrame) -> None:
        nonlocal parquet
        rows = pa.table([pa.array(cells) for _, cells in table.items()], list(table.columns))
        parquet = parquet or stack.enter_context(pq.ParquetWriter(draft, rows.schema))
        parquet.write_table(rows)

    def write_csv(table: pd.DataFrame) -> None:
        nonlocal started
        file.write(inert_csv(table, header=not started, shown=is_shown(file), line_end="\n"))
        started = True

    with ExitStack() as stack:
        if out is not None and out.suffix.lower() == ".parquet":
            draft = stack.enter_context(atomic_file(out))
            yield write_parquet
        else:
            file = stack.enter_context(output(out))
            yield write_csv
