"""Small networks for tables, stacked so that the peers run as one product."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from steadfit.models.internal import StackedLinear
from steadfit.predictor._learner import Inputs


class TableNetwork(nn.Module):
    """Stacked SiLU networks that see each column, and ramps over the numeric ones.

    A ramp rises linearly between two quantiles of a column (Gorishniy et al., 2022), which lets a
    network learn a threshold as a tree would.

    Args:
        scale: Multiplies each dense column.
        ramps: For each ramp its column, start, width and height, shape `(4, ramps)`.
        widths: The hidden layers' sizes, then the number of classes.
        n_peers: How many networks.
        generator: Draws the initial weights.
    """

    scale: Tensor
    ramps: Tensor

    def __init__(
        self,
        scale: Tensor,
        ramps: Tensor,
        widths: Sequence[int],
        *,
        n_peers: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.n_peers = n_peers
        self.register_buffer("scale", scale)
        self.register_buffer("ramps", ramps)
        self.layers = nn.ModuleList(
            StackedLinear(n_in, n_out, n_peers=n_peers, generator=generator)
            for n_in, n_out in pairwise([len(scale) + ramps.shape[1], *widths])
        )

    def forward(self, dense: Tensor) -> Tensor:
        column, start, width, height = self.ramps
        climbed = (dense.index_select(1, column.long()) - start).div_(width).clamp_(0, 1)
        hidden = torch.cat([dense * self.scale, climbed.sub_(0.5).mul_(height)], 1)
        *layers, head = self.layers
        for layer in layers:
            hidden = nn.functional.silu(layer(hidden))
        return head(hidden)


@dataclass(frozen=True, eq=False)
class Networks:
    """Trained peers, whose logits are averaged."""

    module: TableNetwork
    kind: ClassVar[str] = "networks"

    @torch.no_grad()
    def logits(self, inputs: Inputs) -> Tensor:
        # In float64, so that a row's answer does not depend on the batch it comes in.
        return deepcopy(self.module).double()(inputs.dense.double()).mean(0)

    def to_state(self) -> dict[str, Any]:
        return self.module.state_dict()

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        depth = sum(name.endswith(".bias") for name in state)
        widths = [state[f"layers.{layer}.bias"].shape[-1] for layer in range(depth)]
        module = TableNetwork(
            state["scale"],
            state["ramps"],
            widths,
            n_peers=len(state["layers.0.bias"]),
            generator=torch.Generator(),
        )
        module.load_state_dict(state)
        return cls(module.eval())
