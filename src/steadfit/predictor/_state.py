"""States are flat dictionaries, with dotted keys for the parts of a whole."""

from collections.abc import Mapping
from typing import Any


def nested(prefix: str, state: Mapping[str, Any]) -> dict[str, Any]:
    """Put a part's state under a prefix."""
    return {f"{prefix}.{key}": value for key, value in state.items()}


def part(prefix: str, state: Mapping[str, Any]) -> dict[str, Any]:
    """Take back what `nested` put under a prefix.

    Examples:
        >>> part("rule", nested("rule", {"offsets": 1}) | {"ruler": 2})
        {'offsets': 1}
    """
    start = f"{prefix}."
    return {key.removeprefix(start): value for key, value in state.items() if key.startswith(start)}
