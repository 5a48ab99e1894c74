"""Annotators' votes as a user passes them: a column an annotator, or a line a vote."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from steadfit._data.checks import as_written, is_no_answer, label_key
from steadfit._errors import InputError, listing
from steadfit._notes import note
from steadfit.noise.internal import Votes

LONG_COLUMNS = ["row", "annotator", "label"]
GIVEN = "(given label)"
_KEYS = ["row", "annotator", "worker", "worker_id", "task", "task_id"]  # No annotators' names.
_DERIVED = 0.99  # Short of 1, as a few labels may have been corrected since.


def as_long(votes: pd.DataFrame) -> pd.DataFrame | None:
    """Give votes with a line each under names in lower case; None if they are in wide form."""
    named = votes.rename(columns=lambda name: str(name).strip().casefold())
    return named if {"annotator", "label"} <= set(named) and named.columns.is_unique else None


def without_annotators(frame: pd.DataFrame, votes: Any) -> pd.DataFrame:
    """Drop the columns that hold votes: new rows will have none."""
    if not isinstance(votes, pd.DataFrame):
        return frame
    named = as_long(votes)
    names = votes.columns if named is None else named["annotator"].unique()
    if not (shared := [name for name in map(str, names) if name in frame]):
        return frame
    if len(shared) == frame.shape[1]:
        raise InputError("Every column of X holds votes. Add the columns to learn from.")
    note(f"The annotators' columns {listing(shared)} are no features.")
    return frame.drop(columns=shared)


def read_votes(votes: Any, y: pd.Series, index: pd.Index) -> pd.DataFrame:
    """Give a line a vote: its row's position, its annotator, and its label as y spells it."""
    if not isinstance(votes, pd.DataFrame):
        votes = _from_array(votes, index)
    named = as_long(votes)
    lines = _from_wide(votes, index) if named is None else _from_long(named, index)
    lines = _with_answers(lines.reset_index(drop=True), y)
    if lines.empty:
        raise InputError("There are no votes: every cell is blank. Fill some in, or pass none.")
    if twice := int(lines.duplicated(["row", "annotator"]).sum()):
        note(f"{twice:,} votes were followed by another of the same annotator, which was used.")
    return lines.drop_duplicates(["row", "annotator"], keep="last")


def with_given(lines: pd.DataFrame, y: pd.Series) -> pd.DataFrame:
    """Count the labels of the voted rows as one more annotator's, unless they come from the votes.

    A majority, a copy of one annotator or a random pick is among the votes in every row.
    """
    labels, rows = y.astype(object).where(y.notna(), None), lines["row"].to_numpy()
    among = pd.Series(lines["label"].to_numpy() == labels.to_numpy()[rows]).groupby(rows).any()
    among = among[y.notna().to_numpy()[among.index]]
    if among.sum() >= _DERIVED * len(among):
        return lines
    note(f"The labels are not always among the votes, so they count as the annotator {GIVEN!r}.")
    own = {"row": among.index, "annotator": GIVEN, "label": labels.to_numpy()[among.index]}
    return pd.concat([lines, pd.DataFrame(own)], ignore_index=True)


def with_winners(y: pd.Series, lines: pd.DataFrame) -> pd.Series:
    """Give each row that has no label the one with the strongest votes."""
    if not y[lines["row"].unique()].isna().any():
        return y
    names = pd.Index(sorted(lines["label"].unique(), key=str), dtype=object)
    winners = _as_votes(lines, names, len(y)).winners().numpy()
    found = pd.Series(names.to_numpy()[winners]).where(winners >= 0)
    return y.astype(object).where(y.notna(), found).infer_objects().convert_dtypes()


def class_votes(lines: pd.DataFrame, classes: np.ndarray, n_rows: int) -> Votes:
    """Turn the labels into class indices. One that is no row's label is no class."""
    names = pd.Index(classes, dtype=object)
    known = lines["label"].isin(names)
    strange = listing(lines["label"][~known].unique())
    if 2 * known.sum() < len(known):
        raise InputError(
            f"Most votes are for {strange}, and the labels are {listing(classes)}. Spell the "
            "classes alike in both, or pass the votes without the labels."
        )
    if not known.all():
        note(f"{(~known).sum():,} votes were passed over, as no row has their label: {strange}.")
    return _as_votes(lines[known], names, n_rows)


