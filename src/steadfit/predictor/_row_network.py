"""The one network of `network` mode."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from steadfit.predictor._standard import Standardised

_CHUNK = 1024
_STRAIGHT = 3.0  # Standard units, beyond which a number's effect grows only as its logarithm.
_NGRAM_GAIN = 4.0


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
        with torch.random.fork_rng(devices=[]):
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
        parts = [_STRAIGHT * (table / _STRAIGHT).asinh()]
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
        exact, batches = deepcopy(self).double(), map(inputs.batch, rows.split(_CHUNK))
        return torch.cat([exact(table.double(), *rest) for table, *rest in batches])

    @torch.no_grad()
    def rescaled(self, factor: Tensor | float, shift: Tensor) -> Self:
        """A copy whose logits are `factor * logits + shift`."""
        copy = deepcopy(self)
        copy.head.weight.mul_(float(factor))
        copy.head.bias.mul_(float(factor)).add_(shift.float())
        return copy

    def to_state(self) -> dict[str, Any]:
        """What `from_state` takes back."""
        return {**self.state_dict(), "widths": self.widths}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the network."""
        weights = dict(state)
        network = cls(weights.pop("widths"), edges=weights["edges"], bag=weights["bag"].shape)
        network.load_state_dict(weights)
        return network.eval()
