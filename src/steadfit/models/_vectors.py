"""Networks on feature vectors. Inputs of any other shape are flattened."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn


def linear(n_features: int, n_classes: int) -> nn.Sequential:
    """Build a linear classifier."""
    return mlp(n_features, n_classes, hidden=())


def mlp(
    n_features: int, n_classes: int, *, hidden: Sequence[int] = (256, 256), dropout: float = 0.0
) -> nn.Sequential:
    """Build a ReLU network with hidden layers of the given widths, each followed by dropout."""
    widths = [n_features, *hidden]
    layers: list[nn.Module] = [nn.Flatten()]
    for n_in, n_out in pairwise(widths):
        layers += [nn.Linear(n_in, n_out), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(widths[-1], n_classes))
