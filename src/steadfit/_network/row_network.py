"""The one network of `network` mode."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Self, cast

import torch
from torch import Tensor, nn

from steadfit._generators import borrowed_generators
from steadfit._network.standardiser import Standardised

_CHUNK = 1024
# Stored models rely on these two.
STRAIGHT = 3.0  # Standard units, beyond which a number's effect grows only as its logarithm.
_NGRAM_GAIN = 4.0  # A row's n-grams have unit length in all, so each is faint beside a column.


class RowNetwork(nn.Module):
    """A SiLU network on a standardised table and n-grams; with no hidden layer, a linear model.

    A missing number counts as the column's median.

    Args:
        widths: The number of the table's columns, the hidden layers' sizes, then the classes.
        edges: Quantiles of the first columns, shape `(columns, quantiles)`. A ramp rises between
            each two, which lets the network learn a threshold as a tree would.
        bag: The number of n-grams, and the length of the vector that each one adds to a row.
        seed: Draws the initial weights.
    """

    edges: Tensor

    def __init__(
        self,
        widths: Sequence[int],
        *,
        edges: Tensor | None = None,
        bag: Sequence[int] = (0, 0),
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.widths = list(widths)
        self.register_buffer("edges", torch.zeros(0, 1) if edges is None else edges)
        self.bag = nn.Parameter(torch.zeros(*bag), requires_grad=bag[0] > 0)
        n_inputs = widths[0] + self.edges[:, 1:].numel() + bag[1]
        with borrowed_generators():
            torch.default_generator.manual_seed(seed)
            *hidden, self.head = (nn.Linear(*ends) for ends in pairwise([n_inputs, *widths[1:]]))
        self.hidden = nn.ModuleList(hidden)

    @property
    def is_linear(self) -> bool:
        """Whether the logits are `head(table)`."""
        return not self.hidden

    def forward(
        self, table: Tensor, ngrams: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        table = table.nan_to_num(0)
        if self.is_linear:
            return self.head(table)
        parts = [STRAIGHT * (table / STRAIGHT).asinh()]
        if len(self.edges):
            lengths = self.edges.diff()
            climbed = table[:, : len(self.edges), None] - self.edges[:, :-1]
            climbed = (climbed / lengths.where(lengths > 0, 1)).clamp(0, 1)
            parts.append(((climbed - 0.5) * (lengths > 0)).flatten(1))
        if ngrams is not None and weights is not None:
            weights = _NGRAM_GAIN * weights.to(table)
            parts.append(
                nn.functional.embedding_bag(
                    ngrams, self.bag, mode="sum", per_sample_weights=weights
                )
            )
        features = torch.cat(parts, 1)
        for layer in self.hidden:
            features = nn.functional.silu(layer(features))
        return self.head(features)

    @torch.no_grad()
    def logits(self, inputs: Standardised, rows: Tensor) -> Tensor:
        """Run some rows in float64, so that a row's answer does not depend on its batch."""
        exact = self if self.bag.dtype == torch.float64 else deepcopy(self).double()
        batches = map(inputs.batch, rows.split(_CHUNK))
        return torch.cat([exact(table.double(), *rest) for table, *rest in batches])

    @torch.no_grad()
    def rescaled(self, factor: Tensor | float, shift: Tensor) -> Self:
        """A copy whose logits are `factor * logits + shift`."""
        copy = deepcopy(self)
        copy.head.weight.mul_(float(factor))
        copy.head.bias.mul_(float(factor)).add_(shift.float())
        return copy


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
