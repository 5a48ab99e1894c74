"""`steadfit predict`."""

from pathlib import Path

from steadfit.cli._options import Data, Reading
from steadfit.cli._terminal import check_output, output, tell


def predict(
    model: Path, data: Data, /, *, out: Path | None = None, reading: Reading = None
) -> None:
    """Predict new rows, as CSV: the id, the prediction, and the probability of each class.

    Args:
        model: The folder that fit wrote.
        data: A table with the model's columns in any order, or a folder of images.
        out: The file to write, in place of stdout.
    """
    check_output(out, inputs=[data])

    import pandas as pd

    from steadfit._data.encoded import Problems, describe_problems
    from steadfit._data.table import stream_table
    from steadfit._progress import progress_bar, showing_progress
    from steadfit._storage.model import load_model

    result = load_model(model, with_rows=False)
    predictor, origin = result.predictor, result.summary.origin
    id_column = origin.id if origin else None
    names = ([id_column] if id_column else []) + predictor.features.image_columns[:1]
    chunks = stream_table(data, reading, verbatim=[id_column] if id_column else [], loosely=True)
    classes, problems, n_rows = pd.Series(predictor.goal.classes), Problems(), 0
    with (
        output(out) as file,
        showing_progress(out is not None),
        progress_bar("Predicting") as advance,
    ):
        for frame, notes in chunks:
            tell(*notes)
            if id_column and id_column not in frame and not n_rows:
                tell(f"There is no column {id_column!r}, so the rows have no id, only their order.")
            prediction = predictor.predict(frame)
            table = pd.DataFrame(prediction.probabilities.numpy(), columns="p_" + classes)
            table.insert(0, "prediction", classes[prediction.indices.numpy()].to_numpy())
            for name in [name for name in names if name in frame][:1]:
                table.insert(0, name, frame[name].to_numpy(), allow_duplicates=True)
            table.to_csv(file, index=False, header=not n_rows, float_format="%.6g")
            problems.update(prediction.problems)
            n_rows += len(frame)
            advance(len(frame))
    tell(*describe_problems(problems))
    if out is not None:
        tell(f"Wrote {n_rows:,} predictions to {out}.")
