"""The decision rule: from class probabilities to the prediction that serves a goal."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from steadfit._arrays import (
    Array,
    as_floats,
    as_labels,
    as_matrix,
    as_tensor,
    in_float64,
    places_among,
    text_classes,
)
from steadfit._crowded import CROWDED, row_blocks
from steadfit._errors import InputError, SteadfitWarning
from steadfit._torch_defaults import cpu_by_default
from steadfit.objectives._bind import bind_to_outputs
from steadfit.objectives._goal import WORST_CASE, Goal
from steadfit.objectives._metrics import confusion_matrix, soft_targets
from steadfit.objectives._search import OffsetSearch
from steadfit.objectives._shortlist import ShortlistSearch, by_class, likeliest
from steadfit.objectives._specs import EVERY, Objective, Require

_LINEAR = ("accuracy", "balanced_accuracy", "cost")  # Their Bayes rule is exact.
_SLIGHT_LIFT = 1.0  # In logits: classes whose sizes differ by under a factor of three.
_ROUNDING = 0.02  # How far probabilities that were printed or stored coarsely may be off.


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """Predicts the argmax of `log(p @ gain) + offsets` for class probabilities p.

    Attributes:
        offsets: Shape `(classes,)`.
        gain: The worth of each outcome, `gain[true, predicted]`, at least 0. None is the identity.
        shortfall: By how much each missed rule was missed on the tuning rows. Not in the state.
    """

    offsets: Tensor
    gain: Tensor | None = None
    shortfall: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "offsets", as_floats(self.offsets, "offsets"))
        if self.gain is not None:
            object.__setattr__(self, "gain", as_matrix(self.gain, "gain"))

    def scores(self, probabilities: Array) -> Tensor:
        """What `predict` takes the argmax of; differentiable.

        They are float64, and so on the CPU if the device of `probabilities` has none.
        """
        p = in_float64(as_tensor(probabilities, "probabilities"))
        if p.shape[-1:] != self.offsets.shape[-1:]:
            raise InputError(
                f"probabilities has shape {tuple(p.shape)}. Give a column for each of the rule's "
                f"{self.offsets.shape[-1]} classes."
            )
        expected = p if self.gain is None else p @ self.gain.to(p.device).double()
        return expected.clamp_min(1e-300).log() + self.offsets.to(p.device)

    def predict(self, probabilities: Array) -> Tensor:
        """Class indices for probabilities of shape `(rows, classes)`, on the same device."""
        p = as_tensor(probabilities, "probabilities")
        if p.ndim == 2 and len(blocks := row_blocks(len(p), max(1, p.shape[1]))) > 1:
            return torch.cat([self.predict(p[rows]) for rows in blocks])
        if (p < -_ROUNDING).any():
            raise InputError("probabilities has negative cells. Pass logits through softmax first.")
        return self.scores(p).argmax(-1).to(p.device)

    def to_state(self) -> dict[str, Tensor]:
        """The tensors that `DecisionRule(**state)` takes back."""
        return {"offsets": self.offsets} | ({} if self.gain is None else {"gain": self.gain})


@cpu_by_default()
def decision_rule(
    objective: Objective,
    probabilities: Array,
    targets: Array,
    *,
    require: Require = (),
    classes: Iterable[Any] | None = None,
    prior: Array | None = None,
) -> DecisionRule:
    """Fit the rule that turns any model's class probabilities into predictions for an objective.

    For "balanced_accuracy" this is post-hoc logit adjustment (Menon et al., 2021), for "accuracy"
    the argmax and for a `Cost` the least expected cost. Other objectives, and rules, get one fitted
    offset a class. A rule that cannot be met gives the nearest decision rule and a warning.

    Args:
        objective: A name, a small object or any function of the confusion matrix.
        probabilities: For rows that the model was not trained on, shape `(rows, classes)`.
        targets: Their class indices or names, or probabilities of their true classes.
        require: Rules, such as "recall[fraud]>=0.9".
        classes: The name of each column; by default its index. For targets that are text, the
            default is a frame's columns if they name the classes, and else the sorted names.
        prior: The class counts or frequencies in training, if they differ from those of `targets`.

    Examples:
        >>> p = torch.tensor([[0.9, 0.1], [0.9, 0.1], [0.8, 0.2], [0.6, 0.4]])
        >>> decision_rule("balanced_accuracy", p, torch.tensor([0, 0, 0, 1])).predict(p).tolist()
        [0, 0, 0, 1]
    """
    p = as_tensor(probabilities, "probabilities").detach().cpu()
    if p.ndim != 2 or (p < 0).any() or ((p.sum(1) - 1).abs() > _ROUNDING).any():
        raise InputError(
            f"probabilities has shape {tuple(p.shape)}; it must be (rows, classes), with rows that "
            "sum to 1. Pass logits through softmax first."
        )
    classes = text_classes(p.shape[1], [targets], probabilities) if classes is None else [*classes]
    targets = _as_targets(targets, classes)
    frequencies = confusion_matrix(targets, p.argmax(1), p.shape[1]).sum(1)
    prior = frequencies if prior is None else as_tensor(prior, "prior").cpu()
    goal = bind_to_outputs(objective, require, classes, prior, frequencies)
    rule = tune_rule(goal, p, targets, prior=prior)
    for text, gap in rule.shortfall.items():
        message = f"No offsets meet {text} on these rows. The nearest miss it by {gap:.3f}."
        warnings.warn(message, SteadfitWarning, stacklevel=3)
    return rule


def _as_targets(values: Array, classes: list[Any] | None) -> Tensor:
    """Numbers are indices, unless they cannot be and are the classes' names, such as -1 and 1."""
    targets = as_labels(values, "targets", classes=classes).detach().cpu()
    if classes is None or targets.ndim != 1:
        return targets
    found = set(targets.unique().tolist())
    if found <= set(range(len(classes))) or not found <= set(classes):
        return targets
    return torch.from_numpy(places_among(targets.numpy(), classes, "targets"))


