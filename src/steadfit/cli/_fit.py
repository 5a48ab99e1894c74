"""`steadfit fit`."""

from pathlib import Path

from steadfit.cli._options import Aim, Columns, Data, Reading, Training
from steadfit.cli._terminal import show_json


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
    from steadfit._storage.model import save_model
    from steadfit.cli._files import fit_file
    from steadfit.cli._summary import fit_json, show_fit

    check_destination(out)
    result = fit_file(data, columns or Columns(), aim or Aim(), training or Training(), reading)
    files = save_model(result, out)
    if json:
        show_json(fit_json(result, out))
    else:
        show_fit(result, out, files)
