"""A bare training loop, for baselines whose losses need several views or heads."""

import math
from collections.abc import Callable, Iterator
from itertools import chain, count

import torch
from torch import Tensor, nn


def draws(n_rows: int, size: int) -> Iterator[Tensor]:
    """Batches of row numbers without end. Every row comes once before any comes again."""
    n_batches = math.ceil(n_rows / size)
    return chain.from_iterable(torch.randperm(n_rows).tensor_split(n_batches) for _ in count())


def descend(
    module: nn.Module,
    loss: Callable[[float], Tensor],
    steps: int,
    optimizer: Callable[..., torch.optim.Optimizer],
    scheduler: Callable[..., torch.optim.lr_scheduler.LRScheduler],
) -> None:
    """Train in place. `loss` draws its own batch, and is told the share of the run that is done."""
    stepper = optimizer([each for each in module.parameters() if each.requires_grad])
    schedule = scheduler(stepper, steps)
    module.train()
    for step in range(steps):
        stepper.zero_grad()
        loss(step / steps).backward()
        stepper.step()
        schedule.step()
    module.eval()
