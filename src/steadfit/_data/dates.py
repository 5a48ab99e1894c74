"""Dates as people write them, read as seconds since 1970 in UTC."""

import math
import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd

DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
DAY_AND_MONTH = r"[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{2}"

_MONTH_NAMES = "january february march april may june july august september october november "
_MONTHS = {
    name[:length]: str(number)
    for number, name in enumerate((_MONTH_NAMES + "december").split(), 1)
    for length in (3, 4, 9)
}
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}(?:-[0-9]{2}(?:[T ][0-9]{2}:[-+0-9:.Z]+)?)?")
_SERIAL = re.compile(r"[1-7][0-9]{4}(?:[.,][0-9]+)?")  # From 1927 to 2119.
_SERIAL_OF_1970 = 25569
_PART = r"([0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_WRITTEN = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"{_PART}([-/., ]{{1,2}}){_PART}[-/., ]{{1,2}}([0-9]{{1,4}})"
    r"(?:(?:t|,? +)([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?) ?([ap]m)?"
    r" ?(?:z|utc|gmt)?([-+][0-9]{2}:?[0-9]{2})?)?"
)


def _to_iso(text: str, order: str) -> str | None:
    """Rewrite a date in ISO 8601. `order` counts only where the cell does not show its own."""
    match = _WRITTEN.fullmatch(text.lower().replace("\u202f", " "))
    if not match:
        return None
    first, gap, second, third, hour, minutes, half, zone = match.groups()
    if first in _MONTHS:
        order = "mdy"
    elif len(first) == 4:
        order = "ymd"
    elif second in _MONTHS:
        order = "dmy"
    elif gap.strip(", ") == "" or (gap == "." and len(first + second + third) < 6):
        return None
    parts = dict(zip(order, (first, second, third), strict=True))
    year, month, day = parts["y"], _MONTHS.get(parts["m"], parts["m"]), parts["d"]
    if not (year + month + day).isdigit() or len(year) not in (2, 4):
        return None
    if len(year) == 2:
        year = ("19" if year >= "69" else "20") + year
    hours = int(hour or 0) % 12 + (12 if half == "pm" else 0) if half else int(hour or 0)
    return f"{year}-{month:0>2}-{day:0>2}T{hours:02}{minutes or ':00'}{zone or ''}"


def seconds(moments: pd.Series) -> np.ndarray:
    """Seconds since 1970, NaN where missing. A time without a zone is taken as UTC."""
    utc = pd.to_datetime(moments, utc=True).dt.tz_localize(None).dt.as_unit("us").to_numpy()
    return (utc - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _parse_date(text: str, order: str) -> float:
    iso = text + "-01" * (len(text) == 7) if _ISO.fullmatch(text) else _to_iso(text, order)
    try:
        moment = datetime.fromisoformat(iso or "")
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def parse_dates(texts: list[str], order: str) -> np.ndarray:
    """Read many cells, with NaN for whatever is no date.

    Examples:
        >>> parse_dates(["02/01/1970", "Jan 1, 1970 1:00 AM", "soon"], "dmy").tolist()
        [86400.0, 3600.0, nan]
    """
    return np.array([_parse_date(text, order) for text in texts], float)


def parse_serials(texts: list[str]) -> np.ndarray:
    """Read the counts of days that a spreadsheet shows for dates that have lost their format.

    Examples:
        >>> parse_serials(["25570.5", "2024"]).tolist()
        [129600.0, nan]
    """
    days = [float(text.replace(",", ".")) if _SERIAL.fullmatch(text) else np.nan for text in texts]
    return np.round((np.array(days, float) - _SERIAL_OF_1970) * 86400)


def order_shown(texts: list[str]) -> str | None:
    """The order, day or month first, under which more cells are dates. None if it is a tie."""
    day_first, month_first = (np.isfinite(parse_dates(texts, o)).sum() for o in ("dmy", "mdy"))
    if day_first != month_first:
        return "dmy" if day_first > month_first else "mdy"
    return "dmy" if day_first and all(map(is_dotted, texts)) else None


def is_dotted(text: str) -> bool:
    """Whether a date is written with dots, which mean day first unless cells prove otherwise."""
    return "." in text[:3]


def calendar(stamps: np.ndarray) -> np.ndarray:
    """Month (1 to 12), weekday (Monday is 0) and hour of each moment, shape `(rows, 3)`."""
    days = np.floor(stamps / 86400)
    months = np.nan_to_num(days).astype("int64").astype("datetime64[D]").astype("datetime64[M]")
    month = np.where(np.isnan(days), np.nan, months.astype("int64") % 12 + 1)
    return np.column_stack([month, (days + 3) % 7, stamps / 3600 - 24 * days])
