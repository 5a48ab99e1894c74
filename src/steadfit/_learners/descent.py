"""AdamW for the blend's networks.

Their steps are so small that `train` would spend much of the time on what they do not use. It also
borrows the global random generators, so the folds could not train side by side.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw as adamw_step

from steadfit._arrays import even_batches
from steadfit._generators import shuffling_generator

# Adam's usual 0.999 averages over more steps than these networks take. The decay is a common one.
_BETAS, _DECAY = (0.9, 0.95), 0.05


class Schedule(NamedTuple):
    """How long and how fast a network trains."""

    rate: float
    epochs: int
    batch_size: int
    seed: int


def adamw(parameters: Any, lr: float) -> torch.optim.AdamW:
    """The same optimiser for `train`."""
    return torch.optim.AdamW(parameters, lr, betas=_BETAS, weight_decay=_DECAY, fused=True)


def trapezoid(step: int, total: int) -> float:
    """The share of the full rate: a short warm-up, and a fall to 0 over the second half."""
    return min((step + 1) / max(total // 20, 1), 1.0, 2 * (1 - step / total))


def descend(
    module: nn.Module,
    rows: Sequence[Tensor],
    slopes: Callable[[Tensor, Tensor], Tensor],
    schedule: Schedule,
) -> None:
    """Minimise each stacked peer's weighted mean loss, in the order that `train` would take.

    Args:
        module: Gives logits of shape `(peers, batch, classes)`.
        rows: Inputs, labels and weights. Each batch is moved to the module's device.
        slopes: From the softmax and the labels, each row's gradient of its loss by its logits.
        schedule: The settings.
    """
    parameters: list[Tensor] = list(module.parameters())
    active, batches = rows[2].nonzero()[:, 0], list[Tensor]()
    means, squares = ([torch.zeros_like(each) for each in parameters] for _ in range(2))
    counts, device = [each.new_zeros(()) for each in parameters], parameters[0].device
    for epoch in range(schedule.epochs):
        order = torch.randperm(len(active), generator=shuffling_generator(schedule.seed, epoch))
        batches += even_batches(active[order], schedule.batch_size)
    for step, batch in enumerate(batches):
        inputs, labels, weights = (each.index_select(0, batch).to(device) for each in rows)
        logits = module(inputs)
        errors = slopes(logits.detach().softmax(-1), labels) * (weights / weights.sum())[:, None]
        gradients = list(torch.autograd.grad((logits * errors).sum(), parameters))
        # Building a torch optimiser imports the compiler, which takes over a second.
        with torch.no_grad():
            adamw_step(
                *(parameters, gradients, means, squares, [], counts),
                lr=schedule.rate * trapezoid(step, len(batches)),
                beta1=_BETAS[0],
                beta2=_BETAS[1],
                weight_decay=_DECAY,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
                fused=True,
            )
