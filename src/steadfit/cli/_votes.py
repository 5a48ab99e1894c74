"""Finding the votes that --votes names: columns of the data, or a file of their own."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from steadfit._data.cells import TEXT, columns_called
from steadfit._data.checks import as_written
from steadfit._data.options import ReadOptions
from steadfit._data.table import read_table
from steadfit._data.votes import LONG_COLUMNS, as_long, read_votes, with_given, with_winners
from steadfit._errors import InputError, listing
from steadfit._notes import collecting_notes
from steadfit.cli._checked import among
from steadfit.cli._terminal import tell


def vote_columns(votes: str | None) -> list[str]:
    """The columns that the flag names; none if it names a file."""
    if votes is None or os.path.isfile(votes):
        return []
    return list(dict.fromkeys(filter(None, map(str.strip, votes.split(",")))))


def find_votes(
    votes: str, frame: pd.DataFrame, labels: pd.Series, id_column: str | None
) -> tuple[pd.DataFrame, pd.Series]:
    """Give a line for each vote, and the labels with each blank one filled in by its votes."""
    names, y = vote_columns(votes), labels.reset_index(drop=True)
    table = frame[names] if names else _read_file(Path(votes), frame, id_column)
    with collecting_notes() as notes:
        lines = read_votes(table, y, frame.index)
    tell(*(f"Warning: {text}" if caution else text for text, caution in notes.items()))
    tell(f"Using {len(lines):,} votes, of {listing(lines['annotator'].unique())}.")
    with collecting_notes():  # The fit finds the same winners, and says how.
        filled = with_winners(y, with_given(lines, y)).astype(TEXT).set_axis(frame.index)
    return lines.assign(row=frame.index[lines["row"]]), filled


def _read_file(path: Path, frame: pd.DataFrame, id_column: str | None) -> pd.DataFrame:
    """Give the votes, wide or long, under the index of the data."""
    keys = [*filter(None, [id_column]), "id", "row"]
    # Its header first, as every column is to stay as written.
    names = list(read_table(path, ReadOptions(), expected=[*keys, *LONG_COLUMNS]).frame)
    table, notes = read_table(path, ReadOptions(), verbatim=names)
    tell(*notes)
    found = {name: own[0] for name, own in columns_called(keys, table.columns).items() if own}
    key = next((name for name in (keys if id_column else ["row"]) if name in found), None)
    if key is None:
        keyed = found or any(table[name].is_unique for name in table)
        if keyed or as_long(table) is not None or len(table) != len(frame):
            raise InputError(
                f"{path} cannot be matched to the data. Give both a column that names each row, "
                f"and pass that as --id; or give {path.name} a column 'row'."
            )
        tell(f"The {len(table):,} lines of {path} are taken in the order of the data's rows.")
        places = np.arange(len(table))
    elif key == "row" and key != id_column:
        places = _by_number(table[found[key]], frame, path)
    else:
        places = _by_id(table[found[key]], frame[id_column], path)
    table = table.drop(columns=list(dict.fromkeys(found.values())))[places >= 0]
    rows = frame.index[places[places >= 0]]
    named = as_long(table)
    return table.set_axis(rows) if named is None else named.assign(row=rows)


def _by_id(wanted: pd.Series, ids: pd.Series, path: Path) -> np.ndarray:
    if not ids.dropna().is_unique:
        raise InputError(f"The column {ids.name!r} has repeats, so {path} cannot be matched to it.")
    places = among(as_written(wanted, ids), ids)
    if (places < 0).all():
        raise InputError(
            f"{path} names rows such as {listing(wanted, most=3)}, and the column {ids.name!r} has "
            "none of them. Pass the data that were voted on."
        )
    if (places < 0).any():
        tell(f"Passed over {(places < 0).sum():,} lines of {path} whose ids the data lack.")
    return places


def _by_number(wanted: pd.Series, frame: pd.DataFrame, path: Path) -> np.ndarray:
    """Rows are counted in several ways, and a wrong one would put every vote on a neighbour."""
    numbers, count = pd.to_numeric(wanted, errors="coerce"), pd.RangeIndex(len(frame))
    if (odd := wanted[~(numbers % 1 == 0)].fillna("")).size:
        raise InputError(
            f"In line {odd.index[0]} of {path}, 'row' holds {listing(odd[:1])}. Write a row's "
            "number there, or remove the line."
        )
    ways = {"from 0": count, "from 1": count + 1, "as a spreadsheet does": frame.index}
    fitting: dict[bytes, tuple[str, np.ndarray]] = {}
    for way, index in ways.items():
        if ((places := index.get_indexer(numbers)) >= 0).all():
            fitting.setdefault(places.tobytes(), (way, places))
    if len(fitting) != 1:
        cause = " or ".join(way for way, _ in fitting.values())
        cause = f"could count {cause}" if fitting else f"does not fit {len(frame):,} rows"
        raise InputError(
            f"The column 'row' of {path} {cause}. Give it and the data a column that names each "
            "row, and pass that as --id; or add lines with no label for the first and last rows."
        )
    ((way, places),) = fitting.values()
    tell(f"The column 'row' of {path} counts the rows {way}.")
    return places
