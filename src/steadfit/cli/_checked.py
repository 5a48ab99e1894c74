"""Reading back lists in which someone has filled in `checked`, and finding their rows again."""

from pathlib import Path

import numpy as np
import pandas as pd

from steadfit._data.checks import LIST_COLUMNS, as_written, with_draws
from steadfit._data.options import ReadOptions
from steadfit._data.table import read_table
from steadfit._errors import InputError, listing
from steadfit._report.inert import from_text_cells
from steadfit._report.suspects import fingerprint_text
from steadfit.cli._terminal import tell

_COLUMNS = ["row", "id", "fingerprint", *LIST_COLUMNS]
_MASK = 2**48 - 1  # A spreadsheet keeps 15 digits.


def fingerprints(frame: pd.DataFrame) -> np.ndarray:
    """A number for each row's cells, whatever the columns' order and the numbers' spelling."""
    total = np.zeros(len(frame), np.uint64)
    salts = pd.util.hash_array(frame.columns.to_numpy(object))
    for salt, (_, cells) in zip(salts, frame.items(), strict=True):
        # Arrays, as pandas takes a millisecond a column over the same steps on a Series.
        is_text = isinstance(cells.dtype, pd.StringDtype)
        try:
            plain = pd.to_numeric(cells.to_numpy(object, na_value=np.nan) if is_text else cells)
            plain = np.asarray(plain.astype(np.float32))
        except (ValueError, TypeError):
            plain = cells.astype(str).to_numpy(object, copy=True)
            plain[cells.isna().to_numpy()] = ""
        total += pd.util.hash_array(pd.util.hash_array(plain) ^ salt)
    return (total & _MASK).astype(np.int64)


def read_checked(
    path: Path, frame: pd.DataFrame, labels: pd.Series, ids: pd.Series | None, prints: np.ndarray
) -> pd.DataFrame:
    """Give a list under the data's own index. A row is matched for certain, or not at all."""
    table = read_list(path)
    filled = table["checked"].notna().to_numpy()
    if not filled.any():
        raise InputError(
            f"The 'checked' column of {path} is empty. Write the right label there for each row "
            "that you have looked at, also where the given label is right."
        )
    listed, places, key = match_list(table, frame, labels, ids, prints, path)
    n_found = int((filled & (places >= 0)).sum())
    tell(f"Using {n_found:,} checked labels from {path}, matched by {key}.")
    if lost := int(filled.sum()) - n_found:
        tell(f"Passed over {lost:,} checked rows of {path} that the data no longer have.")
    return with_draws(listed, labels)[places >= 0].set_axis(frame.index[places[places >= 0]])


def read_list(path: Path) -> pd.DataFrame:
    """Read a list as it is written, with any columns that someone has added."""
    table = read_table(path, ReadOptions(), verbatim=_COLUMNS, loosely=True, expected=_COLUMNS)
    if "checked" not in table.frame:
        raise InputError(f"{path} has no column 'checked'. Pass a filled-in suspects.csv.")
    return table.frame.reset_index(drop=True)


def match_list(
    table: pd.DataFrame,
    frame: pd.DataFrame,
    labels: pd.Series,
    ids: pd.Series | None,
    prints: np.ndarray,
    path: Path,
) -> tuple[pd.DataFrame, np.ndarray, str]:
    """Give a list with its labels spelt as in the data, its rows' positions, and their key."""
    listed = table.reindex(columns=_COLUMNS).apply(from_text_cells)
    for column in ("given", "checked"):
        listed[column] = as_written(listed[column], labels)
    places, key = _find(
        listed, frame, labels, ids, np.array(list(map(fingerprint_text, prints))), path
    )
    found = listed[listed["checked"].notna().to_numpy() & (places >= 0)]
    if (found.groupby(places[found.index])["checked"].nunique() > 1).any():
        raise InputError(f"{path} gives one {key} two different checked labels. Keep one of them.")
    return listed, places, key


def _find(
    listed: pd.DataFrame,
    frame: pd.DataFrame,
    labels: pd.Series,
    ids: pd.Series | None,
    prints: np.ndarray,
    path: Path,
) -> tuple[np.ndarray, str]:
    """Give each listed row's position or -1: by its id, or else its content, or else its number."""
    by_row = among(listed["row"], pd.Series(frame.index.map(str)))
    wanted = listed["fingerprint"].to_numpy()
    in_place = (by_row >= 0) & (prints[by_row] == wanted)
    by_content = np.where(in_place, by_row, among(listed["fingerprint"], pd.Series(prints)))
    if (by_id := _by_id(listed["id"], frame, ids)) is not None:
        # A spreadsheet may have turned one long id into another, which the content gives away.
        misled = (by_content >= 0) & ((by_id < 0) | (prints[by_id] != wanted))
        return np.where(misled, by_content, by_id), "id"
    if 2 * (by_content >= 0).sum() >= len(listed):
        return by_content, "content"
    remedy = "Pass the data that the list was made from, or use --id in both runs."
    if listed["fingerprint"].notna().any():
        raise InputError(
            f"Most rows of {path} are not in the data, or have changed since. {remedy}"
        )
    if listed["id"].notna().any() and (ids is None or ids.is_unique or (by_row < 0).any()):
        raise InputError(
            f"{path} lists the id {listing(listed['id'].dropna(), most=3)}, which the data do not "
            f"have. A spreadsheet may have respelt the ids. {remedy}"
        )
    if (by_row < 0).any():
        raise InputError(
            f"{path} lists the row {listing(listed['row'][by_row < 0])}, which the data do not "
            f"have. {remedy}"
        )
    now = labels.astype(object).fillna("").to_numpy()[by_row]
    moved = listed["given"].notna() & (listed["given"] != now) & (listed["checked"] != now)
    if moved.any():
        raise InputError(
            f"The label in row {listing(listed['row'][moved])} is not the one that {path} lists, "
            f"so the data have changed since. {remedy}"
        )
    return by_row, "row"


def _by_id(wanted: pd.Series, frame: pd.DataFrame, ids: pd.Series | None) -> np.ndarray | None:
    """Look in the --id column or, failing that, in a column that holds every one of the ids."""
    if wanted.isna().all():
        return None
    if ids is not None:
        places = among(as_written(wanted, ids), ids)
        return places if ids.dropna().is_unique and (places >= 0).any() else None
    holders = [cells for _, cells in frame.items() if wanted.dropna().isin(cells.astype(str)).all()]
    found = [among(wanted, cells.astype(str)) for cells in holders]
    found = [places for places in found if (places >= 0)[wanted.notna()].all()]
    return found[0] if len(found) == 1 else None


def among(wanted: pd.Series, keys: pd.Series) -> np.ndarray:
    """The position of each wanted key, or -1 if it is absent or occurs twice."""
    once = np.flatnonzero(keys.notna() & ~keys.duplicated(keep=False))
    places = pd.Index(keys.iloc[once], dtype=object).get_indexer(pd.Index(wanted, dtype=object))
    return np.append(once, -1)[places]