def _as_votes(lines: pd.DataFrame, labels: pd.Index, n_rows: int) -> Votes:
    """In one order, so that wide and long votes give the same model."""
    lines = lines.sort_values(["row", "annotator"])
    annotators, names = pd.factorize(lines["annotator"], sort=True)
    columns = lines["row"].to_numpy(), annotators, labels.get_indexer(lines["label"])
    return Votes(n_rows, tuple(names), *(torch.tensor(each).long() for each in columns))


def _from_array(votes: Any, index: pd.Index) -> pd.DataFrame:
    cells = np.asarray(votes, dtype=object)
    if cells.ndim != 2 or len(cells) != len(index):
        raise InputError(
            f"votes has the shape {cells.shape}. Give it a row for each of X's {len(index):,} "
            "and a column an annotator, or pass a DataFrame with row, annotator and label."
        )
    return pd.DataFrame(cells, index)


def _from_wide(votes: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    names = votes.columns.map(str)
    if names.has_duplicates:
        twice = listing(names[names.duplicated()].unique())
        raise InputError(f"The votes have more than one column named {twice}. Rename them.")
    in_order = votes.index.equals(index)
    if names.str.casefold().isin(_KEYS).any() or not (in_order or votes.index.is_unique):
        raise InputError(
            f"The votes have the columns {listing(names)}, which look like a line for each vote. "
            "Name those row, annotator and label; or give a line a row and a column an annotator."
        )
    places = np.arange(len(index)) if in_order else _places(votes.index, index)
    parts = [pd.DataFrame({"row": np.zeros(0, int), "annotator": "", "label": None})]
    for name, (_, cells) in zip(names, votes.items(), strict=True):
        filled = cells.notna().to_numpy() & (places >= 0)
        labels = cells[filled].to_numpy(object)
        parts.append(pd.DataFrame({"row": places[filled], "annotator": name, "label": labels}))
    return pd.concat(parts)


def _from_long(votes: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    if "row" not in votes:
        raise InputError("Votes with a line each need a column 'row', which holds X's index.")
    votes = votes[LONG_COLUMNS].dropna(subset="label")
    if lacking := int(votes.isna().any(axis=1).sum()):
        raise InputError(f"{lacking:,} votes have no row or no annotator. Fill those in.")
    places = _places(pd.Index(votes["row"].tolist()), index)
    return votes.assign(row=places, annotator=votes["annotator"].map(str))[places >= 0]


def _places(rows: pd.Index, index: pd.Index) -> np.ndarray:
    if not index.is_unique:
        raise InputError("X's index has repeats, so votes cannot be matched to it. Make it unique.")
    places = index.get_indexer(rows)
    if len(places) and (places < 0).all():
        raise InputError(
            f"The votes are for rows such as {listing(rows, most=3)}, and X's index holds "
            f"{listing(index, most=3)}. Name each row as X's index does, in the same type."
        )
    if (places < 0).any():
        gone = rows[places < 0].nunique()
        note(f"The votes on {gone:,} rows that are not in X were passed over.", caution=True)
    return places


def _with_answers(lines: pd.DataFrame, y: pd.Series) -> pd.DataFrame:
    """Spell each label in one way, and drop what stands for no vote."""
    try:
        codes, distinct = pd.factorize(lines["label"].astype(object))
    except TypeError:
        raise InputError("Some votes are lists or the like. Give each vote one label.") from None
    written = pd.Series(distinct, dtype=object)
    spelt = as_written(written, y)
    # Among the others the shortest spelling wins, as 1 over 1.0, and then the commonest.
    order = np.lexsort((-np.bincount(codes), spelt.map(str).map(len)))
    others = spelt.iloc[order][lambda each: ~each.isin(y)]
    first = dict(zip(others.map(label_key)[::-1], others[::-1], strict=True))
    spelt[others.index] = [first[label_key(each)] for each in others]
    blank = is_no_answer(spelt, y)
    if (minus := spelt.map(str).isin(["-1", "-1.0"]) & ~spelt.isin(y)).any():
        if y.notna().any():  # As Snorkel and its like write it.
            blank |= minus
        elif spelt.map(str).isin(["0", "0.0"]).any():
            note("Votes of -1 count as a class. If they mean no vote, blank them.", caution=True)
    if (marked := blank & (written.map(str).str.strip() != "")).any():
        note(f"{listing(written[marked])} among the votes counts as no vote.")
    if (respelt := ~blank & (spelt != written)).any():
        note(f"Votes for {listing(written[respelt])} count for {listing(spelt[respelt])}.")
    return lines.assign(label=spelt.to_numpy()[codes])[~blank.to_numpy()[codes]]
