"""Several networks as one, so that saving, predicting and attacking need no notion of a team."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import nn

from steadfit.predictor._row_network import RowNetwork


@torch.no_grad()
def average(networks: Sequence[RowNetwork]) -> RowNetwork:
    """Lay networks of one shape, with hidden layers, side by side: their logits are averaged."""
    first, count = networks[0], len(networks)
    bags = torch.cat([network.bag for network in networks], 1)
    n_inputs, *hidden, n_classes = first.widths
    widths = [n_inputs, *(count * width for width in hidden), n_classes]
    whole = RowNetwork(widths, edges=first.edges, bag=bags.shape)
    whole.bag.copy_(bags)
    stacks = (cast(Sequence[nn.Linear], network.hidden) for network in (whole, *networks))
    for depth, (layer, *parts) in enumerate(zip(*stacks, strict=True)):
        # All read the table; each reads only its own n-gram vectors and its own hidden units.
        n_shared = 0 if depth else layer.in_features - bags.shape[1]
        shared = torch.cat([part.weight[:, :n_shared] for part in parts])
        own = torch.block_diag(*(part.weight[:, n_shared:] for part in parts))
        layer.weight.copy_(torch.cat([shared, own], 1))
        layer.bias.copy_(torch.cat([part.bias for part in parts]))
    whole.head.weight.copy_(torch.cat([network.head.weight for network in networks], 1) / count)
    whole.head.bias.copy_(torch.stack([network.head.bias for network in networks]).mean(0))
    return whole.eval()
