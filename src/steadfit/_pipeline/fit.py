"""The five steps of `fit`, and `retune`, which repeats the last two."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._data.dataset import Dataset, make_dataset
from steadfit._data.drift import Histograms
from steadfit._data.periods import assign_periods, split_off_time
from steadfit._data.votes import without_annotators
from steadfit._devices import current_device, using_device
from steadfit._errors import InputError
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
from steadfit._pipeline.defer import regret_quantiles
from steadfit._pipeline.excerpts import excerpts
from steadfit._pipeline.importance import suspect_columns, with_reasons
from steadfit._pipeline.in_order import earlier_rows, judged_in_order
from steadfit._pipeline.memory import explaining_memory
from steadfit._pipeline.predictor import BlendModel, Predictor
from steadfit._pipeline.result import FitResult, Origin, RowResults, Summary
from steadfit._pipeline.stacking import CrossFit, blend_of, model_the_noise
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
    time: Any = None,
    ids: list[str] | None = None,
    fingerprints: Tensor | None = None,
    origin: Origin | None = None,
) -> FitResult:
    """Go from a frame of features and their labels to a model and its assessment."""
    effort, in_blend_mode = EFFORTS[config.effort], config.mode == "blend"
    with collecting_notes() as notes, using_device(config.device), explaining_memory(*frame.shape):
        # 1. Encode: check the input, and freeze the columns and the classes.
        current_device()
        frame, times = split_off_time(without_annotators(frame, votes), time)
        learners, featured = choose_learners(config.learner_list, list(frame.columns))
        dataset = make_dataset(
            frame,
            y,
            weights=weights,
            groups=groups,
            checked=checked,
            votes=votes,
            encoder=config.encoder,
            larger_encoder=effort.exhaustive and in_blend_mode,  # It is too slow to fine-tune.
            columns=featured,
        )
        goal = _goal(config.objective, config.require, dataset.classes, dataset.labels.sizes)
        stated = stated_transition(config.noise, len(dataset.classes))
        threat, periods = _threat(config, dataset), _periods(config, dataset, times)
        if in_blend_mode and (left := len(dataset.unlabelled)):
            note(f"Rows with no label were left out: {left:,}. --mode network can learn from them.")

        # 2. Learn: predict every row from the other folds.
        recipe = learners, stated, effort if in_blend_mode else EFFORTS["quick"], config.seed
        folds = CrossFit(dataset, *recipe[2:])
        folds.train(learners)

        # 3. Model the noise, and learn again through it. A network cannot speak for the labels
        # that it was trained on, so network mode too takes its T and its suspects from here.
        blend, survey, inference = model_the_noise(folds, learners, stated)
        model: BlendModel | NetworkModel = blend
        histograms = Histograms.fit(dataset.features, folds.inputs.encoded)
        held, selection = survey, None
        del folds  # It holds the encoded rows.
        if periods is not None:
            held = judged_in_order(dataset, survey, periods, *recipe)
        if not in_blend_mode:
            model, held, selection = fit_network(
                dataset,
                goal,
                survey,
                lambda part: blend_of(part, *recipe).held.posterior,
                threat,
                effort,
                config.seed,
            )

        # 4. Decide: tune the decision rule for the objective and the rules.
        decision = decide(goal, held, model, threat)

        # 5. Assess: judge each fold by choices that were fitted to the others.
        performance = assess_held_out(goal, held, decision, threat, selection, config.mode)

        # What a model in use needs of the rows: to give reasons, to defer, and to notice drift.
        rule, columns = decision.decision_rule, list(frame.columns)
        predictor = Predictor(
            dataset.classes, columns, dataset.features, model, goal, rule, None, histograms
        )
        predictor = with_reasons(_deferring(predictor, held), dataset.frame, survey)
        surveyor = predictor if in_blend_mode else replace(predictor, model=blend)
        telling = partial(suspect_columns, surveyor, dataset.frame, survey)
        quoted = excerpts(dataset, inference.p_wrong, telling)

    summary = _summary(config, origin, dataset.labels, notes, in_order=periods is not None)
    if ids is None and (images := dataset.features.image_columns) and images[0] in frame:
        ids = frame[images[0]].astype(object).fillna("").map(str).tolist()
    rows = _row_results(dataset, inference, held, frame.index, ids, fingerprints)
    rows = replace(rows, excerpts=quoted, cells=telling_cells(frame, dataset.features, blend))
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
        predictor=_deferring(
            replace(predictor, goal=goal, decision_rule=decision.decision_rule), held
        ),
        performance=assess_held_out(goal, held, decision, threat, selection, config.mode),
        summary=replace(result.summary, config=config),
    )


def _summary(
    config: Config, origin: Origin | None, labels: Labels, notes: dict[str, bool], *, in_order: bool
) -> Summary:
    return Summary(
        config,
        origin,
        labels.counts.tolist(),
        n_checked=int(labels.is_checked.sum()),
        notes=[text for text, is_caution in notes.items() if not is_caution],
        cautions=[text for text, is_caution in notes.items() if is_caution],
        n_trusted=int(labels.is_trusted.sum()),
        n_corrected=int(labels.is_wrong.sum()),
        n_votes=0 if labels.votes is None else len(labels.votes.rows),
        in_order=in_order,
    )


def _goal(objective: Objective, require: Require, classes: Any, counts: Tensor) -> Goal:
    return bind_goal(objective, require, classes, counts).without(counts < TINY_CLASS)


def _deferring(predictor: Predictor, held: OutOfFold) -> Predictor:
    quantiles = regret_quantiles(predictor.decision_rule, held.probabilities)
    return replace(predictor, regret_quantiles=quantiles)


def _periods(config: Config, dataset: Dataset, times: pd.Series | None) -> np.ndarray | None:
    if times is None:
        return None
    if config.mode != "blend":
        raise InputError(
            "Network mode, which a threat implies, cannot be judged in order of time. Use the mode "
            "'blend', or leave the time out and evaluate on a file of later rows."
        )
    periods = assign_periods(times.iloc[dataset.positions])
    earlier_rows(dataset, periods)
    return periods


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
    rows = RowResults(index, ids, labels, *found, {}, held, fingerprints)
    if own.votes is None:
        return rows
    voted = torch.tensor(dataset.positions)[own.votes.rows]
    labels = replace(labels, votes=replace(own.votes, n_rows=len(index), rows=voted))
    sure = spread(confidence(inference, own), math.nan)
    return replace(rows, labels=labels, confidence=sure)
