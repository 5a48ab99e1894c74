"""Steps 2 and 3: cross-fit the learners, then stack them under the noise model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from steadfit._crowded import zeros
from steadfit._data.dataset import Dataset
from steadfit._data.folds import assign_folds, validation_rows
from steadfit._devices import current_device, is_gpu_full
from steadfit._errors import InputError
from steadfit._learners import DEFAULT_LEARNERS
from steadfit._learners.correction import Correction
from steadfit._learners.effort import Effort
from steadfit._learners.fold import Fold, Inputs, Subset
from steadfit._learners.learner import Constant, FittedLearner, Learner
from steadfit._learners.out_of_fold import OutOfFold, independent, shared_groups
from steadfit._learners.scaling import Scaling
from steadfit._learners.self_training import SELF_TRAINING, hedge
from steadfit._notes import collecting_notes, note, noting_warnings
from steadfit._pipeline.checks import learn_from_checks, with_measured_rate
from steadfit._pipeline.consensus import with_consensus
from steadfit._pipeline.memory import check_memory, is_out_of_memory
from steadfit._pipeline.predictor import BlendModel
from steadfit._progress import progress_bar
from steadfit._threads import run_tasks
from steadfit.noise.internal import Inference, NoiseFit, NoiseModel, Source
from steadfit.objectives.internal import ratio


class Stacked(NamedTuple):
    """The learners under one combiner, and what that says of the labelled rows."""

    model: BlendModel
    held: OutOfFold
    inference: Inference


class CrossFit:
    """The fitted learners of every fold, and their logits for the rows that each did not see."""

    def __init__(self, dataset: Dataset, effort: Effort, seed: int) -> None:
        self.dataset, labels, groups = dataset, dataset.labels, dataset.groups
        encoded = dataset.features.transform(dataset.frame)
        note(*encoded.notes)
        self.scaling = Scaling.fit(encoded)
        self.inputs = Inputs(dataset.frame, encoded, self.scaling.dense(encoded))
        self.fold_of = assign_folds(labels.best.numpy(), groups, effort.folds, seed)
        self.folds: list[Fold] = []
        for index in range(self.fold_of.max() + 1):
            rows, own_seed = np.flatnonzero(self.fold_of != index), (seed + index) % 2**31
            own = labels.take(rows)
            places, targets, shares = own.targets()
            picked = rows[places.numpy()]
            whole = Subset(self.inputs, targets, labels.weights[picked] * shares, picked)
            n_parts = 10 if len(rows) >= 1000 else 6
            spare = validation_rows(labels.best[rows].numpy(), groups[rows], n_parts, own_seed)
            spare = spare[places.numpy()]
            train = whole.take(~spare)
            validation = whole.take(spare) if spare.any() else train
            shared = dataset.classes, self.scaling, effort, own_seed, current_device()
            self.folds.append(Fold(train, validation, rows, own, *shared, dataset.features.types))
        if len(self.folds) < effort.folds:
            note(f"The rows or their groups sufficed for only {len(self.folds)} folds.")
        self.fitted: dict[str, Sequence[FittedLearner]] = {}
        self.logits: dict[str, Tensor] = {}

    def train(self, learners: Iterable[Learner], noise: NoiseFit | None = None) -> None:
        """Add the plain learners or, given `noise`, the corrected ones.

        Of `noise`, only T and the prior reach them.
        """
        due = [each for each in learners if each.corrected == (noise is not None)]
        due = [each for each in due if any(map(each.applies, self.folds))]
        first, n_learners = self.folds[0], len(self.logits) + len(due)
        check_memory(len(self.inputs), first.n_classes, first.n_columns, n_learners)
        correction = Correction.of(noise, len(self.inputs)) if noise and due else None
        self.folds = [replace(fold, correction=correction) for fold in self.folds]
        title = "Training again, allowing for wrong labels" if noise else "Training"
        with progress_bar(title, len(due) * len(self.folds)) as advance, noting_warnings():
            for wave in ([each for each in due if each.first == first] for first in (True, False)):
                # Alternating the learners, networks first, was the quickest order on two threads.
                tasks = {
                    (each.name, at): partial(_fit_fold, each, fold, self.fold_of == at)
                    for at, fold in enumerate(self.folds)
                    for each in reversed(wave)
                }
                done = dict(
                    zip(tasks, run_tasks([*tasks.values()], lambda _: advance(1)), strict=True)
                )
                for each in wave:
                    own = (done.pop((each.name, at)) for at in range(len(self.folds)))
                    self._keep(each.name, *zip(*own, strict=True))
        if not self.logits:
            note("No learner learnt anything: the model knows only the class sizes.", caution=True)
            self.fitted["class sizes"] = fitted = [Constant.of(fold) for fold in self.folds]
            self.logits["class sizes"] = torch.stack([c.log_shares for c in fitted])[self.fold_of]

    def _keep(self, name: str, fitted: Sequence[FittedLearner], parts: Sequence[Tensor]) -> None:
        if idle := sum(isinstance(each, Constant) for each in fitted):
            note(f"The learner {name!r} learnt nothing in {idle} of the {len(fitted)} folds.")
        if idle < len(fitted):
            logits = zeros(len(self.inputs), len(self.dataset.classes), dtype=torch.float32)
            for index, part in enumerate(parts):
                logits[np.flatnonzero(self.fold_of == index)] = part
            self.fitted[name], self.logits[name] = fitted, logits
        for index, (fold, each) in enumerate(zip(self.folds, fitted, strict=True)):
            gains = each.gains() if fold.gains is None else fold.gains
            self.folds[index] = replace(fold, gains=gains, fitted={**fold.fitted, name: each})

    def stack(
        self, transition: Tensor | None, source: Source = "stated", names: Sequence[str] = ()
    ) -> Stacked:
        """Fit the noise model over the learners, or those named. T is estimated if it is None."""
        names, labels = names or list(self.logits), self.dataset.labels
        logits = [self.logits[name] for name in names]
        folds = torch.tensor(self.fold_of)
        with progress_bar("Estimating the label noise"):
            model = NoiseModel(logits, independent(logits, labels, self.dataset.groups))
            if transition is None:
                transition, source = model.identify()
            combiner = model.fit(transition)
            cross_fitted = model.cross_fit(combiner, folds)
            taught = names.index(SELF_TRAINING) if SELF_TRAINING in names else None
            if taught is not None and (share := self._hedge(model, source, names)):
                combiner, cross_fitted = model.hedged(combiner, cross_fitted, folds, taught, share)
            combiner, cross_fitted, sample = learn_from_checks(
                model, folds, combiner, cross_fitted, taught
            )
            noise, inference = model.infer(combiner, source)
            inference = with_consensus(inference, cross_fitted, noise.prior, labels)
            noise, p_wrong = with_measured_rate(noise, inference.p_wrong, sample, labels)
        found = inference.probabilities.float(), cross_fitted.float(), inference.posterior.float()
        held = OutOfFold(labels, folds, noise, *found, shared_groups(self.dataset.groups), sample)
        fitted = {name: self.fitted[name] for name in names}
        blend = BlendModel(self.scaling, fitted, combiner)
        return Stacked(blend, held, inference._replace(p_wrong=p_wrong))

    def _hedge(self, model: NoiseModel, source: Source, names: Sequence[str]) -> float:
        """It is 0 if the noise is stated or found negligible, or beside a user's own learner."""
        has_own = not set(names) <= {each.name for each in DEFAULT_LEARNERS}
        return (
            0 if source == "stated" or model.checks_find_clean or has_own else hedge(self.folds[0])
        )


