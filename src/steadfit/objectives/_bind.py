"""Checking what a user asked for against the classes of the data."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from torch import Tensor

from steadfit._crowded import compact, identity
from steadfit._errors import InputError, listing, suggest
from steadfit.objectives._goal import DESCRIPTIONS, Goal
from steadfit.objectives._specs import (
    Cost,
    HeadTailRecall,
    Objective,
    QuadraticKappa,
    Require,
    floor_of,
    requirements,
)


def checked_objective(objective: Objective) -> Objective:
    """Refuse what is not an objective, and give an alias its main name."""
    if isinstance(objective, Cost | HeadTailRecall | QuadraticKappa) or callable(objective):
        return objective
    name = "balanced_accuracy" if str(objective) == "mean_recall" else str(objective)
    if name not in DESCRIPTIONS:
        raise InputError(f"Unknown objective {objective!r}. {suggest(name, DESCRIPTIONS)}")
    if name == "cost":
        raise InputError(
            "The objective 'cost' needs a cost matrix: Cost(matrix) in Python, or --costs FILE."
        )
    return name


def bind_goal(
    objective: Objective,
    require: Require,
    classes: Iterable[Any],
    counts: Any,
    *,
    prior: Any = None,
) -> Goal:
    """Bind an objective and its rules to the classes, or say why they do not fit.

    Args:
        objective: A name, a small object or a function of the confusion matrix.
        require: No rule, one or several, as text or as `Requirement`.
        classes: The labels, of any type, in the order of the confusion matrix.
        counts: The training rows of each class.
        prior: The class frequencies at which the rules are judged, if not those of `counts`.
    """
    names = tuple(str(label.item() if isinstance(label, Tensor) else label) for label in classes)
    sizes = tuple(map(float, counts))
    goal = Goal(checked_objective(objective), requirements(require), names, sizes)
    if (
        isinstance(objective, Cost)
        and not objective.classes
        and len(objective.matrix) != len(names)
    ):
        raise InputError(
            f"The cost matrix is {len(objective.matrix)} x {len(objective.matrix)}, but there are "
            f"{len(names)} classes: {listing(names)}. Give a row and a column for each."
        )
    if isinstance(objective, HeadTailRecall) and len(goal.tail) == len(names):
        raise InputError(f"The tail holds every class: {listing(names)}. Leave some for the head.")
    perfect = compact(identity(len(names)))
    goal.score(perfect), goal.slack(perfect)  # Resolves every name now, before any long work.
    frequencies = np.array([float(share) for share in (sizes if prior is None else prior)])
    if not _satisfiable(goal, frequencies / frequencies.sum()):
        raise InputError(
            f"These rules contradict each other or the sizes of the classes, so no classifier can "
            f"meet them: {listing(goal.rules)}. Coverages add up to 1; high recall makes a class's "
            "coverage at least about its frequency, and high precision at most. Relax a rule."
        )
    return goal


def bind_to_outputs(
    objective: Objective,
    require: Require,
    classes: Iterable[Any] | None,
    training: Tensor,
    validation: Tensor,
) -> Goal:
    """Bind a goal to a model's outputs, given each one's count in training and in validation."""
    names = list(range(len(validation)) if classes is None else classes)
    if not len(names) == len(training) == len(validation):
        raise InputError(
            f"The model has {len(validation)} outputs, but there are {len(names)} class names and "
            f"{len(training)} class frequencies. Give one for each output."
        )
    if absent := [name for name, rows in zip(names, validation, strict=True) if rows <= 0]:
        raise InputError(
            f"The validation rows hold none of class {listing(absent)}, so it cannot be tuned for. "
            "Give them rows of every class, for example with a stratified split."
        )
    return bind_goal(objective, require, names, training, prior=validation)


def _satisfiable(goal: Goal, prior: np.ndarray) -> bool:
    """Tell whether any confusion matrix meets the rules, by an LP in its diagonal and columns."""
    if all(rule.metric != "coverage" and rule.at_most is None for rule in goal.require):
        return True  # The perfect classifier does.
    eye = sparse.eye_array(len(prior))
    rows, floors = [sparse.hstack([-eye, eye])], [np.zeros(len(prior))]
    for rule in goal.require:
        members = goal.groups(rule).numpy() & ((prior > 0) | (rule.metric == "coverage"))
        members = members[members.any(1)]
        if rule.metric == "precision":  # A mean of several ratios is not linear, and is let pass.
            members = members[members.sum(1) == 1]
        mean = sparse.csr_array(members / members.sum(1, keepdims=True))
        sign, bound = (1, floor_of(rule)) if rule.at_most is None else (-1, rule.at_most)
        on_hits, on_coverage, floor = {
            "recall": (mean / np.where(prior > 0, prior, 1), 0 * mean, bound),
            "precision": (mean, -bound * mean, 0),
            "coverage": (0 * mean, mean, bound),
        }[rule.metric]
        rows.append(sign * sparse.hstack([on_hits, on_coverage]))
        floors.append(np.full(len(members), sign * floor))
    result = linprog(
        np.zeros(2 * len(prior)),
        A_ub=-sparse.vstack(rows),
        b_ub=-np.concatenate(floors),
        A_eq=[np.repeat([0, 1], len(prior))],
        b_eq=[1],
        bounds=[(0, share) for share in prior] + [(0, 1)] * len(prior),
    )
    return result.success
