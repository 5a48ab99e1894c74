"""Step 2 in `blend` mode: cross-fit several learners, then again once the noise is known."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from steadfit._progress import task as progress
from steadfit.noise import NoiseEstimate
from steadfit.objectives import balanced_accuracy
from steadfit.objectives._decision import bayes_rule
from steadfit.pipeline._calibrate import calibrate
from steadfit.pipeline._effort import EFFORTS
from steadfit.pipeline._folds import assign_folds, validation_rows
from steadfit.pipeline._held_out import HeldOut
from steadfit.pipeline._judge import best_labels, tally
from steadfit.pipeline._learnt import Learnt
from steadfit.pipeline._lesson import Labelled, Lesson
from steadfit.pipeline._task import Task
from steadfit.pipeline._trainers import FIRST_ROUND, SECOND_ROUND, Trainers
from steadfit.predictor._blend import Blend, learner_logits
from steadfit.predictor._constant import Constant
from steadfit.predictor._learner import Inputs, Learner
from steadfit.predictor._scaling import Scaling

_WORTH_A_SECOND_ROUND = 0.03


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
        shape, trained = (len(self.rows), len(self.task.classes)), set()
        logits = {name: torch.zeros(shape, dtype=torch.float32) for name in trainers}
        with progress(title, len(self.learners) * len(trainers)) as advance:
            for fold, learners in enumerate(self.learners):
                lesson, held = self._lesson(fold), self.folds == fold
                if noise is not None:
                    lesson = replace(lesson, transition=noise.transition, prior=noise.prior)
                inputs = self.rows.inputs.take(held)
                for name, trainer in trainers.items():
                    learner = trainer(lesson)
                    trained |= {name} if learner else set()
                    learners[name] = learner or Constant(lesson.label_shares.log())
                    logits[name][held] = learner_logits(learners[name], inputs).float()
                    advance(1)
        self.logits |= {name: logits[name] for name in trainers if name in trained} or logits

    def blend(self, transition: Tensor | None = None) -> tuple[Blend, NoiseEstimate, HeldOut]:
        """Fit the noise model over all learners so far."""
        logits = torch.stack(list(self.logits.values()))
        with progress("Estimating the label noise"):
            noise, held = calibrate(
                self.task, logits, torch.tensor(self.folds), transition=transition, unmix=True
            )
        folds = [{name: learners[name] for name in self.logits} for learners in self.learners]
        return Blend(self.scaling, folds, noise.transition, noise.blend, noise.bias), noise, held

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


def learn_blend(task: Task) -> Learnt:
    """Train, estimate the noise and, where it pays, train again with that knowledge."""
    folds = CrossFit(task)
    folds.train(FIRST_ROUND, "Training")
    stages = {f"{name} alone": logits.argmax(1) for name, logits in folds.logits.items()}
    model, noise, held = folds.blend()
    stages["blend and noise model"] = held.unseen.argmax(1)
    notes = list(folds.notes)
    if len(task.unlabelled):
        notes.append(
            f"Rows with no label were left out: {len(task.unlabelled):,}. "
            "--mode network can learn from them."
        )
    if folds.effort.second_round and noise.rate >= _WORTH_A_SECOND_ROUND:
        folds.train(SECOND_ROUND, "Training again, allowing for wrong labels", noise)
        second = folds.blend(noise.transition)
        if second_round_pays(task, held, second[2]):
            model, noise, held = second
            stages["second round"] = held.unseen.argmax(1)
    return Learnt(model, held, noise.rate, noise.p_wrong, noise.suggested, stages, notes)


def second_round_pays(task: Task, first: HeldOut, second: HeldOut) -> bool:
    """Compare two candidates by the first one's judge, frozen before the second existed."""

    def score(held: HeldOut) -> float:
        predictions = bayes_rule(task.goal, held.prior).predict(held.unseen)
        return float(balanced_accuracy(tally(first, predictions, best_labels(first)).confusion))

    return score(second) >= score(first)
