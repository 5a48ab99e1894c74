"""`steadfit predict`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from steadfit._errors import InputError
from steadfit._files import atomic_file
from steadfit._report.inert import inert_csv
from steadfit._storage.contents import REPORT_FILE, SUSPECTS_FILE
from steadfit.cli._options import Data, Device, Reading
from steadfit.cli._terminal import check_output, is_shown, output, tell

if TYPE_CHECKING:
    import pandas as pd

_FOR_PEOPLE = REPORT_FILE, SUSPECTS_FILE


def predict(
    model: Path,
    data: Data,
    /,
    *,
    out: Path | None = None,
    device: Device = "auto",
    reading: Reading = None,
) -> None:
    """Predict new rows, as CSV: the id, the prediction, and the probability of each class.

    Args:
        model: The folder that fit wrote.
        data: A table with the model's columns in any order, or a folder of images.
        out: The file to write, in place of stdout. A name ending in .parquet gives exact values.
    """
    check_output(out, inputs=[data])
    if out is not None and out.resolve() in (model.resolve() / name for name in _FOR_PEOPLE):
        raise InputError(f"--out {out} would overwrite a file of the model. Name another file.")

    import pandas as pd

    from steadfit._data.cells import TEXT, as_text, columns_called
    from steadfit._data.encoded import Problems, describe_problems
    from steadfit._data.table import stream_table
    from steadfit._devices import using_device
    from steadfit._pipeline.predictor import no_answer
    from steadfit._progress import progress_bar, showing_progress
    from steadfit._storage.model import load_model

    result = load_model(model, with_rows=False)
    predictor, origin = result.predictor, result.summary.origin
    ids = [origin.id] if origin and origin.id else []
    expected = [*predictor.input_columns, *([origin.target] if origin and origin.target else [])]
    chunks = stream_table(data, reading, verbatim=ids, loosely=True, expected=expected)
    classes, problems = pd.Series(predictor.goal.classes, dtype=TEXT), Problems()
    n_rows = n_answers = 0
    with (
        _writer(out) as write,
        using_device(device),
        showing_progress(out is not None),
        progress_bar("Predicting") as advance,
    ):
        for frame, notes in chunks:
            tell(*notes)
            if ids and ids[0] not in frame and not n_rows:
                tell(f"There is no column {ids[0]!r}, so the rows have no id, only their order.")
            prediction = predictor.predict(frame)
            table = pd.DataFrame(prediction.probabilities.numpy(), columns="p_" + classes)
            table.insert(0, "prediction", classes.reindex(prediction.indices.numpy()).array)
            found = columns_called(ids + predictor.features.image_columns[:1], frame.columns)
            for name, own in [pair for pair in found.items() if pair[1]][:1]:
                table.insert(0, name, as_text(frame[own[0]]).array, allow_duplicates=True)
            write(table)
            problems.update(prediction.problems)
            n_rows, n_answers = n_rows + len(frame), n_answers + int(prediction.answered.sum())
            advance(len(frame))
    tell(*describe_problems(problems))
    if n_answers < n_rows:
        tell(f"Warning: {no_answer(n_rows - n_answers)}")
    if out is not None:
        tell(f"Wrote {n_answers:,} predictions to {out}.")


@contextmanager
def _writer(out: Path | None) -> Iterator[Callable[["pd.DataFrame"], None]]:
    """Give a function that adds rows to a Parquet file, a CSV file or stdout."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    parquet, started = None, False

    def write_parquet(table: "pd.DataFrame") -> None:
        nonlocal parquet
        rows = pa.table([pa.array(cells) for _, cells in table.items()], list(table.columns))
        parquet = parquet or stack.enter_context(pq.ParquetWriter(draft, rows.schema))
        parquet.write_table(rows)

    def write_csv(table: "pd.DataFrame") -> None:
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
