"""Step 5: how the model did on the held-out rows, and what may be claimed of that."""

from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from steadfit._crowded import compact
from steadfit._learners.out_of_fold import LabelKind, OutOfFold
from steadfit._network.attack import Decision, ModelSelection
from steadfit._network.threat import ColumnThreat
from steadfit._pipeline.decide import unmet_rules
from steadfit._pipeline.figures import Assessment, assess, held_out_figures
from steadfit.objectives.internal import Goal


class Robust(NamedTuple):
    """How a model fares under a threat.

    Attributes:
        threat: The threat, as text.
        objective: The name of the objective.
        assessment: The figures under attack.
        exact: Whether the worst case was solved for. If not, they are upper bounds.
        selection: How the model was chosen, if these are the figures of a fit.
    """

    threat: str
    objective: str
    assessment: Assessment
    exact: bool
    selection: ModelSelection | None = None


class Performance(NamedTuple):
    """How a model and its decision rule did on the held-out rows.

    Attributes:
        assessments: The headline first. Then the agreement with the given labels, if that is not
            the headline, and last any what-if.
        stages: The objective after each stage of learning, by the headline's labels.
        warnings: Rules that could not be met.
        robust: The figures under attack, if the model was fitted against a threat.
        baseline: The objective of the first stage, with a decision rule tuned on the given labels.
        margin_cost: What the objective lost by aiming above the rules' floors.
    """

    assessments: list[Assessment]
    stages: dict[str, float]
    warnings: list[str]
    robust: Robust | None
    baseline: float | None = None
    margin_cost: float | None = None

    def by(self, labels: LabelKind) -> Assessment | None:
        """The figures against one kind of label, if there are any."""
        return next((each for each in self.assessments if each.labels == labels), None)


def assess_held_out(
    goal: Goal,
    held: OutOfFold,
    decision: Decision,
    threat: ColumnThreat | None,
    selection: ModelSelection | None,
    mode: str,
) -> Performance:
    """Judge the cross-fitted predictions, and each stage that led to them."""
    headline, predictions, robust = held.headline_labels, decision.predictions, None
    if threat is not None and decision.worst is not None:
        figures = assess(goal, held.tally(decision.worst, held.hard_labels), held.hard_labels)
        robust = Robust(threat.text, goal.name, figures, decision.exact, selection)
    assessments = [
        held_out_figures(goal, held, predictions, kind, of_folds=mode == "blend")
        for kind in dict.fromkeys((headline, "given", held.best_labels))
    ]

    def score(of: Tensor) -> float:
        if headline == "checked" and held.sample is not None:
            return float(held.measure(of).score(goal)[0])
        return float(goal.score(compact(held.confusion(of, headline))))

    stages = {
        name: score(of) for name, of in (held.stages | {"decision rule": predictions}).items()
    }
    baseline = None
    if held.baseline is not None:  # Forced to meet floors on wrong labels, it would be a straw man.
        baseline = score(_as_given(held, held.baseline).predict(replace(goal, require=())))
    cost = None if decision.touching is None else score(decision.touching) - score(predictions)
    warnings = unmet_rules(goal, held, decision, attacked=threat is not None)
    return Performance(assessments, stages, warnings, robust, baseline, cost)


def _as_given(held: OutOfFold, probabilities: Tensor) -> OutOfFold:
    """The rows as a plain model has them: its own probabilities, and the labels taken for true."""
    labels = held.labels
    prior = labels.best.bincount(labels.weights, labels.n_classes) / labels.weights.sum()
    noise = replace(held.noise, prior=prior)
    return replace(held, cross_fitted=probabilities, posterior=labels.best, noise=noise)
