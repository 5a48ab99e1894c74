"""Measuring with a few checked rows, by the difference estimator.

A model guesses every row's true class, and the checked sample corrects the sum of those guesses:

    total = sum over all rows of guess + sum over the sample of stands_for * (truth - guess)

That is unbiased however bad the guesses are, and the better they are the narrower its interval
(prediction-powered inference; Angelopoulos et al., 2023). It needs no checked row in every class.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from scipy.special import stdtrit
from torch import Tensor
from torch.nn.functional import one_hot

from steadfit.noise.internal import Labels
from steadfit.objectives.internal import LEVEL, Goal, ratio

_DEGREES = 30  # Of freedom: a standard error rests on the few dozen rows that were guessed wrong.
_Z = float(stdtrit(_DEGREES, (1 + LEVEL) / 2))
_UNSEEN = 2.7  # As in a score interval: a sample can miss what it should have shown so many times.
# The same two for a one-sided bound. What 2.3 sampled rows should show, one sample in ten misses.
_BOUND_Z, _BOUND_UNSEEN = float(stdtrit(_DEGREES, LEVEL)), -math.log(1 - LEVEL)
_TELLING_ROWS = 10.0  # With so many sampled rows in a class, they and the guesses count alike.
_RELABELLINGS = 2000  # Drawn in place of a sum over all triples of classes.


class Estimate(NamedTuple):
    """Some figures, each with what its interval is made of.

    Attributes:
        value: The figure to show.
        centre: The unbiased estimate, which may lie out of range.
        error: Its standard error.
        fall: How far one more sampled row with an unexpected label would lower it.
        rise: How far such a row would raise it.
        counted: A share among the checked rows alone, if no sampled row counts against it; else 0.
        run: How many sampled rows those checked rows are worth.
    """

    value: Tensor
    centre: Tensor
    error: Tensor
    fall: Tensor
    rise: Tensor
    counted: Tensor | None = None
    run: Tensor | None = None

    def ends(self, z: float = _Z) -> tuple[Tensor, Tensor]:
        """The interval. Near 0 or 1, and with few rows, the standard error alone is too small."""
        below, above = (
            torch.hypot(z * self.error, _UNSEEN * each) for each in (self.fall, self.rise)
        )
        return self._low(below, _UNSEEN), self.value.maximum(self.centre + above)

    def worst(self) -> Tensor:
        """The lowest of these shares as [value, low, high]; NaN if there is none."""
        if not len(self.value):
            return self.value.new_full((3,), torch.nan)
        # Any one high end that is too low would spoil the minimum, so they must all hold at once.
        high = self.ends(float(stdtrit(_DEGREES, 1 - (1 - LEVEL) / 2 / len(self.value))))[1]
        return torch.stack([self.value.min(), self.ends()[0].min(), high.min()]).clamp(0, 1)

    def bound(self) -> Tensor:
        """What all these shares exceed, with 90% confidence; NaN if there is none.

        Unexpected labels are a Poisson count, whose limit is close to k + z sqrt(k + 1) + 1.
        """
        lows = self._low(_BOUND_Z * torch.hypot(self.error, self.fall) + self.fall, _BOUND_UNSEEN)
        return lows.min().clamp(0, 1) if len(lows) else lows.new_tensor(torch.nan)

    def complement(self) -> "Estimate":
        """Of one minus these shares."""
        return Estimate(1 - self.value, 1 - self.centre, self.error, self.rise, self.fall)

    def means(self, groups: Tensor) -> "Estimate":
        """The mean over each group of classes that has any."""
        mean = (groups / groups.sum(1, keepdim=True))[groups.any(1)].double()
        squares, error = mean.square(), (mean.square() @ self.error.square()).sqrt()
        steps, single = (squares @ self.fall, squares @ self.rise), (mean == 1).double()
        runs = (None if each is None else single @ each for each in (self.counted, self.run))
        return Estimate(mean @ self.value, mean @ self.centre, error, *steps, *runs)

    def _low(self, below: Tensor, unseen: float) -> Tensor:
        """A run of hits proves a share whatever the guesses say, by Clopper and Pearson's bound.

        Were the better of the two taken after a miss as well, it would fail too often.
        """
        low = self.centre - below
        if self.counted is not None and self.run is not None:
            low = low.maximum(self.counted + (-unseen / self.run).expm1())
        return self.value.minimum(low)


@dataclass(frozen=True, eq=False)
class CheckedSample:
    """What turns the checked rows of some `Labels` into measurements.

    Attributes:
        guesses: Each row's p(true class), by a model that did not see the row's own check.
        stands_for: How many rows each row stands for; 0 outside the sample.
    """

    guesses: Tensor
    stands_for: Tensor

    def take(self, rows: Tensor) -> Self:
        """Pick rows by position or mask. They must be a random part of all."""
        return replace(self, guesses=self.guesses[rows], stands_for=self.stands_for[rows])

    @property
    def is_census(self) -> bool:
        """Whether every row was checked."""
        return bool((self.stands_for == 1).all())

    def noise_rate(self, labels: Labels) -> tuple[float, tuple[float, float]]:
        """The share of the given labels that were wrong, with its interval."""
        own = ~labels.is_trusted
        guess = 1 - self.guesses.double().gather(1, labels.given[:, None])[own, 0]
        wrong, weights = labels.is_wrong[own].double(), self.stands_for[own] / own.sum()
        spread, centred = weights * (weights - 1 / own.sum()).clamp(min=0), guess - guess.mean()
        # The guesses count for as much as makes the variance least.
        slope = ratio(spread @ (centred * (wrong - weights @ wrong)), spread @ centred.square())
        residuals = wrong - slope.clamp(0, 1) * centred
        centre = weights @ residuals / weights.sum()
        error, step = (spread @ (residuals - centre).square()).sqrt(), spread.sum()
        known = float(wrong.mean()), 1 - float((labels.is_checked[own].double() - wrong).mean())
        rate = centre.clamp(*known)
        ends = Estimate(rate, rate, error, step * rate, step * (1 - rate)).ends()
        low, high = (float(end.clamp(*known)) for end in ends)
        return float(rate), (low, high)

    def measure(self, labels: Labels, predictions: Tensor) -> "Measurement":
        """Count some predictions against the true classes."""
        weights, guesses = labels.weights / labels.weights.sum(), self.guesses.double()
        residuals = one_hot(labels.best, labels.n_classes) - guesses
        mass = (guesses + self.stands_for[:, None] * residuals) * weights[:, None]
        # By the weights of all rows, since the sample may have missed the few heavy ones.
        sampled, usual = self.stands_for * (weights > 0), weights.square().sum()
        step = float(usual * ratio(sampled @ (sampled - 1).clamp(min=0), sampled.sum()))
        own = ratio(*(labels.best.bincount(weights**power, labels.n_classes) for power in (2, 1)))
        guessed, unbiased = (
            _by_prediction(each, predictions) for each in (guesses * weights[:, None], mass)
        )
        rows = guessed.sum(1, keepdim=True)
        steady = guessed.lerp(
            unbiased, 1 - _TELLING_ROWS * step / (rows + _TELLING_ROWS * step + 1e-300)
        )
        steady = steady.clamp(min=0) + 1e-9 * guessed
        checks = labels.best, self.stands_for, step, (own / usual).clamp(min=1)
        return Measurement(steady / steady.sum(), mass, weights, predictions, *checks)


class Measurement(NamedTuple):
    """Predictions, counted. A figure is its value at `confusion`, corrected along its gradient.

    Attributes:
        confusion: C[true, predicted], drawn towards the guesses for classes with few sampled rows.
        mass: Each row's part in the difference estimate of C, by true class. It may be negative.
        weights: Each row's share of all.
        predictions: Each row's prediction.
        true: Its class, if it was checked.
        stands_for: As in `CheckedSample`.
        step: The share of all rows that one sampled row speaks for, beside itself.
        effects: How many times more that is in each class, whose rows may be heavy or alike.
        groups: Each row's set of copies or group, if any has more than one row.
    """

    confusion: Tensor
    mass: Tensor
    weights: Tensor
    predictions: Tensor
    true: Tensor
    stands_for: Tensor
    step: float
    effects: Tensor
    groups: Tensor | None = None

    def per_class(self, metric: str) -> Estimate:
        """Each class's "recall", "precision" or "coverage"."""
        named = one_hot(self.predictions, len(self.confusion)).double()
        everyone = self.weights[:, None].expand_as(named)
        # Each is a ratio of two sums over the rows.
        above, below, hits, size = {
            "recall": (
                self.mass * named,
                self.mass,
                self.confusion.diagonal(),
                self.confusion.sum(1),
            ),
            "precision": (
                self.mass * named,
                everyone * named,
                self.confusion.diagonal(),
                self.confusion.sum(0),
            ),
            "coverage": (everyone * named, everyone, self.weights @ named, everyone.sum(0)),
        }[metric]
        value = ratio(hits, size)
        size = size if metric == "recall" else below.sum(0)  # The predictions need no estimate.
        parts = ratio(above - value * below, size)
        step = ratio(torch.full_like(size, self.step * (metric != "coverage")), size)
        step, error = step * self.effects, self._error(parts)
        if metric == "recall":
            fall = _fall_of_recall(value, step)
        else:  # An unexpected label takes back its row's guess, which may be above the value.
            unchecked = (self.stands_for == 0).double()
            fall = step * ratio(unchecked @ above, unchecked @ below).maximum(value)
        runs = () if metric == "coverage" else self._runs(metric)
        return Estimate(value, value + parts.sum(0), error, fall, step * (1 - value), *runs)

    def rules(self, goal: Goal) -> Tensor:
        """What each rule bounds, as rows of [value, low, high, bound]."""
        found = []
        for rule in goal.require:
            own = self.per_class(rule.metric).means(goal.groups(rule))
            own = own if rule.at_most is None else own.complement()
            found.append(torch.cat([own.worst(), own.bound()[None]]))
        return torch.stack(found) if found else self.confusion.new_zeros(0, 4)

    def score(self, goal: Goal) -> Tensor:
        """The objective as [value, low, high]."""
        if not goal.scorable:
            return self.confusion.new_full((3,), torch.nan)
        if (groups := goal.recall_groups) is not None:
            return self.per_class("recall").means(groups).worst()
        centre, parts, gradient = self._linearised(goal)
        error, generator = self._error(parts), torch.Generator().manual_seed(0)
        # An unexpected label moves a row to another true class, a common one more often.
        cells, classes = (
            each.multinomial(_RELABELLINGS, True, generator=generator)
            for each in (self.confusion.flatten(), self.confusion.sum(1))
        )
        true, predicted = cells // len(gradient), cells % len(gradient)
        changes = (gradient[classes, predicted] - gradient[true, predicted])[classes != true]
        fall, rise = (
            self.step * (s * changes).clamp(min=0).square().mean().sqrt().nan_to_num()
            for s in (-1, 1)
        )
        ends = Estimate(centre, centre, error, fall, rise).ends()
        reach = torch.stack([*ends, *(centre + each for each in self._unmeasured(goal))])
        return torch.stack([centre, reach.min(), reach.max()]).clamp(*goal.limits)

    def gain(self, other: "Measurement", goal: Goal) -> Tensor:
        """The objective less that of other predictions for the same rows, as [value, low, high].

        Rows on which the two agree cancel, so it can be far surer than either score. It is NaN for
        a worst case, as the two may have different worst classes.
        """
        if not goal.scorable or goal.recall_groups is not None:
            return self.confusion.new_full((3,), torch.nan)
        (ours, parts, gradient), theirs = self._linearised(goal), other._linearised(goal)
        centre, error = ours - theirs[0], self._error(parts - theirs[1])
        # An unexpected label takes a row from one side to the other, but only where they differ.
        first, second = self.predictions, other.predictions
        leads = [gradient[true, first] - gradient[true, second] for true in (first, second)]
        differing = float(self.weights[first != second].sum())
        swing = self.weights @ (leads[0] - leads[1]).abs() / max(differing, 1e-300)
        unseen = swing * min(self.step, differing / _UNSEEN)
        return torch.stack([centre, *Estimate(centre, centre, error, unseen, unseen).ends()])

    def _runs(self, metric: str) -> tuple[Tensor, Tensor]:
        """Each class's `counted` and `run`."""
        classes = self.true if metric == "recall" else self.predictions
        weights, missed = self.weights * self.stands_for, self.true != self.predictions
        size, misses, by_chance = (
            classes.bincount(weights * rows, len(self.confusion))
            for rows in (1, missed, missed & (self.stands_for > 1))
        )
        run = size / max(self.step, 1e-300) / self.effects
        return ratio(size - misses, size) * (by_chance == 0), run

    def _error(self, parts: Tensor) -> Tensor:
        """The standard error of a sum over the rows. Those of one group may err together."""
        variance = parts.square().sum(0)
        if self.groups is not None:
            sums = parts.new_zeros(int(self.groups.max()) + 1, *parts.shape[1:])
            variance = variance.maximum(sums.index_add_(0, self.groups, parts).square().sum(0))
        return variance.sqrt()

    def _linearised(self, goal: Goal) -> tuple[Tensor, Tensor, Tensor]:
        """The objective's estimate, each row's part in its error, and its gradient."""
        gradient = goal.gradient(self.confusion)
        parts = (self.mass * gradient.T[self.predictions]).sum(1)
        centre = goal.score(self.confusion) + parts.sum() - (gradient * self.confusion).sum()
        return centre, parts - self.weights * parts.sum(), gradient

    def _unmeasured(self, goal: Goal) -> list[Tensor]:
        """How the score would move, were the rarest classes always missed or always found.

        They are as many as a sample can miss altogether, so only the guesses speak for them.
        """
        sizes, order = self.confusion.sum(1).sort()
        rare = order[sizes.cumsum(0) < min(_UNSEEN * self.step, 0.5)]
        if not len(rare):
            return []
        found = one_hot(rare, len(sizes)).double()
        missed = (1 - found) * (self.confusion.sum(0) + 1e-9)
        extremes = (
            self.confusion.index_copy(0, rare, rows * (sizes[: len(rare)] / rows.sum(1))[:, None])
            for rows in (missed, found)
        )
        return [goal.score(each) - goal.score(self.confusion) for each in extremes]


def _fall_of_recall(value: Tensor, step: Tensor) -> Tensor:
    """Unseen misses add to their class, so each counts for less than the one before.

    Unseen false hits shrink the class instead, and may be all of a small one.
    """
    by_misses = value / (1 + _BOUND_UNSEEN * step)
    by_false_hits = (1.001 - value) / (1 - _UNSEEN * step).clamp(min=1e-9)  # Even at a value of 1.
    return step * by_misses.maximum(by_false_hits).minimum(value)


def _by_prediction(mass: Tensor, predictions: Tensor) -> Tensor:
    return mass.new_zeros(mass.shape[1], mass.shape[1]).index_add_(0, predictions, mass).T
