"""The list of suspect rows, which people open in a spreadsheet, fill in and pass back."""

import numpy as np
import pandas as pd

from steadfit._data.cells import essence
from steadfit._data.checks import LIST_COLUMNS
from steadfit._pipeline.result import FitResult, RowResults
from steadfit.noise.internal import Draw

REASONS = np.array(["checked", "suspect", "random", "checked"], dtype=object)  # By `Draw`.
_OWN_COLUMNS = ["row", "id", "suggested", "p wrong", "fingerprint", *LIST_COLUMNS]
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


def to_check(result: FitResult, n: int) -> pd.DataFrame:
    """List `n` unchecked rows under their own index: half at random, and half top suspects."""
    rows = result.require_rows()
    suspects, sample = draw_rows(result, n // 2, n - n // 2)
    table = label_issues(result).iloc[listed := np.concatenate([sample, suspects])]
    sampled = np.arange(len(table)) < len(sample)
    table = table.assign(
        suggested=table["suggested"].astype(object).mask(sampled),
        p_wrong=table["p_wrong"].mask(sampled),
        reason=np.where(sampled, "sample", "suspect"),
        round=next_round(rows),
        checked=None,
    )
    return _with_cells(table, rows, listed)


def suspect_table(result: FitResult, *, top: int | None = None, sample: int = 0) -> pd.DataFrame:
    """List suspects as text, worst first, then a random sample, then the rows already checked.

    Args:
        result: The model.
        top: How many suspects. By default all that are likelier wrong than right, and no fewer
            than 5% of the rows, since mistakes that a model has learnt look less suspect.
        sample: How many rows to draw at random.
    """
    rows = result.require_rows()
    labels, order, p_wrong = rows.labels, ranked(rows), rows.p_wrong.numpy()
    if top is None:
        top = max(int((p_wrong[order] > 0.5).sum()), int(_LEAST_SHARE * len(order)), _LEAST_LISTED)
    suspects, drawn = draw_rows(result, top, sample)
    done = np.flatnonzero((labels.is_checked & ~labels.is_trusted).numpy())
    listed, draws, rounds = (
        np.concatenate([suspects, drawn, done]),
        labels.drawn.numpy().copy(),
        labels.rounds.numpy().copy(),
    )
    draws[suspects], draws[drawn], rounds[order] = Draw.SUSPECT, Draw.SAMPLE, next_round(rows)
    names = np.array([*map(str, result.predictor.classes), ""], dtype=object)  # -1 gives "".
    columns = {
        "row": [str(name) for name in rows.index[listed]],
        "id": [rows.ids[position] if rows.ids else "" for position in listed],
        "given": names[labels.given.numpy()[listed]],
        "suggested": names[rows.suggested.numpy()[listed]],
        "p_wrong": [f"{value:.4f}" for value in p_wrong[listed]],
        "checked": names[labels.checked.numpy()[listed]],
        "reason": REASONS[draws[listed]],
        "round": [str(number) for number in rounds[listed]],
    }
    if rows.fingerprints is not None:
        columns["fingerprint"] = list(map(fingerprint_text, rows.fingerprints[listed].tolist()))
    table = pd.DataFrame(columns, dtype=object)
    table.loc[np.isin(listed, drawn), ["suggested", "p_wrong"]] = ""
    return _with_cells(table, rows, listed)


def _with_cells(table: pd.DataFrame, rows: RowResults, listed: np.ndarray) -> pd.DataFrame:
    """Add what a person needs to judge each row, under names that the list has no use for."""
    taken = set(_OWN_COLUMNS)
    for name, cells in () if rows.cells is None else rows.cells.items():
        while essence(name) in taken:
            name = f"{name} (data)"
        taken.add(essence(name))
        table[name] = cells.array[listed]
    return table


def fingerprint_text(number: int) -> str:
    """A letter leads, so that no spreadsheet takes it for a number."""
    return f"r{number:012x}"


def draw_rows(result: FitResult, n_suspects: int, n_sample: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw the sample first, among all unchecked rows, so that it measures by itself.

    Its rows are in random order and show no suggestion, which a checker would tend to follow.
    """
    rows = result.require_rows()
    order = ranked(rows)
    random = np.random.default_rng([result.summary.config.seed, next_round(rows)])
    sample = random.permutation(np.sort(order))[:n_sample]
    return order[~np.isin(order, sample)][:n_suspects], sample


def next_round(rows: RowResults) -> int:
    """The number of the next list of rows to check."""
    return int(rows.labels.rounds.max()) + 1
