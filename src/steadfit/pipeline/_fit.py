"""The steps of `fit` in order, and `retune`, which repeats the last two."""

import math
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from steadfit._progress import progress_bar
from steadfit.objectives import DecisionRule
from steadfit.objectives.internal import Goal, Objective, Require, bind_goal
from steadfit.pipeline._assess import forecast
from steadfit.pipeline._attack import Contest, Robust, decide_under_attack, is_exact
from steadfit.pipeline._blend_mode import learn_blend
from steadfit.pipeline._decide import decide, unseen_predictions
from steadfit.pipeline._excerpts import excerpts
from steadfit.pipeline._fitted import Findings, Fitted, Rows
from steadfit.pipeline._judge import best_labels, tally
from steadfit.pipeline._learnt import Learnt
from steadfit.pipeline._network_mode import learn_network
from steadfit.pipeline._recipe import Recipe
from steadfit.pipeline._task import Task, prepare
from steadfit.pipeline._threat import ColumnThreat, bind_threat
from steadfit.predictor._predictor import Model, Predictor
from steadfit.predictor._single import Single


def fit(
    frame: pd.DataFrame,
    labels: Any,
    recipe: Recipe,
    *,
    weights: Any = None,
    groups: Any = None,
    checked: Any = None,
) -> Fitted:
    """Go from a frame of features and their labels to a model and its assessment."""
    task = prepare(frame, labels, recipe, weights=weights, groups=groups, checked=checked)
    learnt = learn_network(task) if recipe.mode == "network" else learn_blend(task)
    rows = _rows(task, learnt, frame.index)
    threat = None
    if recipe.threat is not None:
        threat = bind_threat(recipe.threat, task.features, list(frame.columns))
    rule, judged = _decide_and_assess(task.goal, rows, learnt.model, threat, learnt.contest)
    findings = Findings(
        settings=recipe.to_state(),
        source={},
        input_columns=list(frame.columns),
        counts=task.given.bincount(minlength=len(task.classes)).tolist(),
        n_checked=int((task.checked >= 0).sum()),
        noise_rate=None if math.isnan(learnt.noise_rate) else learnt.noise_rate,
        transition=learnt.held_out.transition.tolist(),
        prior=learnt.held_out.prior.tolist(),
        notes=[*task.features.notes, *learnt.notes],
        cautions=task.cautions,
        **judged,
    )
    predictor = Predictor(task.classes, task.features, learnt.model, task.goal, rule)
    return Fitted(predictor, findings, rows)


def retune(fitted: Fitted, objective: Objective, require: Require) -> Fitted:
    """Fit and assess a new decision rule from the stored held-out predictions."""
    rows, counts = fitted.require_rows(), torch.tensor(fitted.findings.counts)
    goal = bind_goal(objective, require, fitted.predictor.classes, counts)
    goal = goal.without(rows.held_out.tiny)
    threat = contest = None
    if fitted.findings.robust is not None:
        threat, contest = fitted.bind_threat(), fitted.findings.robust.contest
    rule, judged = _decide_and_assess(goal, rows, fitted.predictor.model, threat, contest)
    predictor = replace(fitted.predictor, goal=goal, rule=rule)
    return Fitted(predictor, replace(fitted.findings, **judged), rows)


def _decide_and_assess(
    goal: Goal, rows: Rows, model: Model, threat: ColumnThreat | None, contest: Contest | None
) -> tuple[DecisionRule, dict[str, Any]]:
    held, robust = rows.held_out, None
    with progress_bar("Tuning the decision rule"):
        if threat is None:
            rule, predictions = decide(goal, held), unseen_predictions(goal, held)
        else:
            assert isinstance(model, Single)
            assert rows.table is not None
            rule, predictions, counted, labels = decide_under_attack(
                goal, held, model.network, rows.table, threat.on_table(model.standardiser)
            )
            exact = is_exact(model.network, rule)
            attacked = forecast(goal, held, counted, labels)
            robust = Robust(threat.text, goal.name, attacked, exact, contest)
    best, of_folds = best_labels(held), not isinstance(model, Single)
    stages = rows.stages | {"decision rule": predictions}
    return rule, {
        "robust": robust,
        "assessments": [
            forecast(goal, held, tally(held, predictions, labels), labels, of_folds=of_folds)
            for labels in dict.fromkeys((best, "given"))
        ],
        "stages": {
            name: float(goal.score(tally(held, each, best).confusion))
            for name, each in stages.items()
        },
        "warnings": [
            f"{text} cannot be met{' under attack' if threat else ''}. This is the nearest model, "
            f"which falls short by {100 * gap:.1f} points on the rows it was tuned on. Lower the "
            "floor, or add rows or columns."
            for text, gap in rule.shortfall.items()
        ],
    }


def _rows(task: Task, learnt: Learnt, index: pd.Index) -> Rows:
    def spread(values: Tensor, fill: float) -> Tensor:
        """From the labelled rows to all that were passed in."""
        whole = values.new_full((len(index),), fill)
        whole[task.positions] = values
        return whole

    return Rows(
        held_out=learnt.held_out,
        stages=learnt.stages,
        index=index,
        ids=None,
        given=spread(task.given, -1),
        checked=spread(task.checked, -1),
        suggested=spread(learnt.suggested, -1),
        p_wrong=spread(learnt.p_wrong, math.nan),
        excerpts=excerpts(task, learnt.p_wrong),
        table=learnt.table,
    )
