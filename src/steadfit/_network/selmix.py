"""SelMix in `network` mode: half of the validation rows steer it, and the other half judge it."""

import warnings
from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from steadfit._devices import current_device
from steadfit._errors import InputError, SteadfitWarning
from steadfit._network.row_network import RowNetwork
from steadfit._network.setup import Setup
from steadfit.training import selmix


def try_selmix(setup: Setup, start: RowNetwork) -> RowNetwork | None:
    """Give a fine-tuned copy if, each with its own decision rule, it beats the start.

    Raises:
        InputError: If SelMix cannot run, as for an objective without a gradient.
    """
    labels, goal, (train, validation, _) = setup.labels.best, setup.goal, setup.split
    if validation.equal(train):
        raise InputError("It needs validation rows, and there are too few rows to spare any.")
    judges = setup.folds(validation, 2) == 1
    steering = validation[~judges]
    # SelMix needs every class. One that is too small to spare rows steers by its training rows.
    lacking = ~torch.isin(labels[train], labels[steering])
    steering, network = torch.cat([steering, train[lacking]]), deepcopy(start)
    plain = replace(setup, dataset=replace(setup.dataset, labels=setup.labels), posterior=None)
    # Rules are judged later, once the decision rule is tuned.
    with warnings.catch_warnings(action="ignore", category=SteadfitWarning):
        result = selmix(
            network,
            train.tolist(),
            validation=steering.tolist(),
            test=validation[judges].tolist(),  # Or it would set steering rows aside to report on.
            objective=goal.objective,
            require=goal.require,
            classes=goal.classes,
            unlabelled=setup.unlabelled,
            noise=setup.noise.transition if setup.is_noisy else None,
            rounds=setup.effort.network_steps // 10,
            device=current_device(),
            collate=plain.collate,
            seed=setup.seed,
            progress=False,
        )
    network.cpu()
    return network if result.best_round and _wins(setup, network, start, judges) else None


def _wins(setup: Setup, network: RowNetwork, start: RowNetwork, judges: Tensor) -> bool:
    """Compare on the rows that `judges` marks, by the start's labels and its frozen T."""
    goal, rows = setup.goal, setup.split.validation
    scores = (setup.scores(setup.tempered(each), rows) for each in (start, network))
    before, after = (setup.calibrate(each, rows, 2)[1] for each in scores)
    count = partial(before.weighted(judges).confusion, kind=before.best_labels)
    old, new = (count(held.predict(goal)) for held in (before, after))
    return setup.merit(new) > setup.merit(old)
