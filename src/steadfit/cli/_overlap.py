"""Noticing that a test file holds rows which the model was trained on."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit._errors import InputError
from steadfit._pipeline.result import Origin, Summary
from steadfit._storage.model import load_model
from steadfit.cli._checked import fingerprints
from steadfit.cli._trusted import is_images
from steadfit.cli._votes import vote_columns

_LEAST_SHARE = 0.02  # Fewer rows could raise an accuracy of 50% by one point at most.


def overlap_caution(
    model: Path, summary: Summary, data: Path, cells: pd.DataFrame, counts: list[int]
) -> str | None:
    """Say why `data` flatters the model, if it does. `cells` are its columns but the target."""
    if (origin := summary.origin) is None:
        return None
    if data.name == origin.trusted or (data.name == origin.data and counts == summary.counts):
        return (
            "This looks like a file that the model was trained on, which flatters it. "
            "The figures that fit gave are from held-out rows."
        )
    if n_seen := _n_seen(model, origin, cells):
        return (
            f"{n_seen:,} of these {len(cells):,} rows equal rows that the model was trained "
            "on, which flatters it. Test it on other rows."
        )
    return None


def _n_seen(model: Path, origin: Origin, frame: pd.DataFrame) -> int:
    # Two folders can give the same names to different images.
    if any(is_images(column) for _, column in frame.select_dtypes(exclude="number").items()):
        return 0
    rows = None
    with suppress(InputError):  # The figures do not need the file of rows.
        rows = load_model(model).rows
    if rows is None or rows.fingerprints is None:
        return 0
    labelling = [origin.target, *(origin.checked or ()), *vote_columns(origin.votes)]
    tested = fingerprints(frame.loc[:, ~frame.columns.isin(labelling)])
    return undue_repeats(rows.fingerprints[rows.labels.given >= 0].numpy(), tested)


def undue_repeats(trained: np.ndarray, tested: np.ndarray) -> int:
    """Count the tested rows that were trained on, or give 0 if fresh rows would repeat as often.

    Where the columns have few values, a fresh row is about as likely to equal a training row as
    a training row is to equal another (Good and Turing).
    """
    seen, usual = np.isin(tested, trained), pd.Series(trained).duplicated(keep=False).mean()
    error = np.sqrt(usual * (1 / len(tested) + 2 / len(trained)))
    return int(seen.sum()) if seen.mean() - usual >= max(_LEAST_SHARE, 3 * error) else 0
