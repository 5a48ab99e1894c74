"""From the user's `learners` to the learners, and the columns that each kind may see."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from steadfit._errors import InputError
from steadfit._learners import DEFAULT_LEARNERS
from steadfit._learners.learner import Learner
from steadfit._learners.own import own_learners
from steadfit._learners.probabilities import SCHEME, probability_columns, probability_learner


class Choice(NamedTuple):
    """The learners, and the columns that the built-in ones take as features."""

    learners: list[Learner]
    features: list[str]


def choose_learners(wanted: list[Any], columns: list[str]) -> Choice:
    """Read the entries of `learners`. Columns of probabilities are no features."""
    if not wanted:
        raise InputError("learners is empty. Name one, or leave it out for the default ones.")
    learners: list[Learner] = []
    reserved: set[str] = set()
    for spec in filter(_holds_probabilities, wanted):
        by_class = probability_columns(spec, columns)
        reserved |= set(by_class.values())
        number = f" {len(learners) + 1}" if learners else ""
        learners.append(probability_learner(by_class, f"given probabilities{number}"))
    features, default = [name for name in columns if name not in reserved], False
    for spec in wanted:
        if isinstance(spec, str) and spec == "default":
            default = True
        elif not _holds_probabilities(spec):
            learners += own_learners(spec, features, [each.name for each in learners])
    return Choice([*DEFAULT_LEARNERS, *learners], features) if default else Choice(learners, [])


def _holds_probabilities(spec: Any) -> bool:
    return isinstance(spec, Mapping) or (isinstance(spec, str) and spec.startswith(SCHEME))
