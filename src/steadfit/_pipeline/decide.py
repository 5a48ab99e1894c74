"""Step 4: the decision rule, with enough margin over each floor to prove it where that can be."""

from dataclasses import replace
from itertools import combinations

from steadfit._learners.out_of_fold import OutOfFold
from steadfit._network.attack import Decision, decide_under_attack
from steadfit._network.model import NetworkModel
from steadfit._network.threat import ColumnThreat
from steadfit._pipeline.margin import with_margin
from steadfit._progress import progress_bar
from steadfit.objectives import Requirement
from steadfit.objectives.internal import Goal


def decide(goal: Goal, held: OutOfFold, model: object, threat: ColumnThreat | None) -> Decision:
    """Tune on the held-out rows; under a threat, on what an attack on the model makes of them."""
    with progress_bar("Tuning the decision rule"):
        if threat is not None:
            assert isinstance(model, NetworkModel)
            return decide_under_attack(
                goal, held, model.network, threat.on_table(model.standardiser)
            )
        rule, predictions = held.tune(goal, headroom=False), held.predict(goal, headroom=False)
        if rule.shortfall or not goal.require:
            return Decision(rule, predictions)
        return with_margin(goal, held, Decision(rule, predictions, touching=predictions))


def unmet_rules(goal: Goal, held: OutOfFold, decision: Decision, *, attacked: bool) -> list[str]:
    """Say which rules no decision rule meets, alone or together."""
    shortfall = decision.decision_rule.shortfall

    def lacks(*rules: Requirement) -> bool:
        return bool(held.tune(replace(goal, require=rules), headroom=False).shortfall)

    if shortfall and len(goal.require) > 1 and not attacked and not any(map(lacks, goal.require)):
        pairs = (pair for pair in combinations(goal.require, 2) if lacks(*pair))
        names = " and ".join(map(str, next(pairs, goal.require)))
        return [
            f"{names} can each be met, but cannot be met together. This is the nearest model. "
            "Relax one of them, or add rows or columns."
        ]
    return [
        f"{text} cannot be met{' under attack' if attacked else ''}. This is the nearest model, "
        f"which falls short by {100 * gap:.1f} points on the rows it was tuned on. Relax the "
        "rule, or add rows or columns."
        for text, gap in shortfall.items()
    ]