def tune_rule(
    goal: Goal,
    probabilities: Tensor,
    targets: Tensor,
    *,
    weights: Tensor | None = None,
    prior: Tensor | None = None,
    fixed: Tensor | None = None,
    headroom: bool = True,
) -> DecisionRule:
    """Fit the decision rule for a goal. The same inputs give the same rule.

    The Bayes rule is used where it is exact and meets the rules. Otherwise one offset a class is
    tuned, aiming a standard error above each floor so that it tends to hold on new rows too. Rules
    that cannot be met give the nearest decision rule, with its `shortfall`.

    Args:
        goal: The objective and its rules.
        probabilities: Held-out, calibrated estimates, shape `(rows, classes)`.
        targets: Class probabilities of the same shape, or class indices.
        weights: How often each row counts.
        prior: The class frequencies behind `probabilities`; by default those of `targets`.
        fixed: Marks classes too small to tune on. Unless a rule names them, they stay out of
            worst cases, and take no more of the predictions than their own rows earn.
        headroom: Whether to aim above the floors. If not, the caller has raised them already.
    """
    probabilities = probabilities.detach().cpu()
    if not probabilities.sum(1).isfinite().all():
        raise InputError("The probabilities hold NaN or infinity. Check the model that gave them.")
    targets, n_classes, true = targets.detach().cpu(), len(goal.classes), None
    if n_classes > CROWDED:
        true, targets = likeliest(targets)
    else:
        probabilities, targets = probabilities.double(), soft_targets(targets, n_classes)

    def totals(values: Tensor) -> Tensor:
        return values.sum(0) if true is None else by_class(true, values, n_classes)

    weights = targets.new_ones(len(targets)) if weights is None else weights.cpu().double()
    mass = targets * (weights / weights.sum())[:, None]
    sizes = totals(targets * (weights > 0)[:, None])
    fixed = (sizes == 0) if fixed is None else fixed.cpu() | (sizes == 0)
    goal = goal.without(fixed)

    start = bayes_rule(goal, totals(mass) if prior is None else prior.cpu().double())
    named = [goal.groups(rule).any(0) for rule in goal.require if rule.classes != EVERY]
    held_back = fixed & (sizes > 0) & (torch.stack([fixed & False, *named]).sum(0) == 0)
    if true is None:
        search = OffsetSearch(goal, probabilities, start.scores(probabilities), mass, sizes, fixed)
    else:
        search = ShortlistSearch(goal, probabilities, start.scores, true, mass, sizes, fixed)
    earned = _earned(search, targets, totals(targets), held_back & _may_outbid(start))
    start = DecisionRule(start.offsets + earned, start.gain)
    search.move_start(earned)
    search.headroom *= headroom
    shifts = torch.zeros_like(sizes)
    if goal.kind not in _LINEAR or search.misses(shifts):
        shifts = search.run()
    margins = goal.margins(search.verified(shifts)).tolist()
    shortfall = {rule: -gap for rule, gap in zip(goal.rules, margins, strict=True) if gap < 0}
    return DecisionRule(start.offsets + shifts, start.gain, shortfall)


