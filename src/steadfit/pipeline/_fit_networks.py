"""Training the table networks through `train`."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from steadfit.noise.internal import forget_rates
from steadfit.pipeline._fit_kernel import ROWS_PER_CENTRE
from steadfit.pipeline._fit_trees import MOST_CLASSES
from steadfit.pipeline._lesson import Lesson
from steadfit.predictor._network import Networks, TableNetwork
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching
from steadfit.training import train

RADIUS = 0.1
_RAMPS_PER_COLUMN = 8
_RAMPED_COLUMNS = 16
_MOST_EPOCHS = 25
_LEAST_EPOCHS, _ENOUGH_ROWS = 3, 300_000  # Fewer epochs do if they show this many rows.
_MOST_FORGOTTEN = 0.95


def fit_networks(lesson: Lesson) -> Networks | None:
    """Train on the labels as given, where there is too much for the kernel or the trees.

    Elsewhere such a network adds nothing to those two.
    """
    many_rows = len(lesson.train) > ROWS_PER_CENTRE * lesson.effort.centres
    if not (many_rows or lesson.n_classes > MOST_CLASSES or lesson.effort.sharp):
        return None
    return _train_peers(lesson, 1, sharpness=Sharpness(rho=RADIUS) if lesson.effort.sharp else None)


def fit_corrected_networks(lesson: Lesson, sharpness: Sharpness | None = None) -> Networks | None:
    """Train through the transition matrix."""
    assert lesson.correction is not None
    sharpness = Sharpness(rho=RADIUS) if lesson.effort.sharp else sharpness
    networks = _train_peers(lesson, 1, sharpness=sharpness, loss=lesson.correction.loss)
    if networks is not None:
        networks.module.layers[-1].bias.data -= lesson.correction.lean  # type: ignore[operator]
    return networks


def fit_co_taught_networks(lesson: Lesson) -> Networks | None:
    """With the most effort, also train two peers that choose rows for each other, with BiSAM."""
    return co_teach(lesson, Sharpness(rho=RADIUS, ascent="log")) if lesson.effort.sharp else None


def co_teach(lesson: Lesson, sharpness: Sharpness | None) -> Networks | None:
    """Of each given label, forget the share that T says is wrong, which spares rare classes."""
    assert lesson.correction is not None
    forget = forget_rates(lesson.correction.transition, lesson.correction.prior)
    forget, ramp = forget.clamp(0, _MOST_FORGOTTEN), max(1, _epochs(lesson) // 5)
    teaching = Teaching("co_teaching", forget=forget.tolist(), ramp=ramp)
    return _train_peers(lesson, 2, teaching=teaching, sharpness=sharpness)


def _train_peers(lesson: Lesson, n_peers: int, **options: Any) -> Networks | None:
    """Train for a fixed time. A validation loss is no guide for a network that corrects labels."""
    if lesson.n_columns == 0 or lesson.effort.steps == 0:
        return None
    rows = lesson.sample(len(lesson.train) + len(lesson.validation))
    module = TableNetwork(
        lesson.relevance,
        _ramps(lesson, rows[0]),
        [lesson.effort.width, lesson.effort.width, lesson.n_classes],
        n_peers=n_peers,
        generator=torch.Generator().manual_seed(lesson.seed),
    )
    train(
        module,
        rows,
        optimizer=partial(
            torch.optim.AdamW, lr=0.01, betas=(0.9, 0.95), weight_decay=0.05, fused=True
        ),
        scheduler=lambda optimizer, total: LambdaLR(optimizer, partial(_trapezoid, total=total)),
        epochs=_epochs(lesson),
        batch_size=_batch_size(lesson),
        device=lesson.device,
        seed=lesson.seed,
        progress=False,
        **options,
    )
    return Networks(module.cpu())


def _batch_size(lesson: Lesson) -> int:
    return int(np.clip(len(lesson.train) // 16, 192, 1024))


def _epochs(lesson: Lesson) -> int:
    epochs = lesson.effort.steps // math.ceil(len(lesson.train) / _batch_size(lesson))
    least = min(_LEAST_EPOCHS, math.ceil(_ENOUGH_ROWS / len(lesson.train)))
    return int(np.clip(epochs, least, _MOST_EPOCHS))


def _trapezoid(step: int, total: int) -> float:
    return min((step + 1) / max(total // 20, 1), 1.0, 2 * (1 - step / total))


def _ramps(lesson: Lesson, dense: Tensor) -> Tensor:
    """Lay ramps between the quantiles of the most relevant numeric columns."""
    relevance = lesson.relevance[: len(lesson.scaling.knots)]
    ramps = [torch.zeros(4, 0)]
    for column in relevance.argsort(descending=True, stable=True)[:_RAMPED_COLUMNS].tolist():
        edges = dense[:100_000, column].quantile(torch.linspace(0, 1, _RAMPS_PER_COLUMN + 1))
        edges = edges.unique()
        if len(edges) > 2:
            same = torch.ones(len(edges) - 1)
            height = 0.7 * relevance[column]
            ramps.append(torch.stack([same * column, edges[:-1], edges.diff(), same * height]))
    return torch.cat(ramps, 1)
