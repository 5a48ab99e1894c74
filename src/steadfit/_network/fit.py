"""One network, improved step by step while the validation rows agree."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._data.dataset import Dataset
from steadfit._errors import InputError
from steadfit._learners.effort import Effort
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._network.attack import ModelSelection
from steadfit._network.fine_tune import fine_tune
from steadfit._network.geometries import held_out_as_trained, most_robust
from steadfit._network.model import NetworkModel, TunedEncoder
from steadfit._network.row_network import RowNetwork, average
from steadfit._network.selmix import try_selmix
from steadfit._network.setup import Setup, Split, split_rows
from steadfit._network.standardiser import Standardiser
from steadfit._network.threat import ColumnThreat
from steadfit._notes import note
from steadfit._progress import progress_bar
from steadfit.objectives.internal import Goal
from steadfit.sharpness import Sharpness
from steadfit.training.internal import standalone

_FOLDS = 5  # Of the held-out rows, as in a standard blend.
# With less doubt, too few rows would be left out to pay for a second run.
_CO_TEACHING, _LEAST_DOUBT = "fine-tuning with co-teaching and SAM", 0.02


@standalone()
def fit_network(
    dataset: Dataset,
    goal: Goal,
    survey: OutOfFold,
    teach: Callable[[Dataset], Tensor],
    threat: ColumnThreat | None,
    effort: Effort,
    seed: int,
) -> tuple[NetworkModel, OutOfFold, ModelSelection | None]:
    """Train one network, against the threat if there is one; on few rows, average several.

    Of the `survey`, which is a quick blend's, only what is known of the labels goes further. Where
    checks or votes tell more than the labels do, `teach` gives the posterior of some rows.
    """
    noise = survey.noise
    features, labels, unlabelled = dataset.features, dataset.labels, dataset.unlabelled
    if noise.source == "uncertain":  # With no other learner beside it, a wrong guess would stand.
        prior = labels.best.bincount(labels.weights, labels.n_classes) / labels.weights.sum()
        noise = replace(noise, transition=torch.eye(labels.n_classes).double(), prior=prior)
    # An attack needs rows that the whole model has not seen, and encoders cannot be averaged.
    in_turns = threat is None and not features.encoders
    splits = split_rows(dataset, seed, held_rows=effort.held_rows if in_turns else 0)
    frame = pd.concat([dataset.frame, unlabelled]) if len(unlabelled) else dataset.frame
    encoded = features.transform(frame)
    standardiser = Standardiser.fit(encoded, with_ngrams="text" not in features.encoders)
    note(*encoded.notes, _split_note(splits, len(unlabelled)))
    if threat is not None:
        note(_radius_note(threat, standardiser))
        # A column that hardly varies must not be blown up, as its radius would be with it.
        standardiser = replace(standardiser, scale=np.hypot(standardiser.scale, 2 * threat.radius))
    shared = dataset, goal, noise, survey.sample, effort, seed, standardiser, standardiser(encoded)
    setups = [Setup(*shared, split) for split in splits]
    if threat is None:
        if labels.votes is not None or 0 < labels.is_checked.sum() < len(labels):
            setups = [_taught(setup, survey, teach) for setup in setups]
        return *_for_the_objective(setups, frame, survey.posterior), None
    return _against_the_threat(setups[0], threat)


def _taught(setup: Setup, survey: OutOfFold, teach: Callable[[Dataset], Tensor]) -> Setup:
    """Add the posterior. That of the rows to learn from owes nothing to the held-out ones."""
    rows = torch.cat([setup.split.train, setup.split.validation]).unique()
    posterior = survey.posterior.index_copy(0, rows, teach(setup.dataset.take(rows.numpy())))
    note("The network learnt each row's posterior, as the checks or the votes give it.")
    return replace(setup, noise=survey.noise, posterior=posterior)


class _Member(NamedTuple):
    """The network that was trained with one part held out.

    Attributes:
        model: It is tempered, but not yet calibrated.
        logits: For the held-out rows.
        plain: The plain network's probabilities for them.
        stages: Their predictions after each step that was tried.
        dropped: The steps that were no better.
    """

    model: NetworkModel
    logits: Tensor
    plain: Tensor
    stages: dict[str, Tensor]
    dropped: list[str]


def _for_the_objective(
    setups: list[Setup], frame: pd.DataFrame, posterior: Tensor
) -> tuple[NetworkModel, OutOfFold]:
    members = []
    with progress_bar("Training the networks", len(setups)) as advance:
        for setup in setups:
            members.append(_improve(setup, frame))
            advance(1)
    rows = torch.cat([setup.split.held for setup in setups])
    judge = setups[0] if setups[0].posterior is None else replace(setups[0], posterior=posterior)
    combiner, held = judge.calibrate(torch.cat([each.logits for each in members]), rows, _FOLDS)
    network = average([member.model.network for member in members])
    network = network.rescaled(combiner.weights[0], combiner.bias)
    plain = torch.cat([member.plain for member in members])
    held = replace(held, stages=_joint_stages(members), baseline=plain)
    return replace(members[0].model, network=network), held


def _joint_stages(members: list[_Member]) -> dict[str, Tensor]:
    """Join the predictions after each step that any network kept, and say who dropped which."""
    stages, dropped, partly = {}, [], []
    for name in max((member.stages for member in members), key=len):
        n_kept = sum(name in member.stages and name not in member.dropped for member in members)
        if not n_kept:
            dropped.append(name)
            continue
        # Only SelMix, the last step, can be left out by some.
        stages[name] = torch.cat([t.stages.get(name, [*t.stages.values()][-1]) for t in members])
        if n_kept < len(members):
            partly.append(f"{name} by {n_kept}")
    if partly:
        note(f"Kept by only some of the {len(members)} networks: {', '.join(partly)}.")
    if dropped:
        note(f"Tried, but no better on the validation rows: {', '.join(dropped)}.")
    return stages


def _improve(setup: Setup, frame: pd.DataFrame) -> _Member:
    network, stages, plain = _plain_network(setup, ramps=True)
    options: dict[str, Any] = {"loss": partial(setup.loss, corrected=False)}
    rows, dropped = setup.split.held, []

    def record(name: str, *, kept: bool) -> None:
        stages[name] = setup.scores(network, rows).argmax(1)
        if not kept:
            dropped.append(name)

    for name, variants in _steps(setup).items():
        better = None
        with progress_bar(f"Trying {name}"):
            for variant in variants:
                rival = setup.new_network(ramps=True)
                setup.train(rival, **options | variant)
                if setup.temperature(rival) < setup.temperature(network):
                    network, better = rival, variant
        options |= better or {}
        record(name, kept=better is not None)

    encoders: dict[str, TunedEncoder] = {}
    if setup.dataset.features.encoders:
        frozen, start = setup, network
        with progress_bar("Fine-tuning the encoder"):
            setup, network, encoders = fine_tune(frozen, [start], frame)
        record("fine-tuned encoder", kept=True)
        if frozen.doubt >= _LEAST_DOUBT and frozen.effort.encoder_epochs > 1:
            with progress_bar(f"Trying {_CO_TEACHING}"):
                peer = replace(frozen, seed=frozen.seed + 1).new_network(ramps=True)
                frozen.train(peer, **options)
                tried = fine_tune(frozen, [start, peer], frame)
            if kept := tried.setup.temperature(tried.network) < setup.temperature(network):
                setup, network, encoders = tried
            record(_CO_TEACHING, kept=kept)
    try:
        with progress_bar("Trying SelMix"):
            mixed = try_selmix(setup, network)
        network = mixed or network
        record("SelMix", kept=mixed is not None)
    except InputError as error:
        note(f"SelMix was left out. {error}")

    model = NetworkModel(setup.standardiser, setup.tempered(network), encoders)
    return _Member(model, setup.scores(model.network, rows), plain, stages, dropped)


def _against_the_threat(
    setup: Setup, threat: ColumnThreat
) -> tuple[NetworkModel, OutOfFold, ModelSelection]:
    rows, (_, stages, plain) = setup.split.held, _plain_network(setup, ramps=False)
    network, selection = most_robust(setup, threat.on_table(setup.standardiser))
    stages["adversarial training"] = setup.scores(network, rows).argmax(1)
    network = setup.tempered(network)
    held = replace(held_out_as_trained(setup, network, rows, _FOLDS), stages=stages, baseline=plain)
    return NetworkModel(setup.standardiser, network, {}), held, selection


def _plain_network(setup: Setup, *, ramps: bool) -> tuple[RowNetwork, dict[str, Tensor], Tensor]:
    """The baseline, its held-out predictions without and with offsets, and its probabilities."""
    network = setup.new_network(ramps=ramps)
    with progress_bar("Training"):
        setup.train(network, loss=partial(setup.loss, corrected=False))
    scores = setup.scores(network, setup.split.held)
    stages = {"plain network": (scores - setup.offsets).argmax(1)}
    if setup.offsets.abs().max() > 0.01:
        stages["logit adjustment"] = scores.argmax(1)
    return network, stages, (scores - setup.offsets).softmax(1).float()


def _steps(setup: Setup) -> dict[str, list[dict[str, Any]]]:
    """The steps that these data call for, each with the options of `Setup.train` to try."""
    sharpness = [Sharpness(rho=radius, ascent="log") for radius in setup.effort.radii]
    steps: dict[str, list[dict[str, Any]]] = {
        "loss corrected for wrong labels": [{"loss": setup.loss}] if setup.is_noisy else [],
        "BiSAM": [{"sharpness": each} for each in sharpness],
        "FixMatch": [{"fixmatch": True}] if setup.unlabelled else [],
    }
    return {name: variants for name, variants in steps.items() if variants}


def _split_note(splits: list[Split], n_unlabelled: int) -> str:
    split, n_held = splits[0], sum(len(split.held) for split in splits)
    spared = not split.validation.equal(split.train)
    again = f" The model averages {len(splits)} such networks, which held out {n_held:,} in all."
    return (
        f"Of the labelled rows, {len(split.train):,} trained the network, "
        + (f"{len(split.validation):,} validated it, " if spared else "")
        + f"and {len(split.held):,} were held out for the figures."
        + (again if len(splits) > 1 else "")
        + (f" {n_unlabelled:,} rows have no label." if n_unlabelled else "")
    )


def _radius_note(threat: ColumnThreat, standardiser: Standardiser) -> str:
    """Set the radius against the columns' spread, which shows up a mistake of units."""
    reach = (threat.radius / standardiser.scale)[threat.radius > 0]
    span = " to ".join(dict.fromkeys(f"{each:.2g}" for each in (reach.min(), reach.max())))
    columns = "1 column" if len(reach) == 1 else f"{len(reach):,} columns"
    return f"The threat can move {columns}, by {span} standard deviations."
