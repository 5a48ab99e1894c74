"""Signs that the target is not what the user thinks it is."""

import re
import unicodedata
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from steadfit._data.cells import TEXT, as_text, distinct
from steadfit._data.columns import Column, encode_numbers, quick_numbers
from steadfit._data.dialect import dialect_of
from steadfit._data.numbers import parse_numbers
from steadfit._errors import listing

_ROWS = 2000  # A sample, so that looking for leaks costs the same on any table.
_LEAST_ROWS = 30  # With fewer, a column can match the labels by chance.
_MOST_COLUMNS = 1000  # Looked at for votes, so that a wide table is not held up.
_ANNOTATOR = re.compile(r"(?i)annot|rater|worker|labell?er|coder|judge|(?<![a-z])(vote|label)")
_COMMON = r"-?[\d.]+|[ynft]|yes|no|true|false|low|medium|high|good|bad"


def _label_texts(labels: Any) -> pd.Series:
    """The labels as text, with their spaces kept."""
    labels = pd.Series(labels).reset_index(drop=True)
    return labels.astype(TEXT) if labels.dtype.kind == "O" else as_text(labels)


def looks_continuous(labels: Any) -> bool:
    """Whether the labels are numbers with so many values that they look like measurements.

    Examples:
        >>> looks_continuous([0.5, 1.0, 1.5] * 10), looks_continuous([0.31, 1.7, 2.25, 0.9])
        (False, True)
    """
    texts = _label_texts(labels).dropna()
    values = parse_numbers(texts.unique().tolist(), ".")
    numbers = values[np.isfinite(values)]
    if len(numbers) < max(3, 0.9 * len(values)):
        return False
    if (numbers % 1 == 0).all():
        return len(numbers) > max(50, len(texts) / 4)
    return len(numbers) > min(30, len(texts) / 2)


def label_notes(frame: pd.DataFrame, labels: Any, types: list[Column]) -> list[str]:
    """Point out near-identical labels, and columns that give the target away.

    Args:
        frame: The feature columns.
        labels: One for each row, in the same order; missing for unlabelled rows.
        types: What the columns hold.
    """
    texts = _label_texts(labels)
    spellings: dict[str, list[str]] = {}
    for label in texts.dropna().unique().tolist():
        key = "".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        spellings.setdefault(key, []).append(label)
    notes = [
        f"The labels {listing(sorted(group))} differ only by case, spacing or a final dot, and "
        "count as different classes. If they are one class, spell them alike."
        for group in spellings.values()
        if len(group) > 1
    ]
    rows = np.flatnonzero(texts.notna())
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_ROWS])
    classes = texts.iloc[rows].factorize()[0]
    if len(rows) < _LEAST_ROWS or classes.max() == 0:
        return notes
    dialect, some = dialect_of(frame), frame if len(rows) == len(frame) else frame.iloc[rows]
    # Not a common seed: made-up labels may have been drawn from the very same numbers.
    ties = np.random.default_rng(0x57EADF17).random(len(rows))
    quick = quick_numbers(types, some, dialect)

    def values(column: Column) -> np.ndarray:
        """A column as floats if it has an order, and else as integer codes."""
        if column.name in quick:
            return quick[column.name]
        if column.number_names:
            return encode_numbers(column, some[column.name], dialect, Counter())[:, 0]
        return distinct(some[column.name])[0]

    leaks = [column.name for column in types if _gives_away(values(column), classes, ties)]
    voters = [name for name in some.columns[:_MOST_COLUMNS] if name not in leaks]
    if voters := [name for name in voters if _looks_like_votes(some[name], texts.iloc[rows])]:
        notes.append(
            f"{listing(voters)} may hold annotators' labels, and counts as a feature. If new rows "
            "will not have it, pass it as votes (--votes) or leave it out (--ignore)."
        )
    if leaks:
        notes.append(
            f"The label can be read off {'each of ' * (len(leaks) > 1)}{listing(leaks)} almost "
            "without error. If that is not known at prediction time, leave it out (--ignore)."
        )
    return notes


def _looks_like_votes(cells: pd.Series, labels: pd.Series) -> bool:
    """Whether a column holds the classes' names, and agrees with the labels beyond chance.

    Any feature may hold numbers, or yes and no, so then its own name must say that it labels.
    """
    named = _ANNOTATOR.search(str(cells.name)) is not None
    if not named and cells.dtype.kind != "O":
        return False
    said = _label_texts(cells).str.strip().str.removesuffix(".0").dropna()
    labels = labels.reset_index(drop=True).str.removesuffix(".0")[said.index]
    known = said.isin(labels.unique())
    said, labels = said[known], labels[known]
    if len(said) < _LEAST_ROWS or known.mean() < 0.5:
        return False
    chance = said.map(labels.value_counts(normalize=True)).mean()
    is_common = said.drop_duplicates().str.fullmatch(_COMMON, case=False).all()
    return (named or not is_common) and (said == labels).mean() - chance > 0.2 * (1 - chance)


def _gives_away(values: np.ndarray, classes: np.ndarray, ties: np.ndarray) -> bool:
    """Whether a row's neighbour in this column alone nearly always has its label.

    Ties are shuffled, so that a file sorted by class does not make every column look telling.
    """
    order = np.lexsort((ties, values))
    values, classes = values[order], classes[order]
    wrong = classes[1:] != classes[:-1]
    if values.dtype.kind == "i":  # Categories have no neighbours but their equals.
        equal = values[1:] == values[:-1]
        if equal.mean() < 0.5:
            return False
        errors = wrong[equal].sum()
    else:
        errors = wrong.sum() - classes.max()  # Each class has to begin somewhere.
    by_chance = len(classes) * (1 - ((np.bincount(classes) / len(classes)) ** 2).sum())
    return bool(by_chance - classes.max() >= 10 and errors <= 0.02 * by_chance)
