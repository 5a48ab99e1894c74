"""Step 4: the decision rule, and what rules tuned on the other folds make of each fold."""

from steadfit._learners.out_of_fold import OutOfFold
from steadfit._network.attack import Decision, decide_under_attack
from steadfit._network.model import NetworkModel
from steadfit._network.threat import ColumnThreat
from steadfit._progress import progress_bar
from steadfit.objectives.internal import Goal


def decide(goal: Goal, held: OutOfFold, model: object, threat: ColumnThreat | None) -> Decision:
    """Tune on the held-out rows; under a threat, on what an attack on the model makes of them."""
    with progress_bar("Tuning the decision rule"):
        if threat is None:
            return Decision(held.tune(goal), held.predict(goal))
        assert isinstance(model, NetworkModel)
        return decide_under_attack(goal, held, model.network, threat.on_table(model.standardiser))
