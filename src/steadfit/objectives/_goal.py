"""An objective and its rules, bound to the classes of one problem."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from steadfit._crowded import sums, with_values
from steadfit._errors import InputError, listing, suggest
from steadfit.objectives import _metrics as metrics
from steadfit.objectives._custom import CustomScore, UnsavedFunction, function_name
from steadfit.objectives._specs import (
    EVERY,
    HEAD,
    TAIL,
    Cost,
    HeadTailRecall,
    Objective,
    QuadraticKappa,
    Requirement,
    floor_of,
)

DESCRIPTIONS = {
    "balanced_accuracy": "the share of each class that is found, averaged over the classes",
    "accuracy": "the share of rows that are right",
    "min_recall": "the share found of the class that does worst",
    "head_tail_recall": "the mean recall of the rare classes or of the others, whichever is lower",
    "g_mean": "the geometric mean of the classes' recalls",
    "h_mean": "the harmonic mean of the classes' recalls",
    "macro_f1": "the balance of precision and recall (F1), averaged over the classes",
    "mcc": "the correlation between predictions and labels (Matthews)",
    "quadratic_kappa": "agreement beyond chance, where far misses count more than near ones",
    "cost": "minus the mean cost of a prediction",
}
WORST_CASE = ("min_recall", "head_tail_recall", "g_mean", "h_mean")
_NUDGE = 1e-5  # A share of the rows: small beside a cell, and large beside float64's rounding.
SPECS = {"cost": Cost, "head_tail_recall": HeadTailRecall, "quadratic_kappa": QuadraticKappa}


def as_number(name: str) -> float | None:
    """The value of a numeric class name, or None."""
    try:
        return float(name)
    except ValueError:
        return None


def _alike(name: str, known: str) -> bool:
    value = as_number(name)
    return name.strip() == known or (value is not None and value == as_number(known))


def find_class(name: str, classes: Sequence[str], source: str) -> int:
    """Find a class by name, else without outer spaces, else by value, else in any case."""
    near = (known for known in classes if _alike(name, known))
    if (match := name if name in classes else next(near, None)) is None:
        folded = [known for known in classes if known.casefold() == name.casefold()]
        match = folded[0] if len(folded) == 1 else None
    if match is None:
        raise InputError(f"{source} names {name!r}, which is not a class. {suggest(name, classes)}")
    return classes.index(match)


@dataclass(frozen=True)
class Goal:
    """What a model is tuned for and judged by. Build one with `bind_goal`.

    Methods take confusion matrices C[true, predicted] of shape `(..., classes, classes)`, and are
    differentiable. Those about rules see a ceiling as a floor under one minus its metric.

    Attributes:
        objective: The objective, fit to be passed as `objective` again.
        require: The rules, fit to be passed as `require` again.
        classes: The name of each class.
        counts: The size of each class, which sets the default tail.
        ignored: The classes left out of worst-case objectives and of `*` rules.
    """

    objective: Objective
    require: tuple[Requirement, ...]
    classes: tuple[str, ...]
    counts: tuple[float, ...]
    ignored: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        """The objective's name, or that of the user's function."""
        return function_name(self.objective) if callable(self.objective) else self.kind

    @property
    def kind(self) -> str:
        """The objective's name, or "function"."""
        if isinstance(self.objective, str):
            return self.objective
        return next(
            (k for k, spec in SPECS.items() if isinstance(self.objective, spec)), "function"
        )

    @property
    def description(self) -> str:
        """The objective in plain words."""
        return DESCRIPTIONS.get(self.kind, "your own function of the confusion matrix")

    @property
    def scorable(self) -> bool:
        """False after loading a goal whose objective was the user's own function."""
        return not isinstance(self.objective, UnsavedFunction)

    @property
    def differentiable(self) -> bool:
        """False for a user's function that autograd cannot follow."""
        return not isinstance(self._score, CustomScore) or self._score.differentiable

    def without(self, classes: Tensor | np.ndarray | Sequence[int]) -> "Goal":
        """Leave classes, given as indices or as a mask, out of worst cases and of `*` rules.

        Nothing is left out if fewer than two classes would remain: always naming the one that
        remained would then look perfect.
        """
        chosen = torch.as_tensor(classes)
        indices = chosen.nonzero().flatten() if chosen.dtype == torch.bool else chosen
        ignored = tuple(sorted({*self.ignored, *indices.tolist()}))
        return replace(self, ignored=ignored) if len(self.classes) - len(ignored) >= 2 else self

    def score(self, confusion: Tensor) -> Tensor:
        """The objective, shape `(...)`. Higher is better."""
        return self.parts(confusion).amin(-1)

    def parts(self, confusion: Tensor) -> Tensor:
        """The values whose minimum is the score, shape `(..., parts)`; infinite if unjudged."""
        if self.ignored and self.kind in WORST_CASE:
            judged = self._judged.to(confusion.device)
            if confusion.is_sparse:
                kept = confusion.values() * judged[confusion.indices()[0]]
                confusion = with_values(confusion, kept)
            else:
                confusion = confusion * judged[:, None]
        if self.kind == "min_recall":
            return metrics.class_recalls(confusion)
        if self.kind == "head_tail_recall":
            return metrics.group_recalls(confusion, self.tail)
        return self._score(metrics.shares(confusion))[..., None]

    @property
    def recall_groups(self) -> Tensor | None:
        """If the score is the lowest mean recall of some groups of classes, mark each group."""
        if self.kind == "min_recall":
            return torch.eye(len(self.classes), dtype=torch.bool)[self._judged]
        tail = self._mask(self.tail)
        return (
            torch.stack([tail, ~tail]) & self._judged if self.kind == "head_tail_recall" else None
        )

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest score that there can be."""
        if self.kind == "cost" and self.costs is not None:
            return -float(self.costs.max()), -float(self.costs.min())
        signed = self.kind in ("mcc", "quadratic_kappa")
        return (-np.inf, np.inf) if self.kind == "function" else (-float(signed), 1.0)

    def gradient(self, confusion: Tensor) -> Tensor:
        """Of the score; by finite differences for a function that autograd cannot follow."""
        if not self.differentiable:
            steps = _NUDGE * torch.eye(confusion.numel()).to(confusion).view(-1, *confusion.shape)
            return (self.score(confusion + steps) - self.score(confusion)).view_as(
                confusion
            ) / _NUDGE
        with torch.enable_grad():
            (found,) = torch.autograd.grad(self.score(at := confusion.clone().requires_grad_()), at)
        return found.nan_to_num(0, 0, 0)

    @property
    def rules(self) -> tuple[str, ...]:
        """Each rule as text."""
        return tuple(str(rule) for rule in self.require)

    @property
    def thresholds(self) -> Tensor:
        """The floor of each rule, shape `(rules,)`."""
        return torch.tensor(list(map(floor_of, self.require)), dtype=torch.float64)

    def rule_values(self, confusion: Tensor) -> Tensor:
        """What each rule bounds, shape `(..., rules)`: for `*`, the worst class; NaN if absent."""
        worst = [self._values(rule, confusion).amin(-1, keepdim=True) for rule in self.require]
        values = torch.cat([sums(confusion, -1)[..., :0], *worst], -1)
        return values.where(values.isfinite(), torch.nan)

    def margins(self, confusion: Tensor) -> Tensor:
        """Each rule's value minus its floor, shape `(..., rules)`. Negative means missed."""
        margins = self.rule_values(confusion) - self.thresholds.to(confusion.device)
        return margins.masked_fill(margins.abs() < 1e-12, 0)  # 9 in 10 meets a floor of 0.9.

    def slack(self, confusion: Tensor) -> Tensor:
        """The margin of each constraint, a `*` rule being one a class; infinite if unjudged."""
        each = [self._values(rule, confusion) - floor_of(rule) for rule in self.require]
        return torch.cat([sums(confusion, -1)[..., :0], *each], -1)

    def headroom(self, sizes: Tensor) -> Tensor:
        """How far above its floor to aim each constraint, given each class's tuning rows.

        It is one standard error, but at most half the room that the floor leaves.
        """
        each = [sizes[:0]]
        for rule in self.require:
            groups, floor = self.groups(rule).double(), floor_of(rule)
            variance = (
                groups
                @ metrics.ratio(torch.tensor(floor * (1 - floor)), sizes)
                / groups.sum(1) ** 2
            )
            room = 1 - floor
            if rule.metric == "coverage":
                variance = floor * (1 - floor) / sizes.sum() / groups.sum(1)
                room = room if rule.at_most is not None else 1 / groups.sum().item() - floor
            each.append(variance.sqrt().clamp_max(max(room, 0) / 2))
        return torch.cat(each)

    def groups(self, rule: Requirement) -> Tensor:
        """Mark the classes that each of a rule's constraints averages, `(constraints, classes)`."""
        return self._groups[rule]

    @cached_property
    def tail(self) -> list[int]:
        """The tail classes: as named, or else the rarest tenth of those that are judged."""
        if isinstance(self.objective, HeadTailRecall):
            return self.indices(self.objective.tail, "The tail")
        judged = self._judged.nonzero().flatten().tolist()
        by_falling_count = sorted(judged, key=lambda index: -self.counts[index])
        return sorted(by_falling_count[-max(1, len(judged) // 10) :])

    @cached_property
    def costs(self) -> Tensor | None:
        """The cost of each outcome for "cost", and the squared distance for "quadratic_kappa"."""
        if self.kind == "quadratic_kappa":
            return metrics.squared_distances(self._ranks)
        if not isinstance(self.objective, Cost):
            return None
        matrix = torch.tensor(self.objective.matrix, dtype=torch.float64)
        rows = self._positions(self.objective.classes or self.classes, "The cost matrix")
        return matrix[rows][:, rows]

    def indices(self, names: Iterable[str], source: str) -> list[int]:
        """Find classes by name."""
        return [find_class(name, self.classes, source) for name in names]

    @cached_property
    def _score(self) -> Callable[[Tensor], Tensor]:
        if callable(self.objective):
            return CustomScore(self.objective, len(self.classes))
        if self.kind == "quadratic_kappa":
            return partial(metrics.quadratic_kappa, ranks=self._ranks)
        if self.costs is not None:
            return partial(metrics.negative_cost, costs=self.costs)
        return getattr(metrics, self.kind)

    @cached_property
    def _judged(self) -> Tensor:
        return ~self._mask(self.ignored)

    @cached_property
    def _ranks(self) -> Tensor:
        if isinstance(self.objective, QuadraticKappa):
            return self._positions(self.objective.order, "The order").double()
        values = [as_number(name) for name in self.classes]
        if None in values and len(values) > 2:
            raise InputError(
                f"quadratic_kappa needs the order of the classes {listing(self.classes)}. Give it "
                "from lowest to highest: QuadraticKappa([...]) in Python, or --order A,B,C."
            )
        return torch.tensor([value or 0 for value in values]).argsort().argsort().double()

    @cached_property
    def _groups(self) -> dict[Requirement, Tensor]:
        tail, groups = self._mask(self.tail), {}
        for rule in self.require:
            if rule.classes == EVERY:
                groups[rule] = torch.eye(len(self.classes), dtype=torch.bool)[self._judged]
            elif rule.classes in (HEAD, TAIL):
                groups[rule] = (tail if rule.classes == TAIL else ~tail & self._judged)[None]
            else:
                groups[rule] = self._mask(self.indices(rule.classes, f"The rule {rule}"))[None]
        return groups

    def _values(self, rule: Requirement, confusion: Tensor) -> Tensor:
        values, judged = getattr(metrics, rule.metric)(confusion), metrics.present(confusion)
        values = values if rule.at_most is None else 1 - values
        if rule.classes == EVERY:
            return values.where(judged, torch.inf)[..., self._judged]
        members = self.groups(rule).to(confusion.device)
        if rule.metric != "coverage":  # Which is known even where the class does not occur.
            members = members & judged[..., None, :]
        return metrics.mean_over(values[..., None, :], members)

    def _mask(self, indices: Iterable[int]) -> Tensor:
        mask = torch.zeros(len(self.classes), dtype=torch.bool)
        mask[list(indices)] = True
        return mask

    def _positions(self, names: Sequence[str], source: str) -> Tensor:
        """Where each class stands among `names`, which must hold all of them."""
        indices = self.indices(names, source)
        if missing := [name for index, name in enumerate(self.classes) if index not in indices]:
            raise InputError(f"{source} leaves out {listing(missing)}. Include every class.")
        return torch.tensor([indices.index(index) for index in range(len(self.classes))])
