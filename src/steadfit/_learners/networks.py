"""Small networks for tables, stacked so that the peers run as one product."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from steadfit._learners.descent import Schedule, descend
from steadfit._learners.fold import Fold, Inputs
from steadfit._learners.kernel import ROWS_PER_CENTRE
from steadfit._learners.learner import FittedLearner, Learner
from steadfit._learners.trees import MOST_CLASSES
from steadfit.models.internal import StackedLinear

_RAMPS_PER_COLUMN = 8  # With the next, at most 128 more inputs: one hidden layer's worth of work.
_RAMPED_COLUMNS = 16
_LEAST_STEPS_AN_EPOCH = 8  # On few rows the steps are cut, or the network would memorise them.
_LEAST_EPOCHS, _ENOUGH_ROWS = 3, 300_000  # Fewer epochs do if they show this many rows.
_RATE = 0.01  # High for AdamW, as a network has only a few hundred steps.
# Up to these sizes, half the width at twice the rate learns as much in a fifth fewer steps.
_FEW_ROWS, _FEW_CLASSES = 5000, 30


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
class Networks(FittedLearner, kind="networks"):
    """Trained peers, whose logits are averaged."""

    module: TableNetwork

    @torch.no_grad()
    def logits(self, inputs: Inputs) -> Tensor:
        # In float64, so that a row's answer does not depend on the batch it comes in.
        return self._exact(inputs.dense.double()).mean(0)

    @cached_property
    def _exact(self) -> TableNetwork:
        return deepcopy(self.module).double()

    def state(self) -> dict[str, Any]:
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


def _can_train(fold: Fold) -> bool:
    """On far more columns than rows a network only memorises, and slowly."""
    in_budget = len(fold.scaling.sources) <= fold.column_budget
    return fold.n_columns > 0 and fold.effort.steps > 0 and in_budget and not fold.frugal


def _adds_to_the_others(fold: Fold) -> bool:
    """A plain network adds much only where there is too much for the kernel or the trees."""
    many_rows = len(fold.train) > ROWS_PER_CENTRE * fold.effort.centres
    too_much = many_rows or fold.n_classes > MOST_CLASSES
    return _can_train(fold) and (too_much or fold.effort.exhaustive)


def _is_small(fold: Fold) -> bool:
    return len(fold.train) <= _FEW_ROWS and fold.n_classes <= _FEW_CLASSES and not fold.wide


def fit_networks(fold: Fold, optimise: Callable[..., None] = descend) -> Networks:
    """Train on the labels as given or, if the fold has a correction, through it.

    The time is fixed, as a validation loss is no guide for a network that corrects labels.
    """
    rows, correction = fold.sample(len(fold.train) + len(fold.validation)), fold.correction
    narrowing = 2 if _is_small(fold) else 1
    module = TableNetwork(
        fold.column_weights,
        _ramps(fold, rows[0]),
        [*[fold.effort.width // narrowing] * 2, fold.n_classes],
        n_peers=fold.effort.peers,
        generator=torch.Generator().manual_seed(fold.seed),
    )
    schedule = Schedule(_RATE * narrowing, _epochs(fold), _batch_size(fold), fold.seed)
    slopes = _plain_slopes if correction is None else correction.slopes
    optimise(module.to(fold.device), rows, slopes, schedule)
    module.cpu().eval()
    if correction is not None:
        module.layers[-1].bias.data -= correction.log_weights  # type: ignore[operator]
    return Networks(module)


def _plain_slopes(softmax: Tensor, labels: Tensor) -> Tensor:
    return softmax - nn.functional.one_hot(labels, softmax.shape[-1])


def _batch_size(fold: Fold) -> int:
    return int(np.clip(len(fold.train) // 16, 192, 1024))


def _epochs(fold: Fold) -> int:
    steps = fold.effort.steps * 4 // 5 if _is_small(fold) else fold.effort.steps
    epochs = steps // math.ceil(len(fold.train) / _batch_size(fold))
    least = min(_LEAST_EPOCHS, math.ceil(_ENOUGH_ROWS / len(fold.train)))
    return max(least, min(epochs, fold.effort.steps // _LEAST_STEPS_AN_EPOCH))


def _ramps(fold: Fold, dense: Tensor) -> Tensor:
    """Lay ramps between the quantiles of the most relevant numeric columns."""
    column_weights = fold.column_weights[: len(fold.scaling.knots)]
    ramps = [torch.zeros(4, 0)]
    for column in column_weights.argsort(descending=True, stable=True)[:_RAMPED_COLUMNS].tolist():
        edges = dense[:100_000, column].quantile(torch.linspace(0, 1, _RAMPS_PER_COLUMN + 1))
        edges = edges.unique()
        if len(edges) > 2:
            same = torch.ones(len(edges) - 1)
            height = 0.7 * column_weights[column]
            ramps.append(torch.stack([same * column, edges[:-1], edges.diff(), same * height]))
    return torch.cat(ramps, 1)


LEARNERS = (
    Learner("networks", fit_networks, _adds_to_the_others, "Small neural networks"),
    Learner("corrected-networks", fit_networks, _can_train, corrected=True),
)
