"""SelMix in `network` mode: half of the validation rows steer it, and the other half judge it."""

import warnings
from copy import deepcopy

import torch
from torch import Tensor

from steadfit._errors import InputError, SteadfitWarning
from steadfit.pipeline._course import Course
from steadfit.pipeline._decide import unseen_predictions
from steadfit.pipeline._judge import best_labels, tally
from steadfit.predictor._row_network import RowNetwork
from steadfit.training import selmix


def try_selmix(course: Course, start: RowNetwork) -> RowNetwork | None:
    """Give a fine-tuned copy if, each with its own decision rule, it beats the start.

    Raises:
        InputError: If SelMix cannot run, as for an objective without a gradient.
    """
    task, (train, validation, *_) = course.task, course.split
    if validation.equal(train):
        raise InputError("It needs validation rows, and there are too few rows to spare any.")
    judges = course.folds(validation, 2) == 1
    steering = validation[~judges]
    # SelMix needs every class. One that is too small to spare rows steers by its training rows.
    lacking = ~torch.isin(task.labels[train], task.labels[steering])
    steering, network = torch.cat([steering, train[lacking]]), deepcopy(start)
    # Rules are judged later, once the decision rule is tuned.
    with warnings.catch_warnings(action="ignore", category=SteadfitWarning):
        result = selmix(
            network,
            train.tolist(),
            validation=steering.tolist(),
            test=validation[judges].tolist(),  # Or it would set steering rows aside to report on.
            objective=task.goal.objective,
            require=task.goal.require,
            classes=task.goal.classes,
            unlabelled=course.unlabelled,
            noise=course.transition if course.noisy else None,
            rounds=course.sizes.steps // 10,
            device=task.recipe.device,
            collate=course.collate,
            seed=task.recipe.seed,
            progress=False,
        )
    network.cpu()
    return network if result.best_round and _wins(course, network, start, judges) else None


def _wins(course: Course, network: RowNetwork, start: RowNetwork, judges: Tensor) -> bool:
    """Compare on the rows that `judges` marks, by the start's labels and its frozen T."""
    goal, rows = course.task.goal, course.split.validation
    before, after = (course.calibrate(course.tempered(n), rows, 2)[1] for n in (start, network))
    old, new = (
        tally(before, unseen_predictions(goal, held), best_labels(before), judges).confusion
        for held in (before, after)
    )
    return course.merit(new) > course.merit(old)
