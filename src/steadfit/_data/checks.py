"""What people found when they checked rows: a label a row, or filled-in lists."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from steadfit._data.classes import as_column
from steadfit._errors import InputError, listing
from steadfit._notes import note
from steadfit.noise.internal import Draw
from steadfit.objectives.internal import as_number

LIST_COLUMNS = ["given", "checked", "reason", "round"]
_DRAWS = {"sample": Draw.SAMPLE, "random": Draw.SAMPLE, "suspect": Draw.SUSPECT}
_NO_ANSWER = {"", "?", "??", "???", "-", "skip", "skipped", "unsure", "not sure", "unclear", "n/a"}
_NO_ANSWER |= {"abstain"}
_MOST_CHANGED = 0.1  # Of the listed labels. If more differ, the list is of other rows.


class Checks(NamedTuple):
    """One entry for each row that was passed in.

    Attributes:
        given: The label that the row had when it was listed, which its source may have corrected.
        checked: Its true label, or missing.
        drawn: Its `Draw`.
        rounds: The list that asked for it.
    """

    given: pd.Series
    checked: pd.Series
    drawn: np.ndarray
    rounds: np.ndarray


def read_checks(checked: Any, y: pd.Series, index: pd.Index) -> Checks:
    """Take a label a row by position, or a list with the index of X; `y` is by position."""
    drawn, rounds = np.zeros((2, len(y)), dtype=np.int64)
    if checked is None:
        return Checks(y, pd.Series(None, y.index, dtype=object), drawn, rounds)
    if not isinstance(checked, pd.DataFrame):
        return Checks(y, _answers(as_column(checked, len(y), "checked"), y), drawn, rounds)
    listed = _placed(with_draws(checked, y), index)
    now, then = y[listed.index].astype(object), as_written(listed["given"], y)
    changed = then.notna() & (then != now)
    if (changed & (listed["checked"] != now)).sum() > _MOST_CHANGED * len(listed):
        raise InputError(
            "The labels that the list of checks shows as given are not those of the same rows now, "
            "so the rows have been sorted or renumbered. Pass the data that it was drawn from."
        )
    listed = listed.assign(given=then.where(changed & (listed["checked"] == now) & then.isin(y)))
    listed = listed.dropna(subset="checked")
    if (listed.groupby(level=0)["checked"].nunique() > 1).any():
        note("Some rows were checked twice, with different answers. The later one was used.")
    by_row = listed.groupby(level=0)[["given", "checked"]].last()
    # A row counts in the first round that asked for it, and as sampled if it was both.
    first = listed.sort_values(["round", "drawn"], ascending=[True, False], kind="stable")
    first = first[first["drawn"] > 0].groupby(level=0).first()
    drawn[first.index], rounds[first.index] = first["drawn"], first["round"]
    if len(restored := by_row["given"].dropna()):
        y = y.copy()
        y[restored.index] = restored.tolist()
    return Checks(y, by_row["checked"].reindex(y.index), drawn, rounds)


def with_draws(listed: pd.DataFrame, y: pd.Series) -> pd.DataFrame:
    """Give one list the columns given, checked, reason and round, whatever it had of them."""
    listed = listed.rename(columns=lambda name: str(name).strip().casefold())
    if "checked" not in listed or listed.columns.duplicated().any():
        raise InputError("A list of checks needs one column 'checked'. Pass a filled-in list.")
    listed = listed.reindex(columns=LIST_COLUMNS).astype(object)
    listed["checked"] = _answers(listed["checked"], y)
    reason, number = listed["reason"], pd.to_numeric(listed["round"], errors="coerce")
    # Without rounds, the sample was drawn among the rows that were not listed as suspects. It
    # then speaks for all rows only if every suspect was checked.
    unnumbered = number.isna() & (reason.map(_DRAWS) == Draw.SAMPLE)
    if (number.isna() & (reason == "suspect") & listed["checked"].isna()).any():
        reason = reason.mask(unnumbered)
    return listed.assign(reason=reason, round=number.fillna(unnumbered.astype(int)).astype(int))


def as_written(cells: pd.Series, known: pd.Series) -> pd.Series:
    """Undo a respelling, such as 007 as 7 or true as TRUE, where that is certain.

    Examples:
        >>> as_written(pd.Series(["7", "On  time"]), pd.Series(["007", "on time"])).tolist()
        ['007', 'on time']
    """
    names = pd.Series(known.dropna().unique()).astype(object)
    cells = cells.astype(object)
    if not (strange := cells.notna() & ~cells.isin(names)).any():
        return cells
    keys = names.map(label_key)
    certain = {
        key: name
        for key, name, twice in zip(keys, names, keys.duplicated(keep=False), strict=True)
        if not twice
    }
    found = [
        certain.get(label_key(cell), cell) if odd else cell
        for cell, odd in zip(cells, strange, strict=True)
    ]
    return pd.Series(found, cells.index, dtype=object)


def label_key(cell: object) -> float | str:
    """What all spellings of a label have in common."""
    number = as_number(text := " ".join(str(cell).split()))
    return text.casefold() if number is None or number != number else number


def is_no_answer(cells: pd.Series, y: pd.Series) -> pd.Series:
    """Mark the cells that say so in words, unless those are a class."""
    return cells.notna() & cells.map(label_key).isin(_NO_ANSWER) & ~cells.isin(y.dropna().unique())


def _answers(cells: pd.Series, y: pd.Series) -> pd.Series:
    """Blank what is no answer."""
    cells = as_written(cells, y)
    texts, open_rows = cells.map(label_key), is_no_answer(cells, y)
    if (skipped := open_rows & (texts != "")).any():
        note(
            f"{skipped.sum():,} rows marked {listing(texts[skipped].unique())} count as unchecked."
        )
    return cells.mask(open_rows)


def _placed(listed: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    """Index a list by the positions of its rows."""
    if not index.is_unique:
        raise InputError(
            "X's index has repeats, so a list of checks cannot be matched to it. Make it "
            "unique, and draw the list again."
        )
    places = index.get_indexer(listed.index)
    gone = (places < 0) & listed["checked"].notna().to_numpy()
    if len(listed) and (places < 0).all():
        raise InputError(
            "No row of the list of checks is in X's index. Pass the X that it was drawn from."
        )
    if gone.any():
        note(f"{gone.sum():,} checked rows are no longer in the data, and were passed over.")
    drawn = listed["reason"].map(_DRAWS).fillna(Draw.UNRECORDED).astype(int)
    return listed.assign(drawn=drawn).set_axis(places)[places >= 0]
