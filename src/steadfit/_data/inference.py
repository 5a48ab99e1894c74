"""Deciding what a column holds, or why it is of no use."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from steadfit._data.cells import arrow_text, cell_text, distinct, sample
from steadfit._data.columns import CALENDAR_PARTS, Column, encode_numbers, level, typed_numbers
from steadfit._data.dates import DATE_ORDERS, parse_dates, parse_serials
from steadfit._data.dialect import Dialect
from steadfit._data.images import IMAGE_SUFFIXES
from steadfit._data.numbers import (
    BOOLEANS,
    GAP_WORDS,
    parse_numbers,
    plain_columns,
    plain_numbers,
    shared_unit,
    without_unit,
)

EMPTY = "empty"
BINARY = "binary data (save pictures as files, and give their paths)"
CONSTANT = "the same in every row"
IDENTIFIER = "an ID or row number, by the look of it"

MAX_LEVELS = 254  # With a code for the rare ones and one for a gap, a category fits in a byte.
_SAMPLE = 1000  # Cells that decide a column's type, so that the time does not grow with rows.
_MOST = 0.9  # The share of cells that makes a column numbers, dates or images.
_FEW_ROWS = 20  # With fewer, being all different says nothing.

_GRADE = re.compile(r"[<>]=? ?[0-9]+|[0-9]+ ?\+")
_GENERATED_NAME = re.compile(r"(x|column |feature_?)?\d+")
_ID_NAME = re.compile(
    r"(.* )?(id|idx|uuid|guid|#)|id .*|index|key|no|nr|row|unnamed 0|(row|case|record|sample|"
    r"serial|order|invoice|ticket|account|customer|patient|user) ?(id|no|nr|num|number)"
)
# Scripts written without spaces count a word for each character.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")


def infer_columns(frame: pd.DataFrame, dialect: Dialect) -> Iterator[tuple[str, Column | str]]:
    """Give each column's name with its type, or with the reason to leave it out."""
    quick = plain_columns(frame, [n for n in frame if dialect.reads_points(dialect.decimal(n))])
    for name in frame:
        if name in quick:
            yield name, _plain_column(name, quick[name], dialect)
        else:
            yield name, _infer_column(name, frame[name], dialect)


def _plain_column(name: str, values: np.ndarray, dialect: Dialect) -> Column | str:
    return _useless(name, values) or Column(name, "number", separator=dialect.separator)


def _infer_column(name: str, cells: pd.Series, dialect: Dialect) -> Column | str:
    if cells.dtype.kind == "M":
        return _date_column(name, cells, dialect)
    if (values := typed_numbers(cells)) is not None:
        column = Column(name, "boolean" if cells.dtype.kind == "b" else "number")
        return _useless(name, values) or column
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return _text_column(name, *distinct(cells))
    if cells.dtype == object and _is_binary(cells):
        return BINARY
    values = plain_numbers(cells) if dialect.reads_points(dialect.decimal(name)) else None
    if values is not None and not _is_padded(cells):
        return _plain_column(name, values, dialect)
    return _written_column(name, cells, dialect)


def _is_binary(cells: pd.Series) -> bool:
    """Whether the cells are bytes that are not text, such as pictures or digests."""
    data = [cell for cell in sample(cells, 100) if isinstance(cell, bytes)]
    return 2 * sum("\ufffd" in cell_text(cell[:1000])[:-1] for cell in data) > len(data)


def _is_padded(cells: pd.Series) -> bool:
    first = arrow_text(cells)[:_SAMPLE].to_pylist()
    return re.search("\n0[0-9]", "\n" + "\n".join(filter(None, first))) is not None


def _written_column(name: str, cells: pd.Series, dialect: Dialect) -> Column | str:
    """Try each reading on a sample of the cells."""
    codes, texts = distinct(sample(cells, _SAMPLE))
    if len(texts) < 2:
        codes, texts = distinct(cells)
    whole = len(codes) == len(cells)
    if whole and not _are_answers(texts) and not re.search(r"[\d.]|inf", " ".join(texts), re.I):
        return _text_column(name, codes, texts)  # Mere words, as in a wide table of genotypes.
    weights = np.bincount(codes[codes >= 0]) * [text.lower() not in GAP_WORDS for text in texts]

    def mostly(readable: np.ndarray) -> bool:
        """One stray value among several good ones is a slip, however short the column."""
        slip = weights[~readable].sum() == 1 and readable.sum() >= 4
        return bool(slip or weights[readable].sum() >= _MOST * weights.sum() > 0)

    if _are_answers(texts) and _are_answers(distinct(cells)[1]):
        return _number_column(Column(name, "boolean"), cells, dialect)
    unit = shared_unit(texts)
    numeric = ~np.isnan(parse_numbers(without_unit(texts, unit), "."))
    dated = [~np.isnan(parse_dates(texts, order)) for order in DATE_ORDERS if not numeric.all()]
    dated = [dates for dates in dated if (dates & ~numeric).any()]
    if any(mostly(dates | ~np.isnan(parse_serials(texts))) for dates in dated):
        return _date_column(name, cells, dialect)
    if mostly(numeric) and not _are_codes(texts, numeric, int((codes >= 0).sum())):
        comma = dialect.decimal(name) == ","
        column = Column(name, "number", unit=unit, decimal_comma=comma, separator=dialect.separator)
        return _number_column(column, cells, dialect)
    if mostly(np.array([text.lower().endswith(IMAGE_SUFFIXES) for text in texts], bool)):
        if any(os.path.isfile(dialect.path(text)) for text in texts):
            return Column(name, "image")
        return f"names images that were not found, such as {dialect.path(texts[0])}"
    return _text_column(name, *distinct(cells))


