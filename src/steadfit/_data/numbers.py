"""Numbers and yes/no answers as people write them.

Most cells have one reading whatever the convention: `1,5`, `1.5`, `1.234,5`, `1,234,567`. Only
those like `1,234` need to know the decimal mark.
"""

import math
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_TRUE = ("true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "vero", "waar")
_FALSE = ("false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "onwaar", "nee")
BOOLEANS = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)
# Words that fill a gap among numbers or dates, but are answers among categories.
GAP_WORDS = frozenset({"none", "nil", "missing", "unknown", "n.d.", "k.a."})

# These patterns are written to mean the same in Python and in Arrow.
PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
AMBIGUOUS = r"[^0-9]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]*"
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
_CLOCK = re.compile(r"([0-9]{1,3}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?(?: ?([AaPp])[Mm])?")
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
        hours = int(clock[1])
        if clock[4]:
            hours = hours % 12 + (12 if clock[4] in "Pp" else 0)
        return 3600 * hours + 60 * int(clock[2]) + float(clock[3] or 0)
    return math.inf if text.lower().lstrip("+-") in ("inf", "infinity") else math.nan


def parse_numbers(texts: pd.Series, decimal: str) -> np.ndarray:
    """Read a column of text: the plain cells at once, the others one by one."""
    plain = texts.str.fullmatch(PLAIN).to_numpy(bool)
    if decimal == ",":
        plain = plain & ~texts.str.fullmatch(AMBIGUOUS).to_numpy(bool)
    values = np.empty(len(texts))
    values[plain] = pc.cast(pa.array(texts[plain]), pa.float64())
    values[~plain] = [parse_number(text, decimal) for text in texts[~plain].tolist()]
    return values


def plain_numbers(column: pd.Series) -> np.ndarray | None:
    """The fast path: a text column in which every cell is a number as Python writes it."""
    if not isinstance(column.dtype, pd.StringDtype):
        return None
    try:
        return np.asarray(pc.cast(pa.array(column), pa.float64()))
    except pa.ArrowInvalid:
        return None


def shared_unit(texts: pd.Series) -> str:
    """The unit, such as `kg`, if many different numbers carry it and none carries another."""
    units = [match[2] for text in texts.tolist() if (match := _WITH_UNIT.fullmatch(text))]
    return units[0] if len(units) >= max(10, len(texts) / 2) and len(set(units)) == 1 else ""


def without_unit(texts: pd.Series, unit: str) -> pd.Series:
    """Take the unit off the cells that have it."""
    return texts.str.removesuffix(unit).str.rstrip() if unit else texts


def decimal_shown(texts: pd.Series) -> str | None:
    """The decimal mark that most cells prove, if the column is mainly numbers and any cell does."""
    readings = [_readings(text) for text in texts.tolist()]
    proofs = [next(iter(found)) for found in readings if len(found) == 1]
    if not proofs or 2 * sum(map(bool, readings)) < len(readings):
        return None
    return max(".,", key=proofs.count)


def first_ambiguous(texts: pd.Series) -> str | None:
    """The first cell whose value depends on the decimal mark."""
    candidates = texts[texts.str.fullmatch(AMBIGUOUS)]
    return next((text for text in candidates if len(_readings(text)) == 2), None)