def _earned(search: OffsetSearch, targets: Tensor, sizes: Tensor, tiny: Tensor) -> Tensor:
    """Lower the offset of each tiny class that would take more rows than its evidence earns.

    Divided by its share, the noise in a stray label's probability outbids classes that overlap. So
    a class may take as many others' rows as it has rows, and as many again for each that it finds.
    """
    shifts = sizes.new_zeros(len(tiny))
    for _ in range(3 * bool(tiny.any())):  # The rows that one gives up may go to another.
        predictions = search.predictions(shifts)
        taken = predictions.bincount(minlength=len(sizes))
        for label in (tiny & (taken > 2 * sizes.clamp(min=1))).nonzero().flatten().tolist():
            rows = (predictions == label).nonzero()[:, 0]
            top = search.shifted(shifts, rows).topk(2).values
            leads, order = (top[:, 0] - top[:, 1]).sort(descending=True)
            hits, count = (
                search.of_class(targets, rows[order], label).cumsum(0),
                torch.arange(1, len(rows) + 1),
            )
            kept = int((count * (count - hits <= sizes[label].clamp(min=1) * (1 + hits))).max())
            shifts[label] -= leads[kept] + 1e-9 if kept < len(rows) else 0
    return shifts


def _may_outbid(rule: DecisionRule) -> bool:
    """Among crowded classes, a tiny one gains nothing where all are about as small."""
    even = len(rule.offsets) > CROWDED and rule.offsets.max() - rule.offsets.min() < _SLIGHT_LIFT
    return rule.gain is None and not even


def needs_rows(goal: Goal, prior: Tensor, fixed: Tensor) -> bool:
    """Tell whether `tune_rule` could give anything but `bayes_rule`."""
    searched = goal.kind not in _LINEAR and int((~fixed).sum()) >= 2
    held_back = bool(fixed.any()) and _may_outbid(bayes_rule(goal, prior))
    return bool(goal.require) or searched or held_back


def bayes_rule(goal: Goal, prior: Tensor) -> DecisionRule:
    """The best rule for a linear objective, and the place to start for any other."""
    if goal.costs is not None:
        # Any constant for each true class gives the same decisions. With these, offsets scale the
        # chance of a class for costs, and move the cut points of the scale for kappa.
        ceiling = goal.costs.amax(1, keepdim=True) if goal.kind == "cost" else goal.costs.max()
        return DecisionRule(torch.zeros_like(prior), ceiling - goal.costs)
    # F1, MCC and the like reward both recall and precision, so they start halfway.
    power = 1.0 if goal.kind in ("balanced_accuracy", *WORST_CASE) else 0.5
    offsets = -power * prior.where(prior > 0, prior.max()).log()
    return DecisionRule(torch.zeros_like(prior) if goal.kind == "accuracy" else offsets)
