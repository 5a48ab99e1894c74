"""Column types and encoders as JSON data, checked on the way back in."""

from dataclasses import fields
from typing import Any, get_args

from steadfit._data.columns import CALENDAR_PARTS, Column, Kind
from steadfit._data.dates import DATE_ORDERS
from steadfit._data.encoder_spec import DEFAULT_ENCODERS, EncoderSpec
from steadfit._errors import InputError


def write_state(
    types: list[Column], encoders: dict[str, EncoderSpec], notes: list[str]
) -> dict[str, Any]:
    """Write the parts of `Features`, leaving out whatever has its default value."""

    def plain(record: Any) -> dict[str, Any]:
        return {
            field.name: list(value) if isinstance(value, tuple) else value
            for field in fields(record)
            if (value := getattr(record, field.name)) != field.default
        }

    return {
        "columns": [plain(column) for column in types],
        "encoders": [plain(spec) for spec in encoders.values()],
        "notes": list(notes),
    }


def read_state(state: Any) -> tuple[list[Column], dict[str, EncoderSpec], list[str]]:
    """Undo `write_state`."""
    try:
        types = [_column(**entry) for entry in state["columns"]]
        encoders = {entry["kind"]: _encoder(**entry) for entry in state["encoders"]}
        _expect(0 < len(types) == len({column.name for column in types}), "the column names")
        has_images = any(column.kind == "image" for column in types)
        _expect(has_images == ("image" in encoders), "the image encoder")
        return types, encoders, list(_texts(state["notes"]))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The model's description of its columns is damaged ({error}). "
            "Restore the model from a copy, or fit it again."
        ) from None


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"check {what}")


def _texts(values: Any) -> tuple[str, ...]:
    _expect(isinstance(values, list) and all(isinstance(v, str) for v in values), "its lists")
    return tuple(values)


def _column(**entry: Any) -> Column:
    for key in ("levels", "rare", "parts"):
        entry[key] = _texts(entry.get(key, []))
    column = Column(**entry)
    categories = column.levels + column.rare
    _expect(
        isinstance(column.name, str)
        and isinstance(column.unit, str)
        and column.kind in get_args(Kind)
        and bool(categories) == (column.kind == "category")
        and len(categories) == len(set(categories))
        and set(column.parts) <= set(CALENDAR_PARTS if column.kind == "date" else ())
        and isinstance(column.decimal_comma, bool)
        and column.date_order in (None, *DATE_ORDERS),
        f"the column {column.name!r}",
    )
    return column


def _encoder(**entry: Any) -> EncoderSpec:
    spec = EncoderSpec(**entry)
    _texts([spec.name, spec.revision])
    sized = isinstance(spec.width, int) and 0 < spec.width <= 2**16
    _expect(spec.kind in DEFAULT_ENCODERS and sized, f"the encoder {spec.name!r}")
    return spec
