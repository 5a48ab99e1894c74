"""Numbers and yes/no answers as people write them.

Most cells have one reading whatever the convention: `1,5`, `1.5`, `1.234,5`, `1,234,567`. Only
those like `1,234` need to know the decimal mark.
"""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit._data.cells import MISSING_MARKS, NULL, arrow_text

_TRUE = ("true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "vero", "waar")
_FALSE = ("false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "onwaar", "nee")
BOOLEANS = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)
# Words that fill a gap among numbers or dates, but are answers among categories.
GAP_WORDS = frozenset({"none", "nil", "missing", "unknown", "n.d.", "k.a."})

# These patterns are written to mean the same in Python and in Arrow.
PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
AMBIGUOUS = r"[^0-9]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]*"
_PLAIN, _AMBIGUOUS = re.compile(PLAIN), re.compile(AMBIGUOUS)
_GAPS = pc.SetLookupOptions(
    pa.array([*MISSING_MARKS, *map(str.upper, MISSING_MARKS)], pa.large_string())
)
_CURRENCY = r"(?:[$€£¥₹₩₽₺]|R\$|US\$|USD|EUR|GBP|CHF|kr\.?|zł)"
_DRESSED = re.compile(
    rf"(?P<before>[-+]?) ?{_CURRENCY}? ?(?P<sign>[-+]?)(?P<digits>[0-9.,][0-9., ]*?)"
    rf"(?P<power>[eE][-+]?[0-9]{{1,3}})? ?(?:(?P<percent>%)|{_CURRENCY})?(?P<after>-?)"
)
_GROUPED = r"[1-9][0-9]{{0,2}}(?:[{0}][0-9]{{2}})*(?:[{0}][0-9]{{3}})+"
_FORMS = {
    ".": re.compile(rf"(?:[0-9]*|{_GROUPED.format(', ')})(?:\.[0-9]*)?"),
    ",": re.compile(rf"(?:[0-9]*|{_GROUPED.format('. ')})(?:,[0-9]+)?"),
}
_CLOCK = re.compile(
    r"(?:(-?[0-9]{1,9}) days?,? \+?)?([0-9]{1,6}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?"
    r"(?: ?([AaPp])[Mm])?"
)
# In the format of a time of day, Excel holds a day or more as a date in 1900, a leap year to it.
_LONG_CLOCK = re.compile(r"1900-(0[1-9]|1[0-2])-([0-3][0-9])(?: ([0-9:.]+))?")
_LOOKALIKES = str.maketrans("\u2212\u2013\xa0\u2009\u202f\u2019'", "--     ") | {
    0xFEE0 + code: code
    for code in range(0x21, 0x7F)  # Full-width forms.
}
_WITH_UNIT = re.compile(r"(.*[0-9])\s*((?:°|[^\W\d_])[^\s0-9]{0,9})")


def _readings(text: str) -> dict[str, float]:
    """The value of a cell under each decimal mark that can read it."""
    text = text.translate(_LOOKALIKES)
    if text.startswith("(") and text.endswith(")"):  # An accountant's minus.
        text = "-" + text[1:-1]
    match = _DRESSED.fullmatch(text) if len(text) < 64 else None
    if not match or match["digits"] == ".":
        return {}
    signs = match["before"] + match["sign"] + match["after"]
    power = int((match["power"] or "e0")[1:]) - (2 if match["percent"] else 0)
    readings = {}
    for mark, form in _FORMS.items():
        if len(signs) <= 1 and form.fullmatch(match["digits"]):
            digits = re.sub(f"[^0-9{mark}]", "", match["digits"]).replace(",", ".")
            readings[mark] = float(f"{signs}{digits}e{power}")
    return readings


def parse_number(text: str, decimal: str) -> float:
    """Read one cell, or give NaN. A time of day or a duration is read as seconds.

    Examples:
        >>> [parse_number(text, ".") for text in ("1,5", "1,234", "(€1.234,50)", "5%", "1:30")]
        [1.5, 1234.0, -1234.5, 0.05, 5400.0]
    """
    if readings := _readings(text):
        return readings.get(decimal, next(iter(readings.values())))
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups()[:4])
        if clock[5]:
            hours = hours % 12 + (12 if clock[5] in "Pp" else 0)
        return 86400 * days + 3600 * hours + 60 * minutes + seconds
    if long := _LONG_CLOCK.fullmatch(text):
        days = date(1900, int(long[1]), 1).timetuple().tm_yday + int(long[2]) - (long[1] < "03")
        return 86400 * days + parse_number(long[3] or "0", ".")
    return math.inf if text.lower().lstrip("+-") in ("inf", "infinity") else math.nan


