"""Attacking a `network` model as it is deployed, its decision rule included."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from steadfit.attacks import Threat, evaluate_robustness, pgd
from steadfit.attacks.internal import linear_robust_logits, strict_predictions
from steadfit.objectives import DecisionRule
from steadfit.objectives.internal import Goal, soft_targets
from steadfit.pipeline._assess import Assessment
from steadfit.pipeline._decide import decide
from steadfit.pipeline._held_out import HeldOut
from steadfit.pipeline._judge import Labels, Tally, tally
from steadfit.predictor._row_network import RowNetwork

_CHUNK = 1024


class Contest(NamedTuple):
    """The models that were trained against the threat.

    Attributes:
        objective: What they were compared by.
        scores: That objective under attack on the validation rows, by name, the winner first.
    """

    objective: str
    scores: dict[str, float]


@dataclass(frozen=True)
class Robust:
    """How a model fares under a threat.

    Attributes:
        threat: The threat, as text.
        objective: The name of the objective.
        assessment: The figures under attack.
        exact: Whether the worst case was solved for. If not, they are upper bounds.
        contest: How the model was chosen, if these are the findings of a fit.
    """

    threat: str
    objective: str
    assessment: Assessment
    exact: bool
    contest: Contest | None = None

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild a fit's findings from `dataclasses.asdict` of them."""
        assessment, contest = Assessment.from_state(state["assessment"]), Contest(*state["contest"])
        return cls(state["threat"], state["objective"], assessment, state["exact"], contest)


class Attacked(NamedTuple):
    """A rule tuned under attack, and what rules tuned on the other folds made of each fold.

    Attributes:
        rule: Tuned on all the rows.
        clean: The predictions with no attack.
        tally: The worst predictions, counted.
        labels: What they were counted against.
    """

    rule: DecisionRule
    clean: Tensor
    tally: Tally
    labels: Labels


def is_exact(network: RowNetwork, rule: DecisionRule) -> bool:
    """Whether the worst case can be solved for. A rule with costs bends straight borders."""
    return network.is_linear and rule.gain is None


def worst_predictions(
    network: RowNetwork,
    rule: DecisionRule,
    table: Tensor,
    labels: Tensor,
    threat: Threat,
    **search: Any,
) -> Tensor:
    """Give each row's worst prediction; `search` holds options of `evaluate_robustness`."""
    shifted = network.rescaled(1, rule.offsets).requires_grad_(False)
    if is_exact(network, rule):
        clean = strict_predictions(shifted(table), labels)
        worst = linear_robust_logits(shifted.head.weight, shifted.head.bias, table, labels, threat)
        return strict_predictions(worst, labels).where(clean == labels, clean)

    def with_costs(inputs: Tensor) -> Tensor:
        return rule.scores(network(inputs).double().softmax(1))

    scores = shifted if rule.gain is None else with_costs
    return evaluate_robustness(scores, table, labels, threat, **search).predictions


def decide_under_attack(
    goal: Goal, held: HeldOut, network: RowNetwork, table: Tensor, threat: Threat, **search: Any
) -> Attacked:
    """Tune the rule on attacked rows, and judge it by a fresh attack that knows the rule.

    An attack aims at a row's label, so the counts cannot be corrected for wrong labels.
    """
    likeliest = held.posterior.argmax(1)
    start = network.rescaled(1, decide(goal, held).offsets)
    chunks = zip(table.split(_CHUNK), likeliest.split(_CHUNK), strict=True)
    moved = [pgd(start, x, y, threat, steps=20, random_start=False) for x, y in chunks]
    with torch.no_grad():
        probabilities = torch.cat([network(each) for each in moved]).double().softmax(1)
    targets = soft_targets(likeliest, len(held.prior))
    tuning = replace(held, probabilities=probabilities, posterior=targets)

    kind: Labels = "given" if held.checked_weights is None else "checked"
    labels = held.given if kind == "given" else held.checked.where(held.checked >= 0, held.given)
    clean, worst = torch.zeros_like(labels), torch.zeros_like(labels)
    folds = held.fold_masks
    rules = [decide(goal, replace(tuning, weights=held.weights * ~fold)) for fold in folds]
    if all(rule.offsets.equal(rules[0].offsets) for rule in rules):  # One attack serves them all.
        folds, rules = folds.any(0, keepdim=True), rules[:1]
    for fold, rule in zip(folds, rules, strict=True):
        clean[fold] = rule.predict(held.unseen[fold])
        worst[fold] = worst_predictions(network, rule, table[fold], labels[fold], threat, **search)
    return Attacked(decide(goal, tuning), clean, tally(held, worst, kind), kind)
