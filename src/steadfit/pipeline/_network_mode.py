"""Step 2 in `network` mode: one network, improved step by step while the validation rows agree."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._errors import InputError
from steadfit._progress import progress_bar
from steadfit.pipeline._average import average
from steadfit.pipeline._blend_mode import learn_blend
from steadfit.pipeline._course import Course, Split, split_rows
from steadfit.pipeline._fine_tune import fine_tune
from steadfit.pipeline._geometries import held_out_as_trained, most_robust
from steadfit.pipeline._learnt import Learnt
from steadfit.pipeline._selmix_step import try_selmix
from steadfit.pipeline._task import Task
from steadfit.pipeline._threat import ColumnThreat, bind_threat
from steadfit.predictor._row_network import RowNetwork
from steadfit.predictor._single import Single
from steadfit.predictor._standard import Standardiser
from steadfit.predictor._tuned import TunedEncoder
from steadfit.sharpness import Sharpness

_FOLDS = 5


def learn_network(task: Task) -> Learnt:
    """Train one network, against the threat if there is one; on few rows, average several.

    A network cannot speak for the labels that it was trained on. So a quick blend first predicts
    every row from the others, which gives the suspects; of it, only T and the prior go further.
    """
    features, threat = task.features, None
    # An attack needs rows that the whole model has not seen, and encoders cannot be averaged.
    splits = split_rows(task, in_turns=task.recipe.threat is None and not features.encoders)
    if task.recipe.threat is not None:
        threat = bind_threat(task.recipe.threat, features, list(task.frame.columns))
    frame = pd.concat([task.frame, task.unlabelled]) if len(task.unlabelled) else task.frame
    encoded = features.transform(frame)
    standardiser = Standardiser.fit(encoded, with_ngrams="text" not in features.encoders)
    notes = [*encoded.notes, _split_note(task, splits)]
    if threat is not None:
        threat.check_bounds(encoded.numbers)
        notes.append(_radius_note(threat, standardiser))
        # A column that hardly varies must not be blown up, as its radius would be with it.
        standardiser = replace(standardiser, scale=np.hypot(standardiser.scale, 2 * threat.radius))

    with progress_bar("Looking for wrong labels"):
        quick = replace(task, recipe=replace(task.recipe, effort="quick"))
        survey = learn_blend(quick, hedge=False)
    shared = standardiser, standardiser(encoded), survey.held_out.transition, survey.held_out.prior
    courses = [Course(task, split, *shared) for split in splits]
    found = {name: getattr(survey, name) for name in ("noise_rate", "p_wrong", "suggested")}
    if threat is None:
        return _for_the_objective(courses, frame, notes, found)
    return _against_the_threat(courses[0], threat, notes, found)


class _Turn(NamedTuple):
    """The network that was trained with one part held out.

    Attributes:
        model: It is tempered, but not yet calibrated.
        logits: For the held-out rows.
        stages: Their predictions after each step that was tried.
        dropped: The steps that were no better.
        notes: Why a step could not be tried.
    """

    model: Single
    logits: Tensor
    stages: dict[str, Tensor]
    dropped: list[str]
    notes: list[str]


def _for_the_objective(
    courses: list[Course], frame: pd.DataFrame, notes: list[str], found: dict[str, Any]
) -> Learnt:
    turns = []
    with progress_bar("Training the networks", len(courses)) as advance:
        for course in courses:
            turns.append(_improve(course, frame))
            advance(1)
    stages, remarks = _joint_stages(turns)
    logits = torch.cat([turn.logits for turn in turns])
    rows = torch.cat([course.split.held for course in courses])
    noise, held = courses[0].calibrate_logits(logits, rows, _FOLDS)
    network = average([turn.model.network for turn in turns]).rescaled(noise.blend[0], noise.bias)
    model = replace(turns[0].model, network=network)
    return Learnt(model, held, stages=stages, notes=notes + remarks, **found)


def _joint_stages(turns: list[_Turn]) -> tuple[dict[str, Tensor], list[str]]:
    """Join the predictions after each step that any network kept, and say who dropped which."""
    notes = list(dict.fromkeys(note for turn in turns for note in turn.notes))
    stages, dropped, partly = {}, [], []
    for name in max((turn.stages for turn in turns), key=len):
        n_kept = sum(name in turn.stages and name not in turn.dropped for turn in turns)
        if not n_kept:
            dropped.append(name)
            continue
        # Only SelMix, the last step, can be left out by some.
        stages[name] = torch.cat([t.stages.get(name, [*t.stages.values()][-1]) for t in turns])
        if n_kept < len(turns):
            partly.append(f"{name} by {n_kept}")
    if partly:
        notes.append(f"Kept by only some of the {len(turns)} networks: {', '.join(partly)}.")
    if dropped:
        notes.append(f"Tried, but no better on the validation rows: {', '.join(dropped)}.")
    return stages, notes


def _improve(course: Course, frame: pd.DataFrame) -> _Turn:
    network, stages = _plain_network(course, ramps=True)
    options: dict[str, Any] = {"loss": partial(course.loss, corrected=False)}
    rows, dropped, notes = course.split.held, [], []

    def record(name: str, *, kept: bool) -> None:
        stages[name] = course.scores(network, rows).argmax(1)
        if not kept:
            dropped.append(name)

    for name, variants in _steps(course).items():
        better = None
        with progress_bar(f"Trying {name}"):
            for variant in variants:
                rival = course.new_network(ramps=True)
                course.train(rival, **options | variant)
                if course.temperature(rival) < course.temperature(network):
                    network, better = rival, variant
        options |= better or {}
        record(name, kept=better is not None)

    encoders: dict[str, TunedEncoder] = {}
    if course.task.features.encoders:
        with progress_bar("Fine-tuning the encoder"):
            course, encoders = fine_tune(course, network, frame)
        record("fine-tuned encoder", kept=True)
    try:
        with progress_bar("Trying SelMix"):
            mixed = try_selmix(course, network)
        network = mixed or network
        record("SelMix", kept=mixed is not None)
    except InputError as error:
        notes.append(f"SelMix was left out. {error}")

    model = Single(course.standardiser, course.tempered(network), encoders)
    return _Turn(model, course.scores(model.network, rows), stages, dropped, notes)


def _against_the_threat(
    course: Course, threat: ColumnThreat, notes: list[str], found: dict[str, Any]
) -> Learnt:
    rows, stages = course.split.held, _plain_network(course, ramps=False)[1]
    network, contest = most_robust(course, threat.on_table(course.standardiser))
    stages["adversarial training"] = course.scores(network, rows).argmax(1)
    network = course.tempered(network)
    return Learnt(
        Single(course.standardiser, network, {}),
        held_out_as_trained(course, network, rows, _FOLDS),
        stages=stages,
        notes=notes,
        table=course.inputs.table[rows],
        contest=contest,
        **found,
    )


def _plain_network(course: Course, *, ramps: bool) -> tuple[RowNetwork, dict[str, Tensor]]:
    """The baseline, and its predictions for the held-out rows without and with the offsets."""
    network = course.new_network(ramps=ramps)
    with progress_bar("Training"):
        course.train(network, loss=partial(course.loss, corrected=False))
    scores = course.scores(network, course.split.held)
    stages = {"plain network": (scores - course.offsets).argmax(1)}
    if course.offsets.abs().max() > 0.01:
        stages["logit adjustment"] = scores.argmax(1)
    return network, stages


def _steps(course: Course) -> dict[str, list[dict[str, Any]]]:
    """The steps that these data call for, each with the options of `Course.train` to try."""
    sharpness = [Sharpness(rho=radius, ascent="log") for radius in course.sizes.radii]
    steps: dict[str, list[dict[str, Any]]] = {
        "loss corrected for wrong labels": [{"loss": course.loss}] if course.noisy else [],
        "BiSAM": [{"sharpness": each} for each in sharpness],
        "FixMatch": [{"fixmatch": True}] if course.unlabelled else [],
    }
    return {name: variants for name, variants in steps.items() if variants}


def _split_note(task: Task, splits: list[Split]) -> str:
    split, n_held = splits[0], sum(len(split.held) for split in splits)
    spared = not split.validation.equal(split.train)
    again = f" The model averages {len(splits)} such networks, which held out {n_held:,} in all."
    return (
        f"Of the labelled rows, {len(split.train):,} trained the network, "
        + (f"{len(split.validation):,} validated it, " if spared else "")
        + f"and {len(split.held):,} were held out for the figures."
        + (again if len(splits) > 1 else "")
        + (f" {len(task.unlabelled):,} rows have no label." if len(task.unlabelled) else "")
    )


def _radius_note(threat: ColumnThreat, standardiser: Standardiser) -> str:
    """Set the radius against the columns' spread, which shows up a mistake of units."""
    reach = (threat.radius / standardiser.scale)[threat.radius > 0]
    span = " to ".join(dict.fromkeys(f"{each:.2g}" for each in (reach.min(), reach.max())))
    columns = "1 column" if len(reach) == 1 else f"{len(reach):,} columns"
    return f"The threat can move {columns}, by {span} standard deviations."
