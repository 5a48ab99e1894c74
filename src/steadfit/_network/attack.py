"""Attacking a `network` model as it is deployed, its decision rule included."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from steadfit._arrays import in_float64
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._network.row_network import RowNetwork
from steadfit.attacks import Threat, evaluate_robustness, pgd
from steadfit.attacks.internal import linear_robust_logits, strict_predictions
from steadfit.objectives import DecisionRule
from steadfit.objectives.internal import Goal, soft_targets

_CHUNK = 1024


class ModelSelection(NamedTuple):
    """The models that were trained against the threat.

    Attributes:
        objective: What they were compared by.
        scores: That objective under attack on the validation rows, by name, the winner first.
    """

    objective: str
    scores: dict[str, float]


class Decision(NamedTuple):
    """A decision rule tuned on all held-out rows, and what those tuned on other folds made of each.

    Attributes:
        decision_rule: The one that the model will use.
        predictions: With no attack.
        worst: Under a threat, the worst predictions within it.
        exact: Whether those were solved for.
        touching: The predictions of rules that aim at the floors themselves, with no margin.
    """

    decision_rule: DecisionRule
    predictions: Tensor
    worst: Tensor | None = None
    exact: bool = False
    touching: Tensor | None = None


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
        return rule.scores(in_float64(network(inputs)).softmax(1))

    scores = shifted if rule.gain is None else with_costs
    return evaluate_robustness(scores, table, labels, threat, **search).predictions


def decide_under_attack(
    goal: Goal, held: OutOfFold, network: RowNetwork, threat: Threat, **search: Any
) -> Decision:
    """Tune the rule on attacked rows, and judge it by a fresh attack that knows the rule.

    An attack aims at a row's label, so the counts cannot be corrected for wrong labels.
    """
    likeliest, table = held.posterior.argmax(1), held.table
    assert table is not None
    start = network.rescaled(1, held.tune(goal).offsets)
    chunks = zip(table.split(_CHUNK), likeliest.split(_CHUNK), strict=True)
    moved = [pgd(start, x, y, threat, steps=20, random_start=False) for x, y in chunks]
    with torch.no_grad():
        probabilities = torch.cat([network(each) for each in moved]).double().softmax(1)
    targets = soft_targets(likeliest, held.labels.n_classes)
    tuning = replace(held, probabilities=probabilities, posterior=targets)

    labels = held.labels.given if held.hard_labels == "given" else held.labels.best
    clean, worst = torch.zeros_like(labels), torch.zeros_like(labels)
    folds = held.fold_masks
    rules = [tuning.weighted(~fold).tune(goal) for fold in folds]
    if all(rule.offsets.equal(rules[0].offsets) for rule in rules):  # One attack serves them all.
        folds, rules = folds.any(0, keepdim=True), rules[:1]
    for fold, rule in zip(folds, rules, strict=True):
        clean[fold] = rule.predict(held.cross_fitted[fold])
        worst[fold] = worst_predictions(network, rule, table[fold], labels[fold], threat, **search)
    tuned = tuning.tune(goal)
    return Decision(tuned, clean, worst, is_exact(network, tuned))
