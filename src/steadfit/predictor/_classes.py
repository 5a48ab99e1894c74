"""The user's class labels as JSON, so that the same type comes out after loading."""

from typing import Any

import numpy as np

from steadfit._errors import InputError


def classes_to_state(classes: np.ndarray) -> dict[str, Any]:
    """Describe an array of labels.

    Examples:
        >>> classes_from_state(classes_to_state(np.array([1, "one"], dtype=object))).tolist()
        [1, 'one']
    """
    plain = classes.view(np.int64) if classes.dtype.kind in "mM" else classes
    values = [value.item() if isinstance(value, np.generic) else value for value in plain.tolist()]
    for value in values:
        if type(value) not in (str, int, float, bool):
            raise InputError(
                f"Labels of type {type(value).__name__} cannot be saved. Convert them to text or "
                "numbers and fit again."
            )
    return {"dtype": classes.dtype.str, "values": values}


def classes_from_state(state: dict[str, Any]) -> np.ndarray:
    """Rebuild the array that `classes_to_state` described."""
    return np.array(state["values"], dtype=np.dtype(state["dtype"]))
