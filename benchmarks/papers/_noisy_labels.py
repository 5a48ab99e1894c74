"""Two rivals of co-teaching that need one network: co-learning, and MentorNet's learnt mentor.

Co-learning is by Tan et al. (2021), and MentorNet by Jiang et al. (2018).
"""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR

from benchmarks.papers._loop import descend, draws
from steadfit import train
from steadfit.models import mlp
from steadfit.training.internal import as_augment

BATCH = 128
MIXUP, TEMPERATURE = 5.0, 0.5  # Co-learning's.
BURN_IN, TRUSTED_SHARE, DROPPED, MEMORY = 0.17, 0.1, 0.05, 0.5  # MentorNet's.


def contrastive_loss(projections: Tensor) -> Tensor:
    """Each view must pick out its twin, half of the rows further on, among all the others."""
    unit = F.normalize(projections)
    similarities = (unit @ unit.T / TEMPERATURE).fill_diagonal_(-math.inf)
    twins = torch.arange(len(unit), device=unit.device).roll(len(unit) // 2)
    return F.cross_entropy(similarities, twins)


def structure_loss(projections: Tensor, logits: Tensor) -> Tensor:
    """Rows whose projections are near must get logits that are near."""
    near, alike = (torch.cdist(x, x).square().neg().exp() for x in (projections.detach(), logits))
    return -(near * (alike + 1e-12).log()).mean()


def co_learn(
    network: nn.Sequential, x: Tensor, y: Tensor, *, epochs: int, **descent: Callable
) -> None:
    """Learn from every label through mixup, beside a contrastive loss that needs none."""
    encoder, head, rows = network[:-1], network[-1], draws(len(y), BATCH)
    projector = mlp(head.in_features, head.in_features, hidden=[head.in_features]).to(x.device)
    (weak, strong), shares = as_augment("image_no_mirror"), torch.distributions.Beta(MIXUP, MIXUP)

    def loss(_progress: float) -> Tensor:
        batch, share = next(rows).to(x.device), shares.sample().item()
        images = x[batch]
        plain, labels = weak(images), F.one_hot(y[batch], head.out_features).float()
        mixed, targets = (each.roll(1, 0).lerp(each, share) for each in (plain, labels))
        views = encoder(torch.cat([mixed, strong(images), strong(images)]))
        with torch.no_grad():  # As in the authors' code, the third loss trains the head alone.
            features = encoder(plain)
        return (
            F.cross_entropy(head(views[: len(batch)]), targets)
            + contrastive_loss(projector(views[len(batch) :]))
            + structure_loss(projector(features), head(features))
        )

    steps = epochs * math.ceil(len(y) / BATCH)
    descend(nn.ModuleList([network, projector]), loss, steps, **descent)


class Mentor:
    """Weighs each row by its loss, and by how far that lies above a running quantile of losses."""

    def __init__(self, quantile: float, level: float = 0.0) -> None:
        self.quantile, self.level = quantile, level
        self.network: nn.Module | None = None

    def inputs(self, losses: Tensor) -> Tensor:
        self.level += (1 - MEMORY) * (losses.quantile(self.quantile).item() - self.level)
        return torch.stack([losses, losses - self.level], 1)

    def fit(self, losses: Tensor, right: Tensor) -> None:
        """Learn to tell the right labels from the wrong ones."""
        inputs, network = (
            torch.cat([*map(self.inputs, losses.split(BATCH))]),
            mlp(2, 1, hidden=[20]).to(losses.device),
        )

        def loss(_progress: float) -> Tensor:
            return F.binary_cross_entropy_with_logits(network(inputs)[:, 0], right.float())

        descend(network, loss, 300, partial(torch.optim.Adam, lr=0.1), CosineAnnealingLR)
        self.network = network

    def weights(self, losses: Tensor) -> Tensor:
        if self.network is None:
            return torch.rand_like(losses) >= 0.5
        kept = torch.rand_like(losses) >= DROPPED
        return self.network(self.inputs(losses))[:, 0].sigmoid().detach() * kept

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = F.cross_entropy(logits, labels, reduction="none")
        return self.weights(losses.detach()) * losses


def mentor_net(
    network: nn.Module, x: Tensor, y: Tensor, right: Tensor, *, epochs: int, **options: object
) -> None:
    """Train under a mentor, which is told for a tenth of the rows whether their label is right."""
    trusted = torch.randperm(len(y))[: round(TRUSTED_SHARE * len(y))]
    mentor, epochs_done = Mentor(right[trusted].float().mean().item()), []

    def after_epoch(entry: dict, _kept: Tensor) -> None:
        epochs_done.append(entry)
        if len(epochs_done) == max(1, round(BURN_IN * epochs)):
            with torch.no_grad():
                losses = F.cross_entropy(network(x[trusted]), y[trusted], reduction="none")
            with torch.enable_grad():
                mentor.fit(losses, right[trusted])

    train(network, (x, y), loss=mentor, callback=after_epoch, epochs=epochs, **options)
