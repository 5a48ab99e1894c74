"""Attacking every peer at once."""

from typing import Any

import torch
from torch import Tensor

from steadfit.attacks import Threat, linear_worst_case, pgd
from steadfit.attacks.internal import attacking, is_linear
from steadfit.training._peers import Peers


def attack(
    peers: Peers,
    inputs: Tensor,
    labels: Tensor,
    threat: Threat,
    *,
    steps: int,
    kept: Tensor | None = None,
) -> Tensor:
    """Give each peer its own worst inputs, shape `(peers, batch, ...)`.

    Args:
        peers: The networks. A plain linear one is solved exactly, the others meet PGD.
        inputs: The clean batch.
        labels: Its classes.
        threat: What may be changed.
        steps: Steps of PGD.
        kept: Shape `(peers, batch)`. Rows that are not marked stay clean.
    """
    clean = inputs.expand(peers.count, *inputs.shape)
    if kept is None:
        return _worst(peers, inputs, labels, threat, steps)
    wanted, result = kept.any(0), clean.clone()
    if wanted.any():
        result[:, wanted] = _worst(peers, inputs[wanted], labels[wanted], threat, steps)
    return result.where(kept.view(*kept.shape, *[1] * (inputs.ndim - 1)), clean)


def _worst(peers: Peers, inputs: Tensor, labels: Tensor, threat: Threat, steps: int) -> Tensor:
    models: list[Any] = [network.model for network in peers.networks]
    if all(map(is_linear, models)):
        solved = [linear_worst_case(m.weight, m.bias, inputs, labels, threat) for m in models]
        return torch.stack(solved)

    def all_peers(rows: Tensor) -> Tensor:
        return peers(rows.unflatten(0, (peers.count, -1)), each=True).flatten(0, 1)

    copies = torch.cat([inputs] * peers.count)
    with attacking(peers):
        worst = pgd(all_peers, copies, labels.repeat(peers.count), threat, steps=steps)
    return worst.unflatten(0, (peers.count, -1))
