"""SelMix's rounds around CutMix (Yun et al., 2019), which mixes images instead of features."""

from copy import deepcopy
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR

from benchmarks.papers._loop import descend
from benchmarks.papers._selmix_data import BATCH, N_CLASSES, Problem
from steadfit import objectives
from steadfit.objectives.internal import LEAST_MIX, pair_chances
from steadfit.training.internal import draw_rows


def box(side: int, shares: Tensor, centres: Tensor) -> Tensor:
    """Mark the pixels to paste over. Uncut by the border, they leave `shares` of each image."""
    half = (side * (1 - shares).sqrt()).long()[:, None, None] // 2
    offsets = torch.arange(side) - centres[:, :, None]
    rows, columns = ((offsets >= -half) & (offsets < half)).unbind(1)
    return (rows[:, :, None] & columns[:, None])[:, None]


def selmix_with_cutmix(
    model: nn.Sequential, images: Problem, features: Problem, rounds: int = 100, steps: int = 10
) -> nn.Linear:
    """Tune a copy of the last layer for the worst recall, and keep its best round."""
    encoder, head = deepcopy(model).cpu()[:-1], deepcopy(model[-1]).cpu()
    (x, y), (judged, truth), side = images.data, features.validation, images.data[0].shape[-1]
    prototypes = torch.stack([judged[truth == k].mean(0) for k in range(N_CLASSES)])
    prototypes, kept, batches = F.pad(prototypes, (0, 1), value=1), [], []

    @torch.no_grad()
    def next_round() -> None:
        confusion = objectives.confusion_matrix(truth, head(judged).argmax(1), N_CLASSES)
        kept.append((objectives.min_recall(confusion), deepcopy(head)))
        weight = torch.cat([head.weight, head.bias[:, None]], 1)
        gain = objectives.selmix_gain("min_recall", confusion, prototypes, weight, None)
        pools = [
            F.one_hot(labels, N_CLASSES).float()
            for labels in (y, head(features.unlabelled).argmax(1))
        ]
        chances = pair_chances(gain, pools[0].any(0)[:, None] & pools[1].any(0), "selmix")
        pairs = chances.flatten().multinomial(steps * BATCH, replacement=True)
        rows = [*map(draw_rows, pools, torch.unravel_index(pairs, gain.shape))]
        batches.extend(torch.stack(rows).split(BATCH, 1))

    def loss(_progress: float) -> Tensor:
        if not batches:
            next_round()
        own, other = batches.pop()
        pasted = box(
            side, torch.empty(BATCH).uniform_(LEAST_MIX, 1), torch.randint(side, (BATCH, 2))
        )
        with torch.no_grad():
            mixed = encoder(images.unlabelled[other].where(pasted, x[own]))
        return F.cross_entropy(head(mixed), y[own])

    optimizer = partial(torch.optim.SGD, lr=1 / (judged.square().sum(1).mean().item() + 1))
    descend(head, loss, rounds * steps, optimizer, CosineAnnealingLR)
    next_round()
    return max(kept, key=lambda each: each[0])[1]
