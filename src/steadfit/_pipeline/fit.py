"""The five steps of `fit`, and `retune`, which repeats the last two."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from steadfit._data.dataset import Dataset, make_dataset
from steadfit._data.votes import without_annotators
from steadfit._devices import current_device, using_device
from steadfit._learners.choice import choose_learners
from steadfit._learners.effort import EFFORTS
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._network.fit import fit_network
from steadfit._network.model import NetworkModel
from steadfit._network.threat import ColumnThreat, bind_threat
from steadfit._notes import collecting_notes, note
from steadfit._pipeline.assess import assess_held_out
from steadfit._pipeline.config import Config
from steadfit._pipeline.consensus import confidence
from steadfit._pipeline.decide import decide
from steadfit._pipeline.excerpts import excerpts
from steadfit._pipeline.memory import explaining_memory
from steadfit._pipeline.predictor import BlendModel, Predictor
from steadfit._pipeline.result import FitResult, Origin, RowResults, Summary
from steadfit._pipeline.stacking import CrossFit, model_the_noise, posterior_within
from steadfit._pipeline.telling import telling_cells
from steadfit.noise.internal import TINY_CLASS, Inference, Labels, stated_transition
from steadfit.objectives.internal import Goal, Objective, Require, bind_goal


def fit(
    frame: pd.DataFrame,
    y: Any,
    config: Config,
    *,
    weights: Any = None,
    groups: Any = None,
    checked: Any = None,
    votes: Any = None,
    ids: list[str] | None = None,
    fingerprints: Tensor | None = None,
    origin: Origin | None = None,
) -> FitResult:
    """Go from a frame of features and their labels to a model and its assessment."""
    effort, in_blend_mode = EFFORTS[config.effort], config.mode == "blend"
    with collecting_notes() as notes, using_device(config.device), explaining_memory(*frame.shape):
        # 1. Encode: check the input, and freeze the columns and the classes.
        current_device()
        frame = without_annotators(frame, votes)
        learners, featured = choose_learners(config.learner_list, list(frame.columns))
        dataset = make_dataset(
            frame,
            y,
            weights=weights,
            groups=groups,
            checked=checked,
            votes=votes,
            encoder=config.encoder,
            columns=featured,
        )
        goal = _goal(config.objective, config.require, dataset.classes, dataset.labels.sizes)
        stated = stated_transition(config.noise, len(dataset.classes))
        threat = _threat(config, dataset)
        if in_blend_mode and (left := len(dataset.unlabelled)):
            note(f"Rows with no label were left out: {left:,}. --mode network can learn from them.")

        # 2. Learn: predict every row from the other folds.
        folds = CrossFit(dataset, effort if in_blend_mode else EFFORTS["quick"], config.seed)
        folds.train(learners)

        # 3. Model the noise, and learn again through it. A network cannot speak for the labels
        # that it was trained on, so network mode too takes its T and its suspects from here.
        blend, held, inference = model_the_noise(folds, learners, stated)
        model: BlendModel | NetworkModel = blend
        selection = None
        del folds  # It holds the encoded rows.
        if not in_blend_mode:
            teach = partial(posterior_within, learners=learners, stated=stated, seed=config.seed)
            model, held, selection = fit_network(
                dataset, goal, held, teach, threat, effort, config.seed
            )

        # 4. Decide: tune the decision rule for the objective and the rules.
        decision = decide(goal, held, model, threat)

        # 5. Assess: judge each fold by choices that were fitted to the others.
        performance = assess_held_out(goal, held, decision, threat, selection, config.mode)

    columns, labels = list(frame.columns), dataset.labels
    predictor = Predictor(
        dataset.classes, columns, dataset.features, model, goal, decision.decision_rule
    )
    plain, cautions = ([text for text in notes if notes[text] == kind] for kind in (False, True))
    n_checked, *others = (
        int(x.sum()) for x in (labels.is_checked, labels.is_trusted, labels.is_wrong)
    )
    others.append(0 if labels.votes is None else len(labels.votes.rows))
    summary = Summary(config, origin, labels.counts.tolist(), n_checked, plain, cautions, *others)
    if ids is None and (images := dataset.features.image_columns) and images[0] in frame:
        ids = frame[images[0]].astype(object).fillna("").map(str).tolist()
    rows = _row_results(dataset, inference, held, frame.index, ids, fingerprints)
    rows = replace(rows, cells=telling_cells(frame, dataset.features, blend))
    return FitResult(predictor, held.noise, performance, summary, rows)


def retune(result: FitResult, objective: Objective, require: Require) -> FitResult:
    """Fit and assess a new decision rule from the stored held-out predictions."""
    held, predictor = result.require_rows().held, result.predictor
    robust, labelled = result.performance.robust, result.require_rows().labels.given >= 0
    goal = _goal(
        objective, require, predictor.classes, result.require_rows().labels.take(labelled).sizes
    )
    config = replace(result.summary.config, objective=objective, require=require)
    threat, selection = result.bind_threat(), robust.selection if robust else None
    decision = decide(goal, held, predictor.model, threat)
    return replace(
        result,
        predictor=replace(predictor, goal=goal, decision_rule=decision.decision_rule),
        performance=assess_held_out(goal, held, decision, threat, selection, config.mode),
        summary=replace(result.summary, config=config),
    )


def _goal(objective: Objective, require: Require, classes: Any, counts: Tensor) -> Goal:
    return bind_goal(objective, require, classes, counts).without(counts < TINY_CLASS)


def _threat(config: Config, dataset: Dataset) -> ColumnThreat | None:
    if config.threat is None:
        return None
    threat = bind_threat(config.threat, dataset.features, list(dataset.frame.columns))
    for rows in filter(len, (dataset.frame, dataset.unlabelled)):
        threat.check_bounds(dataset.features.transform(rows).numbers)
    return threat


def _row_results(
    dataset: Dataset,
    inference: Inference,
    held: OutOfFold,
    index: pd.Index,
    ids: list[str] | None,
    fingerprints: Tensor | None,
) -> RowResults:
    def spread(values: Tensor, fill: float) -> Tensor:
        """From the labelled rows to all that were passed in."""
        whole = values.new_full((len(index),), fill)
        whole[dataset.positions] = values
        return whole

    own = dataset.labels
    record = spread(own.weights, 0), spread(own.drawn, 0), spread(own.rounds, 0)
    labels = Labels(own.n_classes, spread(own.given, -1), spread(own.checked, -1), *record)
    found = spread(inference.suggested, -1), spread(inference.p_wrong, math.nan)
    rows = RowResults(
        index, ids, labels, *found, excerpts(dataset, inference.p_wrong), held, fingerprints
    )
    if own.votes is None:
        return rows
    voted = torch.tensor(dataset.positions)[own.votes.rows]
    labels = replace(labels, votes=replace(own.votes, n_rows=len(index), rows=voted))
    sure = spread(confidence(inference, own), math.nan)
    return replace(rows, labels=labels, confidence=sure)