def _are_answers(texts: list[str]) -> bool:
    """Whether the cells say yes and no, each in one way: `f` beside `n` is something else."""
    words = set(map(str.lower, texts))
    if not words <= BOOLEANS.keys():
        return False
    spellings = {(BOOLEANS[word], word[0]) for word in words}
    return sorted(value for value, _ in spellings) == [0, 1]


def _are_codes(texts: list[str], numeric: np.ndarray, rows: int) -> bool:
    """Whether recurring whole numbers are names: padded with zeros, or beside the likes of `3+`."""
    if len(texts) > max(rows / 2, _FEW_ROWS) or re.search("[0-9][.,][0-9]", " ".join(texts)):
        return False
    graded = len(texts) <= 12 and any(map(_GRADE.fullmatch, compress(texts, ~numeric)))
    return graded or any(re.fullmatch("0[0-9]+", text) for text in texts)


def _number_column(column: Column, cells: pd.Series, dialect: Dialect) -> Column | str:
    return _useless(column.name, encode_numbers(column, cells, dialect, Counter())[:, 0]) or column


def _date_column(name: str, cells: pd.Series, dialect: Dialect) -> Column | str:
    column = Column(name, "date", parts=CALENDAR_PARTS, date_order=dialect.date_order(name))
    stamps, *parts = encode_numbers(column, cells, dialect, Counter()).T
    varied = [
        part
        for part, values in zip(CALENDAR_PARTS, parts, strict=True)
        if not _uniform(values[~np.isnan(stamps)])
    ]
    return _uniform(stamps) or replace(column, parts=tuple(varied))


def _uniform(values: np.ndarray) -> str | None:
    """A column with one value and some gaps is not uniform: the gaps may be what counts."""
    for part in (values[:100], values):  # The first rows nearly always settle it.
        finite = np.isfinite(part)
        if finite.any() and (part != part[0]).any():
            return None
    return CONSTANT if finite.any() else EMPTY


def _useless(name: str, values: np.ndarray) -> str | None:
    """Whole numbers are an ID only if the name says so, or if they count the rows."""
    if reason := _uniform(values):
        return reason
    if _named_as_id(name):
        finite = values[np.isfinite(values)]
        if (finite % 1 == 0).all() and len(np.unique(finite)) > _MOST * len(values):
            return IDENTIFIER
    enough = 100 if _GENERATED_NAME.fullmatch(name) else _FEW_ROWS
    if len(values) >= enough and values[0] in (0, 1) and values[1] == values[0] + 1:
        return IDENTIFIER if (values == values[0] + np.arange(len(values))).all() else None
    return None


def _named_as_id(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z#])|[\W_](?<!#)", " ", name).lower().split()
    return _ID_NAME.fullmatch(" ".join(words)) is not None


def _text_column(name: str, codes: np.ndarray, texts: list[str]) -> Column | str:
    """Tell categories, free text and IDs apart by how long the cells are and how they recur."""
    filled = int((codes >= 0).sum())
    if filled == 0:
        return EMPTY
    if len(texts) == 1 and filled == len(codes):
        return CONSTANT
    variety = len(texts) / filled
    if filled >= 0.05 * len(codes):  # Else all there is to learn is whether the cell is filled.
        some = texts[:: -(-len(texts) // 200)]
        words = np.mean([len(_WORD.findall(text[:500])) for text in some])
        if words >= 2.5 and (len(texts) > MAX_LEVELS or (variety > 0.3 and len(texts) > 3)):
            return Column(name, "text")
        if _named_as_id(name) and variety > (0.8 if len(texts) > MAX_LEVELS else 0.5):
            return IDENTIFIER
        enough = 100 if _GENERATED_NAME.fullmatch(name) else _FEW_ROWS
        if filled >= enough and variety > 0.95:
            return IDENTIFIER
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(codes[codes >= 0]).tolist(), strict=True):
        counts[level(text)] += count
    ranked = sorted(counts, key=lambda text: (-counts[text], text))
    least = 1 if len(ranked) <= 32 else 3
    own = min(MAX_LEVELS, sum(count >= least for count in counts.values()))
    return Column(name, "category", tuple(sorted(ranked[:own])), tuple(sorted(ranked[own:])))
