"""Step 2 in `blend` mode: cross-fit several learners, then again once the noise is known."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from steadfit._progress import progress_bar
from steadfit.noise import NoiseEstimate
from steadfit.noise.internal import is_noisy
from steadfit.pipeline._calibrate import calibrate
from steadfit.pipeline._correction import Correction
from steadfit.pipeline._effort import EFFORTS
from steadfit.pipeline._folds import assign_folds, validation_rows
from steadfit.pipeline._held_out import HeldOut
from steadfit.pipeline._learnt import Learnt
from steadfit.pipeline._lesson import Labelled, Lesson
from steadfit.pipeline._task import Task
from steadfit.pipeline._threads import Job, run_jobs
from steadfit.pipeline._trainers import FIRST_ROUND, SECOND_ROUND, Trainers
from steadfit.predictor._blend import Blend, learner_logits
from steadfit.predictor._constant import Constant
from steadfit.predictor._learner import Inputs, Learner
from steadfit.predictor._scaling import Scaling


class CrossFit:
    """The learners of every fold, and their logits for the rows that each did not see."""

    def __init__(self, task: Task) -> None:
        self.task, self.effort = task, EFFORTS[task.recipe.effort]
        encoded = task.features.transform(task.frame)
        self.notes, self.scaling = encoded.notes, Scaling.fit(encoded)
        self.rows = Labelled(
            Inputs(encoded, self.scaling.dense(encoded)), task.labels, task.weights
        )
        self.folds = assign_folds(
            task.labels.numpy(), task.related, self.effort.folds, task.recipe.seed
        )
        self.learners: list[dict[str, Learner]] = [{} for _ in range(self.folds.max() + 1)]
        self.logits: dict[str, Tensor] = {}

    def train(self, trainers: Trainers, title: str, noise: NoiseEstimate | None = None) -> None:
        """Add learners to every fold. Of `noise`, only T and the prior reach them."""
        lessons = [self._lesson(fold) for fold in range(len(self.learners))]
        if noise is not None:
            correction = Correction.of(noise.transition, noise.prior, len(self.rows))
            lessons = [replace(lesson, correction=correction) for lesson in lessons]
        shape = len(self.rows), len(self.task.classes)
        logits = {name: torch.empty(shape, dtype=torch.float32) for name in trainers}

        def teach(fold: int, name: str, trainer: Callable[[Lesson], Learner | None]) -> None:
            learner = trainer(lessons[fold]) or Constant(lessons[fold].label_shares.log())
            held = np.flatnonzero(self.folds == fold)
            logits[name][held] = learner_logits(learner, self.rows.source.take(held)).float()
            self.learners[fold][name] = learner

        jobs = {
            (name, fold): Job(partial(teach, fold, name, each.fit), (each.after, fold), each.alone)
            for name, each in trainers.items()
            for fold in range(len(lessons))
        }
        with progress_bar(title, len(jobs)) as advance:
            run_jobs(jobs, advance)
        for name in trainers:
            if not all(isinstance(learners[name], Constant) for learners in self.learners):
                self.logits[name] = logits[name]
        self.logits = self.logits or dict([logits.popitem()])

    def blend(
        self, names: Iterable[str], earlier: NoiseEstimate | None = None, *, hedge: bool = True
    ) -> tuple[Blend, NoiseEstimate, HeldOut]:
        """Fit the noise model over some learners. T stays that of an `earlier` estimate."""
        names = list(names)
        with progress_bar("Estimating the label noise"):
            noise, held = calibrate(
                self.task,
                torch.stack([self.logits[name] for name in names]),
                torch.tensor(self.folds),
                transition=None if earlier is None else earlier.transition,
                linear=False,
                hedge=hedge,
                measured=earlier is None or not math.isnan(earlier.rate),
            )
        folds = [{name: learners[name] for name in names} for learners in self.learners]
        model = Blend(self.scaling, folds, noise.transition, noise.blend, noise.bias, noise.recast)
        return model, noise, held

    def _lesson(self, fold: int) -> Lesson:
        rows, seed = np.flatnonzero(self.folds != fold), (self.task.recipe.seed + fold) % 2**31
        spare = validation_rows(self.rows.labels[rows].numpy(), self.task.related[rows], seed)
        train = self.rows.take(rows[~spare])
        return Lesson(
            train=train,
            validation=self.rows.take(rows[spare]) if spare.any() else train,
            n_classes=len(self.task.classes),
            scaling=self.scaling,
            effort=self.effort,
            seed=seed,
            device=self.task.recipe.device,
            earlier=self.learners[fold],
        )


def learn_blend(task: Task, *, hedge: bool = True) -> Learnt:
    """Train, estimate the noise and, if there is any, train again with that knowledge.

    The likelihood gives no weight to a learner that adds nothing, so no round needs dropping.
    """
    folds = CrossFit(task)
    folds.train(FIRST_ROUND, "Training")
    stages = {f"{name} alone": logits.argmax(1) for name, logits in folds.logits.items()}
    model, noise, held = folds.blend(folds.logits, hedge=hedge)
    stages["blend and noise model"] = held.unseen.argmax(1)
    notes = list(folds.notes)
    if len(task.unlabelled):
        notes.append(
            f"Rows with no label were left out: {len(task.unlabelled):,}. "
            "--mode network can learn from them."
        )
    if is_noisy(noise.transition, noise.prior):
        n_before = len(folds.logits)
        folds.train(SECOND_ROUND, "Training again, allowing for wrong labels", noise)
        if len(folds.logits) > n_before:
            model, noise, held = folds.blend(folds.logits, noise)
            stages["second round"] = held.unseen.argmax(1)
    return Learnt(model, held, noise.rate, noise.p_wrong, noise.suggested, stages, notes)
