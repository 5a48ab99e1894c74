"""What an opponent may do to an input."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Real
from typing import Any, Self

import numpy as np
from torch import Tensor

from steadfit._errors import InputError, suggest

_NORMS = {"l1": 1.0, "l2": 2.0, "linf": math.inf}
_NAMES = {norm: name for name, norm in _NORMS.items()}


@dataclass(frozen=True)
class Threat:
    """The changes to a row that a model should withstand: any with |change / radius| <= 1.

    Cells that are NaN never change. A threat is immutable and holds its arrays as tuples.

    Attributes:
        norm: The norm p of the change to each row: 1, 2 or `math.inf`.
        radius: The budget (epsilon), in the units of the inputs that the model is given. One
            number, or one per feature in any shape that broadcasts against a row. A radius of 0
            fixes its feature.
        bounds: `(low, high)`, the range of valid inputs, if there is one. Each side is a number,
            one per feature, or None. An input outside the range raises; it is never clipped.

    Examples:
        >>> Threat(norm=2, radius=[0.5, 0], bounds=(0, None))
        Threat(norm=2.0, radius=(0.5, 0.0), bounds=(0.0, inf))
    """

    norm: float
    radius: Any
    bounds: tuple[Any, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.norm, Real) or self.norm not in _NAMES:
            raise InputError(
                f"norm must be 1, 2 or math.inf, got {self.norm!r}. For text such as 'linf:0.1' "
                "use Threat.parse."
            )
        radius = _numbers("radius", self.radius)
        invalid = ~np.isfinite(radius) | (radius < 0)
        if invalid.any():
            raise InputError(f"radius must be finite and 0 or more, got {radius[invalid][0]}.")
        object.__setattr__(self, "norm", float(self.norm))
        object.__setattr__(self, "radius", _frozen(radius))
        if self.bounds is not None:
            object.__setattr__(self, "bounds", _checked_bounds(self.bounds))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read "NORM:RADIUS", where commas separate one radius per feature.

        Examples:
            >>> Threat.parse("linf:1/4")
            Threat(norm=inf, radius=0.25, bounds=None)
            >>> print(Threat.parse("L2: 0.5, 0"))
            l2:0.5,0
        """
        name, _, radii = text.partition(":")
        try:
            radius = [float(Fraction(part)) for part in radii.split(",")]
        except (ValueError, ArithmeticError):
            raise InputError(
                f"Cannot read the threat {text!r}. Write NORM:RADIUS, as in linf:0.1 or l2:8/255."
            ) from None
        return cls(_norm_named(name), radius if len(radius) > 1 else radius[0])

    def scaled(self, factor: float) -> Self:
        """Give the same threat with every radius multiplied by `factor`."""
        return replace(self, radius=np.multiply(self.radius, factor))

    def to_dict(self) -> dict[str, Any]:
        """Give the threat as strict JSON data, with null for an infinite bound.

        Examples:
            >>> Threat(math.inf, 0.1, bounds=(0, None)).to_dict()
            {'norm': 'linf', 'radius': 0.1, 'bounds': [0.0, None]}
        """
        bounds = self.bounds and [_json(side) for side in self.bounds]
        return {"norm": _NAMES[self.norm], "radius": _json(self.radius), "bounds": bounds}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        """Rebuild a threat from the result of `to_dict`."""
        if not isinstance(state, dict) or state.keys() != {"norm", "radius", "bounds"}:
            raise InputError(f"A stored threat holds norm, radius and bounds; got {state!r:.200}.")
        return cls(_norm_named(state["norm"]), state["radius"], state["bounds"])

    def __str__(self) -> str:
        return _NAMES[self.norm] + ":" + ",".join(f"{radius:g}" for radius in np.ravel(self.radius))


def _norm_named(name: object) -> float:
    norm = _NORMS.get(str(name).strip().lower())
    if norm is None:
        raise InputError(f"{name!r} is not the norm of a threat. {suggest(name, _NORMS)}")
    return norm


def _numbers(name: str, value: Any, *, none: float = math.nan) -> np.ndarray:
    """Read a number or an array of them, with `none` in place of None."""
    try:
        cells = np.array(value.tolist() if isinstance(value, Tensor) else value, dtype=object)
        numbers = np.array([none if cell is None else cell for cell in cells.flat], dtype=float)
        numbers = numbers.reshape(cells.shape)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if not numbers.size:
        raise InputError(f"{name} must be a number, or one per feature; got {value!r:.200}.")
    return numbers


def _checked_bounds(bounds: Any) -> tuple[Any, Any]:
    try:
        low, high = bounds
        low, high = _numbers("low", low, none=-math.inf), _numbers("high", high, none=math.inf)
        valid = np.all((low <= high) & (low < math.inf) & (high > -math.inf))
    except (TypeError, ValueError):
        valid = np.False_
    if not valid:
        raise InputError(
            "bounds must be (low, high) with low <= high, each a number, one per feature or None; "
            f"got {bounds!r:.200}."
        )
    return _frozen(low), _frozen(high)


def _frozen(numbers: np.ndarray) -> Any:
    return tuple(_frozen(part) for part in numbers) if numbers.ndim else float(numbers)


def _json(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_json(part) for part in value]
    return value if math.isfinite(value) else None
