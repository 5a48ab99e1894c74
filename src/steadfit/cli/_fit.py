"""`steadfit fit`."""

from pathlib import Path
from typing import TYPE_CHECKING

from steadfit.cli._options import Aim, Columns, Data, Reading, Training
from steadfit.cli._terminal import say, show_json

if TYPE_CHECKING:
    from steadfit._pipeline.result import FitResult


def fit(
    data: Data,
    /,
    *,
    columns: Columns | None = None,
    out: Path = Path("model"),
    json: bool = False,
    aim: Aim | None = None,
    training: Training | None = None,
    reading: Reading = None,
) -> None:
    """Train a model, and list the rows whose labels look wrong.

    Args:
        data: A table (CSV, TSV, Excel, Parquet or JSON Lines; - reads stdin), or a folder with one
            folder of images per class.
        out: The model folder to write. An earlier model there is replaced.
        json: Print the summary as JSON.
    """
    from steadfit._storage.folder import check_destination
    from steadfit.cli._files import fit_file

    check_destination(out)
    result = fit_file(data, columns or Columns(), aim or Aim(), training or Training(), reading)
    save_and_show(result, out, json=json, data=data)


def save_and_show(result: "FitResult", out: Path, *, json: bool, data: Path | None = None) -> None:
    """Write the model folder, and then print the summary."""
    from steadfit._storage.contents import SUSPECTS_FILE
    from steadfit._storage.model import save_model
    from steadfit.cli._summary import fit_json, show_fit

    files = save_model(result, out)
    if json:
        show_json(fit_json(result, out))
    elif SUSPECTS_FILE in files:
        show_fit(result, out, files, data)
    else:  # The summary quotes that list.
        say(f"The model is in {out}.")