def model_the_noise(folds: CrossFit, learners: Sequence[Learner], stated: Tensor | None) -> Stacked:
    """Estimate the noise and, if there is any, train again with that knowledge.

    The likelihood gives no weight to a learner that adds nothing, so no round needs dropping.
    """
    stages = {f"{name} alone": logits.argmax(1) for name, logits in folds.logits.items()}
    stacked, plain = folds.stack(stated), next(iter(folds.logits.values())).float().softmax(1)
    stages["blend and noise model"] = stacked.held.cross_fitted.argmax(1)
    if (noise := stacked.held.noise).matters:
        say = _say(stacked.model)
        folds.folds = [replace(fold, say=say) for fold in folds.folds]
        folds.train(learners, noise)
        if len(folds.logits) > len(stacked.model.learners):
            stacked = folds.stack(noise.transition, noise.source)
            stages["second round"] = stacked.held.cross_fitted.argmax(1)
    return stacked._replace(held=replace(stacked.held, stages=stages, baseline=plain))


def _say(blend: BlendModel) -> dict[str, float]:
    weights = blend.combiner.weights.view(-1, len(blend.learners)).sum(0)  # As it is, and unmixed.
    return dict(zip(blend.learners, ratio(weights, weights.sum()).tolist(), strict=True))


def blend_of(
    dataset: Dataset, learners: Sequence[Learner], stated: Tensor | None, effort: Effort, seed: int
) -> Stacked:
    """Take both steps for a part of the rows, so that no other row's label has a say."""
    with collecting_notes():  # They would repeat those of the blend of all rows.
        folds = CrossFit(dataset, effort, seed)
        folds.train(learners)
        return model_the_noise(folds, learners, stated)


def _fit_fold(learner: Learner, fold: Fold, held_out: np.ndarray) -> tuple[FittedLearner, Tensor]:
    """Give the fitted learner, with its logits for the rows that it did not see."""
    held = fold.train.source.take(np.flatnonzero(held_out))
    try:
        fitted = learner.fit(fold)
        logits = fitted.chunked_logits(held, fold.n_classes, torch.float32)
        if not logits.amax(1).isfinite().all():
            raise FloatingPointError("its predictions hold NaN or infinity")
    except (ArithmeticError, RuntimeError, ValueError) as error:
        is_full = is_out_of_memory(error) or is_gpu_full(error)
        if is_full or (isinstance(error, InputError) and not learner.corrected):
            raise
        cause = f"{type(error).__name__}: {error}"
        note(f"The learner {learner.name!r} failed in a fold ({cause:.200}).", caution=True)
        fitted = Constant.of(fold)
        logits = fitted.logits(held)
    return fitted, logits.float()
