"""The diagonal linear network."""

import math

import torch
from torch import Tensor, nn

from steadfit._errors import InputError


class DiagonalLinear(nn.Module):
    """A linear layer whose weight is u^2 - v^2, so that gradient descent finds sparse weights.

    Plain SGD on u and v favours a small 1-norm, as coordinate descent does on the weight itself,
    but moves every entry at once ("The Price of Implicit Bias in Adversarially Robust
    Generalization", NeurIPS 2024). `weight` and `bias` read as those of `nn.Linear`, and start
    at zero.

    Args:
        in_features: Number of inputs (d).
        out_features: Number of classes, or 1 for a single logit.
        bias: Add an ordinary bias, which the paper does not have.
        scale: The paper's alpha: u and v start at `scale / sqrt(2 d)`. A smaller one gives
            sparser weights and a slower start.

    Examples:
        >>> DiagonalLinear(3, 2).weight.tolist()
        [[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """

    def __init__(
        self, in_features: int, out_features: int, *, bias: bool = True, scale: float = 1e-3
    ) -> None:
        super().__init__()
        if min(in_features, out_features) < 1:
            raise InputError(
                f"A layer needs at least one input and one output, got {in_features} and "
                f"{out_features}."
            )
        if not 0 < scale < math.inf:
            raise InputError(f"scale must be above 0, where the gradient vanishes; got {scale!r}.")
        self.in_features, self.out_features, self.scale = in_features, out_features, scale
        self.positive = nn.Parameter(torch.empty(out_features, in_features))
        self.negative = nn.Parameter(torch.empty(out_features, in_features))
        self.bias = nn.Parameter(torch.empty(out_features)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to the start, where the layer's output is zero."""
        for root in (self.positive, self.negative):
            nn.init.constant_(root, self.scale / math.sqrt(2 * self.in_features))
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    @property
    def weight(self) -> Tensor:
        """The weight of the linear model, shape `(out_features, in_features)`."""
        return self.positive.square() - self.negative.square()

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}"
