"""The search for the per-class offsets that serve a goal best on held-out rows."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from steadfit.objectives._goal import Goal
from steadfit.objectives._specs import EVERY

_ROUNDING = 1e-12
PRIOR_ROWS = 20  # A class with this many is steered half by its rows, half by the probabilities.
_MOST_CALLS = 4096  # Of a user's function in one sweep: it takes one matrix at a time.


class OffsetSearch:
    """Finds the shifts for which `argmax(scores + shifts)` does best.

    Two searches complement each other. `_climb` follows the gradient of a smoothed count, so it
    moves all classes at once and does not chase single rows. `_sweep` moves one class at a time on
    the exact count, so it needs no gradient and can settle a rule to the row.

    Args:
        goal: The objective and its rules.
        probabilities: The model's estimates, shape `(rows, classes)`.
        scores: The starting rule's scores for them.
        mass: Each row's weight spread over its true classes; sums to 1 in all.
        sizes: The number of rows behind each class.
        fixed: Marks the classes whose shift stays 0 unless a rule names them.
    """

    def __init__(
        self,
        goal: Goal,
        probabilities: Tensor,
        scores: Tensor,
        mass: Tensor,
        sizes: Tensor,
        fixed: Tensor,
    ) -> None:
        self.goal, self.probabilities, self.scores = goal, probabilities, scores
        self.mass, self.sizes = mass, sizes
        self.ruled, self.free = torch.zeros_like(fixed), ~fixed
        for rule in goal.require:
            self.ruled |= goal.groups(rule).any(0)
            if rule.classes != EVERY:
                self.free |= goal.groups(rule).any(0)
        self.headroom = goal.headroom(sizes)

    def move_start(self, shifts: Tensor) -> None:
        """Search from these shifts on, as if they were part of the starting rule."""
        self.scores = self.shifted(shifts)

    def shifted(self, shifts: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """The scores of the shifted rule."""
        return self.scores[rows] + shifts

    def predictions(self, shifts: Tensor) -> Tensor:
        """Of the shifted rule."""
        return self.shifted(shifts).argmax(1)

    def of_class(self, values: Tensor, rows: Tensor, label: int) -> Tensor:
        """One class's part of some rows' values, which are laid out like `mass`."""
        return values[rows, label]

    def confusion(self, shifts: Tensor) -> Tensor:
        """The exact confusion matrix of the shifted rule."""
        predictions = self.predictions(shifts)
        return self.mass.new_zeros(len(shifts), len(shifts)).index_add_(0, predictions, self.mass).T

    @property
    def shares(self) -> Tensor:
        """Of the true classes."""
        return self.mass.sum(0)

    def verified(self, shifts: Tensor) -> Tensor:
        """As `confusion`, even where a subclass takes a short cut while it searches."""
        return self.confusion(shifts)

    def misses(self, shifts: Tensor) -> bool:
        """Tell whether any rule lacks even half of its headroom."""
        return bool(self._shortfall(self.confusion(shifts), self.headroom / 2) > 0)

    def run(self) -> Tensor:
        """Give the best shifts found, which are never worse on these rows than no shift."""
        shifts = start = torch.zeros_like(self.sizes)
        if self.free.sum() < 2 and not self.misses(start):
            return start
        binary, headroom = len(start) == 2, self.headroom
        if binary or not self.goal.differentiable:
            shifts = self._sweep(shifts, self.free, headroom)
        if self.goal.differentiable and not binary:
            shifts = self._climb(shifts)
        elif self.goal.differentiable:
            smoothed = self._climb(shifts, rounds=1)
            same = torch.equal(self.confusion(smoothed), self.confusion(shifts))
            shifts = shifts if same or self.misses(smoothed) else smoothed
        if self.misses(shifts):
            shifts = self._sweep(shifts, self._lacking(shifts), headroom)
        if self.misses(shifts):  # The headroom is out of reach; the floors themselves may not be.
            headroom = torch.zeros_like(headroom)
            shifts = self._sweep(shifts, self.ruled, headroom)
        both = [self.verified(shifts), self.verified(start)]
        return shifts if self._best(both, headroom / 2)[0] else start

    def _shortfall(self, confusion: Tensor, headroom: Tensor) -> Tensor:
        return (headroom - self.goal.slack(confusion) - _ROUNDING).clamp_min(0).sum(-1)

    def _lacking(self, shifts: Tensor) -> Tensor:
        """Mark the classes of the constraints that lack their headroom."""
        groups = torch.cat([self.goal.groups(rule) for rule in self.goal.require])
        return groups[self.goal.slack(self.confusion(shifts)) < self.headroom].any(0)

    def _best(self, confusions: Tensor | list[Tensor], headroom: Tensor) -> Tensor:
        """Mark the candidates that come nearest to the rules and, among those, score highest."""
        batches = confusions if isinstance(confusions, list) else [confusions]
        shortfall = torch.cat([self._shortfall(each, headroom).view(-1) for each in batches])
        score = torch.cat([self.goal.score(each).reshape(-1) for each in batches])
        nearest = shortfall <= shortfall.min() + _ROUNDING
        score = score.nan_to_num(-torch.inf).where(nearest, -torch.inf)
        return nearest & (score >= score.max() - _ROUNDING)

    def _climb(self, shifts: Tensor, rounds: int = 6) -> Tensor:
        """Maximise the smoothed objective; rules enter through an augmented Lagrangian."""
        smallest = self.sizes[self.free].min().clamp_min(1).item()
        top = self.scores.topk(2).values
        gap = (top[:, 0] - top[:, 1]).median().clamp(1e-6, 4).item()
        bandwidth = 0.4 * gap * smallest**-0.2  # The rate at which a kernel estimate narrows.
        omega = 5 * smallest**0.5  # Recalls within a standard error of the worst also count.
        unit = 1.0 if self.goal.kind != "cost" else self._cost_of_guessing()
        smoothed = self._smoother(bandwidth)
        multipliers, stiffness = torch.zeros_like(self.headroom), 20.0

        def spread(steps: Tensor) -> Tensor:
            # Centred, so that the free classes cannot all outbid a fixed one.
            return (steps - steps[self.free].mean()) * self.free * gap

        def loss(steps: Tensor) -> Tensor:
            confusion = smoothed(spread(steps))
            value = -(-omega * self.goal.parts(confusion) / unit).logsumexp(-1) / omega
            pull = multipliers + stiffness * (self.headroom - self.goal.slack(confusion))
            penalty = pull.clamp_min(0).square().sum() / (2 * stiffness)
            return penalty - value + 0.3 * (steps.square() / self.sizes.clamp_min(1)).mean()

        steps, last_shortfall = shifts / gap, torch.inf
        for _ in range(rounds):
            steps = _minimise(loss, steps)
            lack = self.headroom - self.goal.slack(self.confusion(spread(steps)))
            shortfall = (lack - self.headroom / 2).clamp_min(0).sum().item()
            if not _ROUNDING < shortfall < 0.9 * last_shortfall:  # Met, or no longer improving.
                break
            last_shortfall = shortfall
            # Exact counts drive the multipliers, which cancels the bias of smoothing.
            multipliers, stiffness = (multipliers + stiffness * lack).clamp_min(0), 2 * stiffness
        return spread(steps)

    def _smoother(self, bandwidth: float) -> Callable[[Tensor], Tensor]:
        """From shifts to a confusion matrix in which rows are shared among close classes."""
        scores, mass = (self.scores / bandwidth).T.float().contiguous(), self._steadied_mass()

        def smoothed(shifts: Tensor) -> Tensor:
            logits = scores + (shifts / bandwidth).float()[:, None]
            # The floor keeps denormal numbers, which are slow, out of the product.
            chances = (logits - logits.detach().amax(0)).clamp_min(-25).softmax(0)
            return (chances @ mass).T.double()

        return smoothed

    def _steadied_mass(self) -> Tensor:
        """Add to each class a few rows' worth of where the probabilities expect it to be."""
        expected = self.probabilities.clamp_min(1e-12) * self.mass.sum(1, keepdim=True)
        expected = expected / expected.sum(0) * self.mass.sum(0)
        return self.mass.lerp(expected, PRIOR_ROWS / (PRIOR_ROWS + self.sizes)).float()

    def _cost_of_guessing(self) -> float:
        """What a random guess loses to the best prediction: the natural unit of a cost."""
        costs = self.goal.costs
        regret = 0.0 if costs is None else self.shares @ (costs.mean(1) - costs.amin(1))
        return float(regret) or 1.0

    def _sweep(self, shifts: Tensor, classes: Tensor, headroom: Tensor) -> Tensor:
        """Give each marked class in turn its best cut-off, until none moves."""
        shifts, binary = shifts.clone(), len(shifts) == 2
        for _ in range(1 if binary else 3):
            before = shifts.clone()
            for label in classes.nonzero().flatten().tolist()[: 1 if binary else None]:
                cuts, confusions, current = self._cut_offs(shifts, label)
                best = self._best(confusions, headroom).nonzero().flatten()
                if binary or current not in best:
                    shifts[label] = cuts[best[len(best) // 2]]  # The middle of a plateau.
            if torch.equal(shifts, before):
                break
        return shifts

    def _cut_offs(self, shifts: Tensor, label: int) -> tuple[Tensor, Tensor | list[Tensor], int]:
        """Give rising shifts for one class, their confusion matrices, and the present one's place.

        With two classes these are all the shifts that differ in a prediction. With more, or for a
        user's function on many rows, they are a selection, densest near the present shift.
        """
        n_classes = len(shifts)
        rivals = self.scores + shifts
        rivals[:, label] = -torch.inf
        to_beat, runner_up = rivals.max(1)
        needed = to_beat - self.scores[:, label]  # The shift from which a row goes to `label`.
        n_strides = 512 if n_classes == 2 else min(24, max(4, 2**16 // n_classes**2))
        every = 0 if n_classes > 2 else _MOST_CALLS if self.goal.kind == "function" else torch.inf
        cuts, current = cut_points(needed, shifts[label], n_strides, every)

        first_won = torch.searchsorted(cuts, needed)
        won = self.mass.new_zeros(len(cuts) + 1, n_classes, n_classes)  # [cut, rival, true]
        won.view(-1, n_classes).index_add_(0, first_won * n_classes + runner_up, self.mass)
        confusions = won.flip(0).cumsum(0).flip(0)[1:]  # The rows that each rival still holds.
        confusions[:, label] = won.sum(1).cumsum(0)[:-1]
        return cuts, confusions.mT, current


def cut_points(
    needed: Tensor, shift: Tensor, n_strides: int, every: float = 0
) -> tuple[Tensor, int]:
    """Give rising shifts between those `needed` to win each row, and the place of `shift`.

    Of more than `every`, only `n_strides` on each side of it are kept.
    """
    edges = needed.unique()
    edges = edges[torch.cat([edges.diff() > 1e-9, torch.tensor([True])])]
    cuts = torch.cat([edges[:1] - 1, (edges[:-1] + edges[1:]) / 2, edges[-1:] + 1])
    current = int(torch.searchsorted(edges, shift))
    if len(cuts) <= every:
        return cuts, current
    strides = torch.logspace(0, 1, n_strides, base=len(cuts)).round().long()
    places = torch.cat([current - strides, torch.tensor([current]), current + strides])
    places = places.clamp(0, len(cuts) - 1).unique()
    return cuts[places], int(torch.searchsorted(places, current))


def _minimise(loss: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    def value_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            value = loss(steps := torch.tensor(point, requires_grad=True))
            (gradient,) = torch.autograd.grad(value, steps)
        return value.nan_to_num(1e30).item(), gradient.nan_to_num(0).numpy()

    options = {"maxfun": 50, "ftol": 1e-6, "gtol": 1e-6}
    bounds = [(-25, 25)] * len(start)
    found = minimize(value_and_gradient, start.numpy(), jac=True, bounds=bounds, options=options)
    return torch.from_numpy(found.x)
