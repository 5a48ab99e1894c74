"""Training the table networks through `train`: BiSAM first, then co-teaching with BiSAM."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from steadfit.noise._transition import forget_rates
from steadfit.pipeline._lesson import Labelled, Lesson
from steadfit.predictor._network import Networks, TableNetwork
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching
from steadfit.training import train

_RAMPS_PER_COLUMN = 8
_RAMPED_COLUMNS = 32
_MOST_EPOCHS = 40
_LEAST_EPOCHS = 3


def fit_networks(lesson: Lesson) -> Networks | None:
    """Train peers on one fold; None if there are no dense columns.

    Before the noise is known, each peer tries one SAM radius, and the fold's validation rows weigh
    them. Afterwards, two peers at the better radius choose rows for each other, forgetting of each
    given label the share that the transition matrix says is wrong.
    """
    if lesson.train.inputs.dense.shape[1] == 0:
        return None
    batch_size = int(np.clip(len(lesson.train) // 16, 128, 1024))
    epochs = lesson.effort.steps // math.ceil(len(lesson.train) / batch_size)
    epochs = int(np.clip(epochs, _LEAST_EPOCHS, _MOST_EPOCHS))
    radii, teaching = lesson.effort.radii, None
    if lesson.transition is not None and lesson.prior is not None:
        first = lesson.earlier["networks"]
        assert isinstance(first, Networks)
        radii = (float(first.radii[first.shares.argmax()]),) * 2
        forget = forget_rates(lesson.transition, lesson.prior).clamp(max=0.95)
        teaching = Teaching("co_teaching", forget=forget.tolist(), ramp=max(1, epochs // 5))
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
        teaching=teaching,
        sharpness=Sharpness(rho=radii, ascent="log"),
        optimizer=partial(
            torch.optim.AdamW, lr=0.01, betas=(0.9, 0.95), weight_decay=0.05, fused=True
        ),
        scheduler=lambda optimizer, total: LambdaLR(optimizer, partial(_trapezoid, total=total)),
        epochs=epochs,
        batch_size=batch_size,
        average=0.9,
        device=lesson.device,
        seed=lesson.seed,
        progress=False,
        # Co-teaching makes the peers surer than the given labels are, so their loss is no guide.
        **(
            {}
            if teaching
            else {
                "validation": _tensors(lesson.validation),
                "score": "loss",
                "patience": max(4, epochs // 4),
            }
        ),
    )
    scores = torch.zeros(len(radii))
    if teaching is None:
        best = [trained.history[e]["scores"][peer] for peer, e in enumerate(trained.best_epochs)]
        scores = torch.tensor(best) * len(lesson.validation) / 4
    return Networks(module.cpu(), scores.softmax(0), torch.tensor(radii))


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
