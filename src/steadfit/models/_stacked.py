"""Several independent networks that run as one batched matrix product.

A stacked model has an integer attribute `n_peers`, and the first dimension of each parameter runs
over the peers. It maps inputs of shape `(batch, features)`, shared by all peers, or of shape
`(peers, batch, features)`, to logits of shape `(peers, batch, classes)`.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from steadfit._errors import InputError


class StackedLinear(nn.Module):
    """One `nn.Linear` per peer, each initialised independently and as torch would.

    Attributes:
        weight: Shape `(peers, in_features, out_features)`.
        bias: Shape `(peers, 1, out_features)`.

    Examples:
        >>> StackedLinear(5, 3, n_peers=2)(torch.zeros(8, 5)).shape
        torch.Size([2, 8, 3])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        n_peers: int,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        if n_peers < 1:
            raise InputError(f"n_peers must be 1 or more, got {n_peers}.")
        self.n_peers = n_peers
        bound = max(in_features, 1) ** -0.5
        self.weight = nn.Parameter(torch.empty(n_peers, in_features, out_features))
        self.bias = nn.Parameter(torch.empty(n_peers, 1, out_features))
        for parameter in (self.weight, self.bias):
            nn.init.uniform_(parameter, -bound, bound, generator=generator)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 2:
            inputs = inputs.expand(self.n_peers, -1, -1)
        return torch.baddbmm(self.bias, inputs, self.weight)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, {self.weight.shape[2]}, n_peers={self.n_peers}"


class StackedMLP(nn.Module):
    """One ReLU network per peer, with the layers of `mlp`. Inputs are not flattened."""

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        n_peers: int = 2,
        hidden: Sequence[int] = (256, 256),
        dropout: float = 0.0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.n_peers, self.dropout = n_peers, dropout
        self.layers = nn.ModuleList(
            StackedLinear(n_in, n_out, n_peers=n_peers, generator=generator)
            for n_in, n_out in pairwise([n_features, *hidden, n_classes])
        )

    def forward(self, inputs: Tensor) -> Tensor:
        *hidden, head = self.layers
        for layer in hidden:
            inputs = nn.functional.dropout(layer(inputs).relu_(), self.dropout, self.training)
        return head(inputs)
