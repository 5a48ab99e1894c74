"""Joining a file of rows with true labels to the data."""

import pandas as pd

from steadfit._data.dialect import attached_dialect
from steadfit._data.features import select_columns
from steadfit._data.images import IMAGE_SUFFIXES
from steadfit._errors import InputError, listing
from steadfit.cli._options import Columns


def is_images(cells: pd.Series) -> bool:
    """Tell whether a column holds the paths of images."""
    first = cells.dropna()[:20]
    return len(first) > 0 and all(str(cell).lower().endswith(IMAGE_SUFFIXES) for cell in first)


def with_trusted(
    data: pd.DataFrame, columns: Columns, trusted: pd.DataFrame, voted: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give all rows, the trusted ones with no given label, and their labels as a list of checks."""
    ours, theirs = attached_dialect(data), attached_dialect(trusted)
    optional = {columns.id, columns.group, *columns.ignore, *columns.checked, *voted} - set(trusted)
    needed = [name for name in data if name not in optional]
    try:
        trusted = select_columns(trusted, needed)
    except InputError as error:
        raise InputError(f"{columns.trusted} must have the columns of the data. {error}") from None
    marked = {*theirs.decimals, *theirs.doubts}
    unlike = [
        name
        for name in needed
        if name in marked and theirs.decimal(name) not in (None, ours.decimal(name) or ".")
    ]
    unlike += [
        name
        for name, order in theirs.date_orders.items()
        if ours.date_order(name) not in (None, order)
    ]
    if unlike:
        raise InputError(
            f"{columns.trusted} writes the numbers or dates of {listing(unlike)} otherwise than "
            "the data do. Save both files the same way."
        )
    trusted = trusted.dropna(subset=columns.target).rename(index=lambda row: f"trusted {row}")
    for name in filter(lambda name: is_images(trusted[name]), needed):
        trusted[name] = trusted[name].map(theirs.path, na_action="ignore")
    rows = pd.concat([data, trusted.drop(columns=columns.target)])
    return ours.attach(rows), trusted[columns.target].to_frame("checked")
