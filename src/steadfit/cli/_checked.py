"""Reading back a list of suspects in which someone has filled in the `checked` column."""

from pathlib import Path

import pandas as pd

from steadfit._data.options import ReadOptions
from steadfit._data.table import read_table
from steadfit._errors import InputError, listing
from steadfit._report.inert import from_text_cells
from steadfit.cli._terminal import tell
from steadfit.objectives.internal import as_number

_COLUMNS = ["row", "id", "given", "checked"]


def read_checked(path: Path, labels: pd.Series, ids: pd.Series | None) -> pd.Series:
    """Give the trusted label of each row of the data, or nothing where none was filled in.

    Rows are found by id if both files have unique ids, so the data may have been sorted since.
    Otherwise they are found by number, and their given labels must still be the same.
    """
    listed = read_table(path, ReadOptions(), verbatim=_COLUMNS).frame
    if "checked" not in listed:
        raise InputError(f"{path} has no column 'checked'. Pass a filled-in suspects.csv.")
    listed = listed.reindex(columns=_COLUMNS).dropna(subset="checked").astype("str")
    if listed.empty:
        raise InputError(
            f"The 'checked' column of {path} is empty. Write the right label there for each row "
            "that you have looked at, also where the given label is right."
        )
    listed = listed.apply(from_text_cells)
    for column in ("given", "checked"):
        listed[column] = _as_written(listed[column], labels)
    by_id = ids is not None and ids.is_unique and listed["id"].notna().all()
    key = "id" if by_id else "row"
    keys = ids if by_id else pd.Series(labels.index.astype("str"), labels.index)
    listed[key] = _as_written(listed[key], keys)
    places = pd.Index(keys).get_indexer(listed[key])
    if (places < 0).any():
        raise InputError(
            f"{path} lists the {key} {listing(listed[key][places < 0])}, which the data do not "
            "have. Pass the data and the --id that the list was made from."
        )
    if (listed.groupby(key)["checked"].nunique() > 1).any():
        raise InputError(f"{path} gives one {key} two different checked labels. Keep one of them.")
    now = labels.to_numpy()[places]
    moved = listed["given"].notna() & (listed["given"] != now) & (listed["checked"] != now)
    if not by_id and moved.any():
        raise InputError(
            f"The label in row {listing(listed['row'][moved])} is not the one that {path} lists, "
            "so the data have changed since. Pass the same data, or use --id in both runs."
        )
    checked = pd.Series(None, labels.index, dtype=object)
    checked.iloc[places] = listed["checked"].to_numpy()
    tell(f"Using {checked.notna().sum():,} checked labels from {path}, matched by {key}.")
    return checked


def _as_written(cells: pd.Series, known: pd.Series) -> pd.Series:
    """Undo a spreadsheet's respelling, such as 007 to 7 or true to TRUE, where that is certain."""

    def essence(text: str) -> float | str:
        number = as_number(text)
        return text.casefold() if number is None or number != number else number

    names = pd.Series(known.dropna().unique())
    strange = cells.notna() & ~cells.isin(names)
    if not strange.any():
        return cells
    essences = names.map(essence)
    certain = dict(zip(essences, names.mask(essences.duplicated(keep=False)), strict=True))
    return cells.mask(strange, cells[strange].map(essence).map(certain)).fillna(cells)
