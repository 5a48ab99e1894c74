"""A threat as the user states it, in the units of the columns, and as a network meets it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from steadfit._data.features import Features
from steadfit._errors import InputError, listing, suggest
from steadfit._network.standardiser import Standardiser
from steadfit.attacks import Threat

_ROUNDING = 1e-6  # Some eight times the precision of float32.


def parse_threat(threat: Any) -> tuple[Threat, list[str] | None]:
    """Read a `Threat` or its text, with the names of the radii if it has any.

    Examples:
        >>> parse_threat("linf:age=1, net income=500")
        (Threat(norm=inf, radius=(1.0, 500.0), bounds=None), ['age', 'net income'])
    """
    if isinstance(threat, Threat):
        return threat, None
    if not isinstance(threat, str):
        raise InputError(f"threat must be text such as 'linf:0.1' or a Threat, got {threat!r:.80}.")
    norm, _, radii = threat.partition(":")
    if "=" not in radii:
        return Threat.parse(threat), None
    pairs = [each.rpartition("=") for each in radii.split(",")]
    names = [name.strip() for name, _, _ in pairs]
    if "" in names or len(set(names)) < len(names):
        raise InputError(
            f"Cannot read the threat {threat!r}. Name each column once, with its radius, as in "
            "linf:age=1,income=500."
        )
    return Threat.parse(f"{norm}:{','.join(radius for *_, radius in pairs)}"), names


@dataclass(frozen=True, eq=False)
class ColumnThreat:
    """A threat in the user's units. Arrays have one entry for each of `Encoded.numbers`.

    Attributes:
        text: The threat, for people to read.
        names: The names of the numbers.
        norm: The norm of the change to a row.
        radius: 0 where the number stays fixed.
        low: The lowest valid values.
        high: The highest valid values.
    """

    text: str
    names: list[str]
    norm: float
    radius: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def check_bounds(self, numbers: np.ndarray) -> None:
        """Refuse rows that lie outside the bounds, which are rounded as the numbers were."""
        low, high = (side.astype(numbers.dtype) for side in (self.low, self.high))
        for row, column in np.argwhere((numbers < low) | (numbers > high))[:1]:
            raise InputError(
                f"{self.names[column]!r} holds {numbers[row, column]:g}, outside the threat's "
                f"bounds [{low[column]:g}, {high[column]:g}]. State the bounds in the columns' "
                "own units, or leave them out."
            )

    def on_table(self, standardiser: Standardiser) -> Threat:
        """The same threat for `Standardised.table`, whose other columns stay fixed."""
        others = (0, standardiser.width - len(self.radius))
        radius = np.pad(self.radius / standardiser.scale, others)
        if np.isinf([self.low, self.high]).all():
            return Threat(self.norm, radius)
        bounds = []
        for side, outward in [(self.low, -1), (self.high, 1)]:
            margin = outward * _ROUNDING * (np.abs(side) + standardiser.scale)
            moved = standardiser.numbers(side + margin)
            bounds.append(np.pad(moved, others, constant_values=outward * np.inf))
        return Threat(self.norm, radius, (bounds[0], bounds[1]))


def bind_threat(stated: Any, features: Features, columns: list[str]) -> ColumnThreat:
    """Match a threat to the model's numbers; `columns` are all that the fit was given."""
    if free := features.text_columns + features.image_columns:
        raise InputError(
            f"A threat nudges numbers, and text or image files cannot be nudged: {listing(free)}. "
            f"Fit without them (--ignore {free[0]!r}), or leave out the threat."
        )
    threat, named = parse_threat(stated)
    names, movable = features.number_names, features.raw_numbers
    numeric = [name for name, moves in zip(names, movable, strict=True) if moves]
    for name in named or ():
        if name not in columns:
            raise InputError(
                f"The threat names {name!r}, which is no column. {suggest(name, numeric)}"
            )
        if name in features.columns and name not in numeric:
            raise InputError(
                f"The threat names {name!r}, but categories, dates and yes-or-no columns stay "
                f"fixed. {suggest(name, numeric)}"
            )

    def by_number(values: Any, what: str, fixed: float, keys: list[str] | None) -> np.ndarray:
        values = np.ravel(values)
        if keys is None and len(values) not in (1, len(numeric), len(columns)):
            raise InputError(
                f"The threat has {len(values)} {what}, but the model has {len(numeric)} numeric "
                f"columns: {listing(numeric)}. Give one number, one for each of them, or radii by "
                "name, as in linf:age=1,income=500."
            )
        keys = keys or (columns if len(values) == len(columns) else numeric)
        known = dict(zip(keys, np.broadcast_to(values, len(keys)), strict=True))
        return np.where(movable, [known.get(name, fixed) for name in names], fixed)

    radius = by_number(threat.radius, "radii", 0.0, named)
    if not radius.any():
        raise InputError(
            "This threat can change nothing: no numeric column in use has a radius above 0, and "
            "categories stay fixed. Raise the radius, or leave out the threat."
        )
    low, high = threat.bounds or (-np.inf, np.inf)
    text = stated if isinstance(stated, str) else str(threat)
    return ColumnThreat(
        text=text if len(text) <= 100 else f"{text[:97]}...",
        names=names,
        norm=threat.norm,
        radius=radius,
        low=by_number(low, "lower bounds", -np.inf, None),
        high=by_number(high, "upper bounds", np.inf, None),
    )