def is_number(text: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return not math.isnan(parse_number(text, "."))


def parse_numbers(texts: Iterable[str], decimal: str) -> np.ndarray:
    """Read many cells, the plain ones quickly."""
    values = [
        float(text)
        if _PLAIN.fullmatch(text) and (decimal == "." or not _AMBIGUOUS.fullmatch(text))
        else parse_number(text, decimal)
        for text in texts
    ]
    return np.array(values, float)


def plain_numbers(column: pd.Series) -> np.ndarray | None:
    """The fast path: a text column whose cells are missing, or numbers as Python writes them."""
    if not isinstance(column.dtype, pd.StringDtype):
        return None
    cells = arrow_text(column)
    first = (cells[0].as_py() or "") if len(cells) else ""
    if first.lower() in MISSING_MARKS or _PLAIN.fullmatch(first):
        with suppress(pa.ArrowInvalid):
            cells = pc.if_else(pc.is_in(cells, options=_GAPS), NULL, cells)
            return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


def plain_columns(frame: pd.DataFrame, names: list[str]) -> dict[str, np.ndarray]:
    """Read at once those of many short text columns that hold only plain numbers and gaps.

    It changes no value: one by one, such columns cost far more than their cells.
    """
    dtypes = dict(zip(frame.columns, frame.dtypes, strict=True))
    names = [name for name in names if isinstance(dtypes[name], pd.StringDtype)]
    if len(names) < 100 or not 0 < len(frame) <= 500:
        return {}
    texts = (frame if names == list(dtypes) else frame[names]).to_numpy(object).T
    cells = pa.array(texts.ravel(), pa.large_string(), from_pandas=True)
    cells = pc.if_else(pc.is_in(cells, options=_GAPS), NULL, cells)
    padded = pc.match_substring_regex(cells, "^0[0-9]")  # These may be codes.
    plain = pc.and_not(pc.match_substring_regex(cells, f"^{PLAIN}$"), padded).fill_null(True)
    values = np.asarray(pc.if_else(plain, cells, NULL).cast(pa.float64())).reshape(texts.shape)
    whole = np.asarray(plain).reshape(texts.shape).all(1) & ~np.isinf(values).any(1)
    return {names[position]: values[position] for position in np.flatnonzero(whole)}


def shared_unit(texts: list[str]) -> str:
    """The unit, such as `kg`, if many different numbers carry it and none carries another."""
    units = [match[2] for text in texts if (match := _WITH_UNIT.fullmatch(text[:80]))]
    return units[0] if len(units) >= max(10, len(texts) / 2) and len(set(units)) == 1 else ""


def without_unit(texts: list[str], unit: str) -> list[str]:
    """Take the unit off the cells that have it."""
    return [text.removesuffix(unit).rstrip() for text in texts] if unit else texts


def decimal_shown(texts: list[str]) -> str | None:
    """The decimal mark that most cells prove, if any does."""
    proofs = [next(iter(found)) for found in map(_readings, texts) if len(found) == 1]
    return max(".,", key=proofs.count) if proofs else None


def is_ambiguous(text: str) -> bool:
    """Whether a cell's value depends on the decimal mark."""
    return bool(_AMBIGUOUS.fullmatch(text)) and len(_readings(text)) == 2
