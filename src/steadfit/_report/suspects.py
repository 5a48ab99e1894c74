"""The list of suspect rows, which people open in a spreadsheet, fill in and pass back."""

import numpy as np
import pandas as pd

from steadfit._data.cells import essence
from steadfit._data.checks import LIST_COLUMNS
from steadfit._pipeline.checks import with_label
from steadfit._pipeline.result import FitResult, RowResults
from steadfit.noise.internal import TINY_CLASS, Draw

REASONS = np.array(["checked", "suspect", "random", "checked"], dtype=object)  # By `Draw`.
_OWN_COLUMNS = ["row", "id", "suggested", "p wrong", "fingerprint", *LIST_COLUMNS]
_LEAST_LISTED = 50
_LEAST_SHARE = 0.05
_ASSUMED_FLIPS = 0.3  # Before any check: about the mean share in `real-noise`.
TURNS = 3  # One chosen row in so many is a top suspect.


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
    """List `n` unchecked rows under their own index: as `rows_to_check` draws them."""
    rows = result.require_rows()
    suspects, sample = rows_to_check(result, n)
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


def suspect_table(
    result: FitResult, *, top: int | None = None, sample: int = 0, mixed: int | None = None
) -> pd.DataFrame:
    """List suspects as text, worst first, then a random sample, then the rows already checked.

    Args:
        result: The model.
        top: How many suspects. By default all that are likelier wrong than right, and no fewer
            than 5% of the rows, since mistakes that a model has learnt look less suspect.
        sample: How many rows to draw at random.
        mixed: In place of both, how many rows to draw as `to_check` does.
    """
    rows = result.require_rows()
    labels, order, p_wrong = rows.labels, ranked(rows), rows.p_wrong.numpy()
    if top is None:
        top = max(int((p_wrong[order] > 0.5).sum()), int(_LEAST_SHARE * len(order)), _LEAST_LISTED)
    suspects, drawn = rows_to_check(result, mixed) if mixed else draw_rows(result, top, sample)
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


def rows_to_check(result: FitResult, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Half are random. Of the others a third are top suspects, and the rest close calls."""
    n_suspects = -(-(n // 2) // TURNS)
    return draw_rows(result, n_suspects, n - n // 2, n // 2 - n_suspects)


def draw_rows(
    result: FitResult, n_suspects: int, n_sample: int, n_close: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Give the chosen rows, worst first, and the sample.

    Top suspects clean the data, and close calls teach the model. The sample is drawn first, among
    all unchecked rows, so that it measures by itself. Its rows are in random order and show no
    suggestion, which a checker would tend to follow.
    """
    rows = result.require_rows()
    order = ranked(rows)
    random = np.random.default_rng([result.summary.config.seed, next_round(rows)])
    sample = random.permutation(np.sort(order))[:n_sample]
    order = order[~np.isin(order, sample)]
    if not n_close or result.summary.config.mode != "blend":  # A network holds out too few rows.
        return order[: n_suspects + n_close], sample
    rest = order[n_suspects:]
    margins = pd.Series(_margins(rows)[rest], rest).sort_values(kind="stable")
    # Copies of a row have the same margin, and teach no more than it does.
    closest = margins.index[np.argsort(margins.duplicated(), kind="stable")][:n_close]
    return np.concatenate([order[:n_suspects], rest[np.isin(rest, closest)]]), sample


def _margins(rows: RowResults) -> np.ndarray:
    """How far each row's likeliest class leads the next, once all classes are equally common."""
    held, margins = rows.held, np.ones(len(rows.labels))
    labels, posterior = held.labels, held.posterior
    if not rows.labels.is_checked.any():  # The posterior then merely repeats consistent mistakes.
        posterior = with_label(held.cross_fitted, labels, max(held.noise.flipped, _ASSUMED_FLIPS))
    balanced = posterior / held.noise.prior.clamp(min=TINY_CLASS / len(labels)).to(posterior)
    first, second = balanced.topk(2).values.T
    margins[rows.labels.given >= 0] = ((first - second) / balanced.sum(1)).numpy()
    return margins


def next_round(rows: RowResults) -> int:
    """The number of the next list of rows to check."""
    return int(rows.labels.rounds.max()) + 1
