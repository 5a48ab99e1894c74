"""Moving between records and stored keys, by the tables of a format's module.

In a table, "key" is stored from the field of the same name, "key:field" from another, and "#"
stands for any number. So renaming a field means editing the part after a colon.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

State = dict[str, Any]


class Codec(NamedTuple):
    """How one kind of value is written and read. `read` may take fields that are kept elsewhere."""

    write: Callable[[Any], Any]
    read: Callable[..., Any]


PLAIN = Codec(lambda value: value, lambda stored: stored)
TUPLE = Codec(list, tuple)
ARRAY = Codec(torch.tensor, lambda tensor: tensor.numpy())
FLOATS = Codec(
    lambda tensor: tensor.tolist(), lambda stored: torch.tensor(stored, dtype=torch.float64)
)


def record(kind: Callable[..., Any], table: str, rest: Codec = PLAIN, /, **codecs: Codec) -> Codec:
    """Store an object's fields by key. None stays None, and an absent key takes its default."""
    parts = [(key, field, codecs.get(key, rest)) for key, field in _fields(table).items()]

    def write(whole: Any) -> State:
        return {key: _unless_none(each.write, getattr(whole, field)) for key, field, each in parts}

    def read(stored: State, **others: Any) -> Any:
        found = {
            field: _unless_none(each.read, stored[key])
            for key, field, each in parts
            if key in stored
        }
        return kind(**found | others)

    return Codec(write, read)


def row(kind: Callable[..., Any], table: str, **codecs: Codec) -> Codec:
    """Store an object's fields as a list, in the table's order."""
    write, read = record(kind, table, **codecs)
    return Codec(
        lambda whole: list(write(whole).values()),
        lambda stored: read(dict(zip(_fields(table), stored, strict=True))),
    )


def many(codec: Codec) -> Codec:
    """Store a list of such values."""
    return Codec(*(lambda values, of=of: [_unless_none(of, v) for v in values] for of in codec))


def renamed(table: str) -> Codec:
    """Translate every name of a state. One that the table lacks is an error."""

    def by(names: Mapping[str, str]) -> Callable[[State], State]:
        def translate(name: str) -> str:
            return (
                names[re.sub(r"\d+", "#", name)]
                .replace("#", "{}")
                .format(*re.findall(r"\d+", name))
            )

        return lambda state: {translate(name): value for name, value in state.items()}

    return Codec(by({field: key for key, field in _fields(table).items()}), by(_fields(table)))


def nested(prefix: str, state: Mapping[str, Any]) -> State:
    """Put a part's state under a prefix."""
    return {f"{prefix}.{key}": value for key, value in state.items()}


def part(prefix: str, state: Mapping[str, Any]) -> State:
    """Take back what `nested` put under a prefix."""
    start = f"{prefix}."
    return {key.removeprefix(start): value for key, value in state.items() if key.startswith(start)}


def _fields(table: str) -> dict[str, str]:
    return {entry.partition(":")[0]: entry.rpartition(":")[2] for entry in table.split()}


def _unless_none(function: Callable[[Any], Any], value: Any) -> Any:
    return None if value is None else function(value)
