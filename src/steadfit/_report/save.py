"""Writing the whole model folder: the model, and the files that are for people."""

from pathlib import Path

from steadfit._report.suspects import SUSPECTS_FILE, suspect_table, to_csv
from steadfit.pipeline._fitted import ROWS_FILE, Fitted
from steadfit.predictor._folder import write_folder

REPORT_FILE = "report.html"


def save_model(fitted: Fitted, path: Path) -> list[str]:
    """Write the folder, and name the files in it that prediction does not need."""
    from steadfit._report.page import render  # Prediction never pays for importing jinja2.

    extras = {REPORT_FILE: render(fitted)}
    if fitted.rows is not None:
        # The byte-order mark makes Excel read the file as UTF-8.
        extras[SUSPECTS_FILE] = to_csv(suspect_table(fitted)).encode("utf-8-sig")
        extras[ROWS_FILE] = fitted.rows.to_bytes()
    write_folder(path, fitted.to_state(), extras)
    return list(extras)
