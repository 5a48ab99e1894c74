"""The list of suspect rows, which people open in a spreadsheet, fill in and pass back."""

import numpy as np
import pandas as pd

from steadfit._pipeline.result import FitResult, RowResults

_LEAST_LISTED = 50
_LEAST_SHARE = 0.05


def label_issues(result: FitResult) -> pd.DataFrame:
    """Every row in its own order: given, suggested and p_wrong, all missing if unlabelled."""
    rows, classes = result.require_rows(), pd.Series(result.predictor.classes)
    columns = {
        "given": classes.reindex(rows.labels.given.numpy()).to_numpy(),
        "suggested": classes.reindex(rows.suggested.numpy()).to_numpy(),
        "p_wrong": rows.p_wrong.numpy(),
    }
    return pd.DataFrame(columns, index=rows.index)


def ranked(rows: RowResults) -> np.ndarray:
    """The positions of the labelled rows that nobody has checked, worst first."""
    open_rows = np.flatnonzero(((rows.labels.given >= 0) & (rows.labels.checked < 0)).numpy())
    return open_rows[np.argsort(-rows.p_wrong.numpy()[open_rows], kind="stable")]


def suspect_table(result: FitResult, *, top: int | None = None, sample: int = 0) -> pd.DataFrame:
    """List suspects as text, worst first, then a random sample, then the rows already checked.

    Args:
        result: The model.
        top: How many suspects. By default all that are likelier wrong than right, and no fewer
            than 5% of the rows, since mistakes that a model has learnt look less suspect.
        sample: How many of the other rows to draw at random.
    """
    rows = result.require_rows()
    order, p_wrong = ranked(rows), rows.p_wrong.numpy()
    if top is None:
        top = max(int((p_wrong[order] > 0.5).sum()), int(_LEAST_SHARE * len(order)), _LEAST_LISTED)
    rest = order[top:]
    drawn = np.random.default_rng(result.summary.config.seed).permutation(len(rest))[:sample]
    parts = {
        "suspect": order[:top],
        "random": rest[np.sort(drawn)],
        "checked": np.flatnonzero(rows.labels.checked.numpy() >= 0),
    }
    listed = np.concatenate(list(parts.values()))
    names = np.array([*map(str, result.predictor.classes), ""], dtype=object)  # -1 gives "".
    table = pd.DataFrame(
        {
            "row": [str(name) for name in rows.index[listed]],
            "id": [rows.ids[position] if rows.ids else "" for position in listed],
            "given": names[rows.labels.given.numpy()[listed]],
            "suggested": names[rows.suggested.numpy()[listed]],
            "p_wrong": [f"{value:.4f}" for value in p_wrong[listed]],
            "checked": names[rows.labels.checked.numpy()[listed]],
        },
        dtype=object,
    )
    if sample:
        table["reason"] = np.repeat(list(parts), [len(part) for part in parts.values()])
    return table
