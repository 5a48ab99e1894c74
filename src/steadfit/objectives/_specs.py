"""What a user asks for: the small objects for which objective names and rules are shorthand."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from steadfit._errors import InputError, listing, suggest

METRICS = ("recall", "precision", "coverage")
EVERY, HEAD, TAIL = "*", "@head", "@tail"
_RULE = re.compile(r"\s*(\w+)\s*\[(.+)\]\s*(>=|<=|==|[<>=≥≤])\s*([^\]]*?)\s*", re.DOTALL)


def _names(labels: Any, what: str) -> tuple[str, ...]:
    """Name one label or several as text, which is how they are matched and saved."""
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    several = isinstance(labels, Iterable) and not isinstance(labels, str | bytes)
    names = tuple(str(label) for label in (labels if several else [labels]))
    if not names or len(set(names)) < len(names):
        raise InputError(
            f"{what} must name one or more classes, each once; got [{listing(names)}]."
        )
    return names


@dataclass(frozen=True, init=False)
class Cost:
    """The objective of paying as little as possible. Its score is minus the mean cost of a row.

    Args:
        matrix: `matrix[true][predicted]` is the cost of that outcome; a gain is a negative cost.
            A DataFrame is matched to the classes by its index and columns.
        classes: The class of each row and column. By default, the model's classes in their order.
    """

    matrix: tuple[tuple[float, ...], ...]
    classes: tuple[str, ...] | None

    def __init__(self, matrix: Any, *, classes: Iterable[object] | None = None) -> None:
        try:
            costs = np.array(matrix.tolist() if hasattr(matrix, "tolist") else matrix, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"The cost matrix must be a square of numbers: {error}") from error
        if costs.ndim != 2 or costs.shape[0] != costs.shape[1]:
            raise InputError(
                f"The cost matrix has shape {costs.shape}. It must be square: a row for each true "
                "class and a column for each predicted class."
            )
        if not np.isfinite(costs).all():
            raise InputError("The cost matrix has a missing or infinite cell. Put a number there.")
        names = None if classes is None else _names(classes, "classes")
        if names is None and hasattr(matrix, "columns"):
            names, columns = _names(matrix.index, "The index"), _names(matrix.columns, "The header")
            if set(names) != set(columns):
                raise InputError(
                    f"The cost matrix has rows {listing(names)} but columns {listing(columns)}. "
                    "Name the same classes in both."
                )
            costs = costs[:, [columns.index(name) for name in names]]
        if names is not None and len(names) != len(costs):
            raise InputError(
                f"The cost matrix has {len(costs)} rows for {len(names)} classes. Give one each."
            )
        object.__setattr__(self, "matrix", tuple(map(tuple, costs.tolist())))
        object.__setattr__(self, "classes", names)


@dataclass(frozen=True, init=False)
class HeadTailRecall:
    """The lower of the mean recall of the `tail` classes and the mean recall of the others.

    The name "head_tail_recall" takes the rarest tenth of the classes as the tail.
    """

    tail: tuple[str, ...]

    def __init__(self, tail: Iterable[object]) -> None:
        object.__setattr__(self, "tail", _names(tail, "tail"))


@dataclass(frozen=True, init=False)
class QuadraticKappa:
    """Cohen's kappa with quadratic weights, for classes that rise in this `order`.

    The name "quadratic_kappa" orders numeric classes by value.
    """

    order: tuple[str, ...]

    def __init__(self, order: Iterable[object]) -> None:
        object.__setattr__(self, "order", _names(order, "order"))


@dataclass(frozen=True, init=False)
class Requirement:
    """A rule that the model must meet, such as `recall[fraud]>=0.9`.

    Args:
        metric: "recall", "precision", or "coverage" (the share of predictions naming the class).
        classes: One class; a list of classes, for the mean over them; "*" for every class on its
            own; or "@head" or "@tail" for the mean over that group. Names in a list are literal.
        at_least: The lowest acceptable value, from 0 to 1.
        at_most: In its place, the highest.

    Examples:
        >>> Requirement.parse("recall[fraud] >= 90%") == Requirement("recall", "fraud", 0.9)
        True
        >>> print(Requirement("coverage", "*", 0.05))
        coverage[*]>=0.05
        >>> print(Requirement("coverage", "fraud", at_most=0.1))
        coverage[fraud]<=0.1
    """

    metric: str
    classes: str | tuple[str, ...]
    at_least: float | None
    at_most: float | None

    def __init__(
        self,
        metric: str,
        classes: object,
        at_least: float | None = None,
        *,
        at_most: float | None = None,
    ) -> None:
        if metric not in METRICS:
            raise InputError(f"A rule cannot bound {metric!r}. {suggest(metric, METRICS)}")
        if at_least is not None and at_most is not None:
            raise InputError("A rule has at_least or at_most. For both, give two rules.")
        bound = at_least if at_most is None else at_most
        if not isinstance(bound, Real) or not 0 <= bound <= 1:
            raise InputError(
                f"A rule's {metric} must be from 0 to 1, got {bound!r}; for 90% write 0.9."
            )
        special = isinstance(classes, str) and classes in (EVERY, HEAD, TAIL)
        object.__setattr__(self, "metric", metric)
        object.__setattr__(self, "classes", classes if special else _names(classes, "A rule"))
        object.__setattr__(self, "at_least", float(bound) if at_most is None else None)
        object.__setattr__(self, "at_most", None if at_most is None else float(bound))

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        """Read `metric[class]>=number`, or `<=`. All between the brackets is the class."""
        match = _RULE.fullmatch(text)
        if match is None:
            raise InputError(
                f"Cannot read the rule {text!r}. Write it like 'recall[fraud]>=0.9', in quotes, "
                "and give each rule separately."
            )
        metric, label, comparison, number = match.groups()
        if comparison not in (">=", "≥", "<=", "≤"):
            raise InputError(f"The rule {text!r} uses {comparison}. Use >= for a floor, or <=.")
        try:
            bound = float(number.removesuffix("%").rstrip() + "e-2" * number.endswith("%"))
        except ValueError:
            raise InputError(
                f"The rule {text!r} ends in {number!r}. End it with a number, such as 0.9."
            ) from None
        if comparison in ("<=", "≤"):
            return cls(metric.lower(), label, at_most=bound)
        return cls(metric.lower(), label, bound)

    def __str__(self) -> str:
        classes = self.classes if isinstance(self.classes, str) else ", ".join(self.classes)
        bound = f">={self.at_least!r}" if self.at_most is None else f"<={self.at_most!r}"
        return f"{self.metric}[{classes}]{bound}"


def floor_of(rule: Requirement) -> float:
    """Tuning knows only floors: a ceiling is a floor under one minus its metric."""
    return float(rule.at_least or 0) if rule.at_most is None else 1 - rule.at_most


def with_floor(rule: Requirement, floor: float) -> Requirement:
    """The same rule with another `floor_of`."""
    if rule.at_most is None:
        return Requirement(rule.metric, rule.classes, floor)
    return Requirement(rule.metric, rule.classes, at_most=1 - floor)


def is_ceiling(text: str) -> bool:
    """Tell from a rule's text."""
    return text.rpartition("]")[2].startswith("<=")


Objective = str | Cost | HeadTailRecall | QuadraticKappa | Callable[..., Any]
Require = str | Requirement | Iterable[str | Requirement] | None


def requirements(require: Require) -> tuple[Requirement, ...]:
    """Read no rule, one or several, each as text or as an object. Repeats count once."""
    if require is None:
        return ()
    several = isinstance(require, Iterable) and not isinstance(require, str)
    rules: list[Any] = list(require) if isinstance(require, Iterable) and several else [require]
    for rule in rules:
        if not isinstance(rule, str | Requirement):
            raise InputError(f"{rule!r} is not a rule. Write one like 'recall[fraud]>=0.9'.")
    return tuple(dict.fromkeys(Requirement.parse(r) if isinstance(r, str) else r for r in rules))
