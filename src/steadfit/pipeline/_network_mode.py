"""Step 2 in `network` mode: one network, improved step by step while the validation rows agree."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from steadfit._errors import InputError
from steadfit._progress import task as progress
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
    """Train one network, against the threat if there is one.

    A network cannot speak for the labels that it was trained on. So a quick blend first predicts
    every row from the others, which gives the suspects; of it, only T and the prior go further.
    """
    features, split, threat = task.features, split_rows(task), None
    if task.recipe.threat is not None:
        threat = bind_threat(task.recipe.threat, features, list(task.frame.columns))
    frame = pd.concat([task.frame, task.unlabelled]) if len(task.unlabelled) else task.frame
    encoded = features.transform(frame)
    standardiser = Standardiser.fit(encoded, with_ngrams="text" not in features.encoders)
    notes = [*encoded.notes, _split_note(task, split)]
    if threat is not None:
        threat.check_bounds(encoded.numbers)
        notes.append(_radius_note(threat, standardiser))
        # A column that hardly varies must not be blown up, as its radius would be with it.
        standardiser = replace(standardiser, scale=np.hypot(standardiser.scale, 2 * threat.radius))

    with progress("Looking for wrong labels"):
        survey = learn_blend(replace(task, recipe=replace(task.recipe, effort="quick")))
    known = survey.held_out
    course = Course(task, split, standardiser, standardiser(encoded), known.transition, known.prior)
    found = {name: getattr(survey, name) for name in ("noise_rate", "p_wrong", "suggested")}
    if threat is None:
        return _for_the_objective(course, frame, notes, found)
    return _against_the_threat(course, threat, notes, found)


def _for_the_objective(
    course: Course, frame: pd.DataFrame, notes: list[str], found: dict[str, Any]
) -> Learnt:
    network, stages = _plain_network(course, ramps=True)
    options: dict[str, Any] = {"loss": partial(course.loss, corrected=False)}
    rows, dropped = course.split.held, []

    def record(name: str, kept: RowNetwork | None) -> None:
        if kept is None:
            dropped.append(name)
        else:
            stages[name] = course.scores(kept, rows).argmax(1)

    for name, variants in _steps(course).items():
        better = None
        with progress(f"Trying {name}"):
            for variant in variants:
                rival = course.new_network(ramps=True)
                course.train(rival, **options | variant)
                if course.temperature(rival) < course.temperature(network):
                    network, better = rival, variant
        options |= better or {}
        record(name, network if better else None)

    encoders: dict[str, TunedEncoder] = {}
    if course.task.features.encoders:
        with progress("Fine-tuning the encoder"):
            course, encoders = fine_tune(course, network, frame)
        record("fine-tuned encoder", network)
    try:
        with progress("Trying SelMix"):
            mixed = try_selmix(course, network)
        record("SelMix", mixed)
        network = mixed or network
    except InputError as error:
        notes.append(f"SelMix was left out. {error}")
    if dropped:
        notes.append(f"Tried, but no better on the validation rows: {', '.join(dropped)}.")

    network = course.tempered(network)
    noise, held = course.calibrate(network, rows, _FOLDS)
    network = network.rescaled(noise.blend[0], noise.bias)
    held = replace(held, probabilities=course.scores(network, rows).softmax(1).float())
    model = Single(course.standardiser, network, encoders)
    return Learnt(model, held, stages=stages, notes=notes, **found)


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
    with progress("Training"):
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


def _split_note(task: Task, split: Split) -> str:
    spared = not split.validation.equal(split.train)
    return (
        f"Of the labelled rows, {len(split.train):,} trained the network, "
        + (f"{len(split.validation):,} validated it, " if spared else "")
        + f"and {len(split.held):,} were held out for the figures."
        + (f" {len(task.unlabelled):,} rows have no label." if len(task.unlabelled) else "")
    )


def _radius_note(threat: ColumnThreat, standardiser: Standardiser) -> str:
    """Set the radius against the columns' spread, which shows up a mistake of units."""
    reach = (threat.radius / standardiser.scale)[threat.radius > 0]
    span = " to ".join(dict.fromkeys(f"{each:.2g}" for each in (reach.min(), reach.max())))
    columns = "1 column" if len(reach) == 1 else f"{len(reach):,} columns"
    return f"The threat can move {columns}, by {span} standard deviations."
