"""Training the table networks through `train`: BiSAM first, then co-teaching with BiSAM."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from steadfit.noise._transition import forget_rates
from steadfit.pipeline._lesson import Labelled, Lesson
from steadfit.predictor._network import Networks, TableNetwork
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching
from steadfit.training import Trained, train

_RAMPS_PER_COLUMN = 8
_RAMPED_COLUMNS = 32
_MOST_EPOCHS = 40
_LEAST_EPOCHS = 3
_MOST_FORGOTTEN = 0.95
_TEMPER = 4  # Softens the validation likelihood, so that near ties share the say.


def fit_networks(lesson: Lesson) -> Networks | None:
    """Train one peer for each SAM radius, and weigh them by the fold's validation rows."""
    if lesson.train.inputs.dense.shape[1] == 0:
        return None
    radii = lesson.effort.radii
    module, trained = _train_peers(
        lesson,
        radii,
        validation=_tensors(lesson.validation),
        score="loss",
        patience=max(4, _epochs(lesson) // 4),
    )
    best = [trained.history[at]["scores"][peer] for peer, at in enumerate(trained.best_epochs)]
    likelihoods = torch.tensor(best) * len(lesson.validation)
    return Networks(module, (likelihoods / _TEMPER).softmax(0), torch.tensor(radii))


def fit_co_taught_networks(lesson: Lesson) -> Networks | None:
    """Train two peers that choose rows for each other, at the radius that did best in this fold.

    Of each given label they forget the share that T says is wrong, which spares rare classes. They
    end up surer than the given labels are, so a validation loss is no guide to stopping them.
    """
    first = lesson.earlier.get("networks")
    if not isinstance(first, Networks) or lesson.transition is None or lesson.prior is None:
        return None
    radii = [float(first.radii[first.shares.argmax()])] * 2
    forget = forget_rates(lesson.transition, lesson.prior).clamp(0, _MOST_FORGOTTEN)
    teaching = Teaching("co_teaching", forget=forget.tolist(), ramp=max(1, _epochs(lesson) // 5))
    module, _ = _train_peers(lesson, radii, teaching=teaching)
    return Networks(module, torch.full((2,), 0.5), torch.tensor(radii))


def _train_peers(
    lesson: Lesson, radii: Sequence[float], **options: Any
) -> tuple[TableNetwork, Trained]:
    module = TableNetwork(
        lesson.relevance,
        _ramps(lesson),
        [lesson.effort.width, lesson.effort.width, lesson.n_classes],
        n_peers=len(radii),
        generator=torch.Generator().manual_seed(lesson.seed),
    )
    trained = train(
        module,
        _tensors(lesson.train),
        sharpness=Sharpness(rho=tuple(radii), ascent="log"),
        optimizer=partial(
            torch.optim.AdamW, lr=0.01, betas=(0.9, 0.95), weight_decay=0.05, fused=True
        ),
        scheduler=lambda optimizer, total: LambdaLR(optimizer, partial(_trapezoid, total=total)),
        epochs=_epochs(lesson),
        batch_size=_batch_size(lesson),
        average=0.9,
        device=lesson.device,
        seed=lesson.seed,
        progress=False,
        **options,
    )
    return module.cpu(), trained


def _batch_size(lesson: Lesson) -> int:
    return int(np.clip(len(lesson.train) // 16, 128, 1024))


def _epochs(lesson: Lesson) -> int:
    epochs = lesson.effort.steps // math.ceil(len(lesson.train) / _batch_size(lesson))
    return int(np.clip(epochs, _LEAST_EPOCHS, _MOST_EPOCHS))


def _tensors(rows: Labelled) -> tuple[Tensor, Tensor, Tensor]:
    return rows.inputs.dense, rows.labels, rows.weights.float()


def _trapezoid(step: int, total: int) -> float:
    return min((step + 1) / max(total // 20, 1), 1.0, 2 * (1 - step / total))


def _ramps(lesson: Lesson) -> Tensor:
    """Lay ramps between the quantiles of the most relevant numeric columns."""
    dense, relevance = lesson.train.inputs.dense, lesson.relevance[: len(lesson.scaling.knots)]
    ramps = [torch.zeros(4, 0)]
    for column in relevance.argsort(descending=True, stable=True)[:_RAMPED_COLUMNS].tolist():
        edges = dense[:100_000, column].quantile(torch.linspace(0, 1, _RAMPS_PER_COLUMN + 1))
        edges = edges.unique()
        if len(edges) > 2:
            same = torch.ones(len(edges) - 1)
            height = 0.7 * relevance[column]
            ramps.append(torch.stack([same * column, edges[:-1], edges.diff(), same * height]))
    return torch.cat(ramps, 1)
