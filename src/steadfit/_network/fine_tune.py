"""Fine-tuning the text and image encoders, under a network first trained on their frozen output.

Starting from a trained head keeps its early gradients from undoing the pretraining (Kumar et al.,
2022).
"""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn

from steadfit._data.encoders import load_encoder
from steadfit._learners.descent import adamw
from steadfit._network.model import TunedEncoder, encode
from steadfit._network.row_network import RowNetwork
from steadfit._network.setup import Setup
from steadfit._network.standardiser import Standardiser
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching

_RATES = {"text": 5e-5, "image": 1e-5}  # The usual ones for fine-tuning transformers.
_NETWORK_RATE = 3e-4  # The network above the encoder is already trained, so it moves slowly.
_BATCH = 16  # Small, so that an encoder's activations fit in a laptop's memory.
_RADIUS = 0.05  # The default of the SAM paper.
_MOST_FORGOTTEN = 0.5  # Small losses mark right labels only while most labels are right.


class _EndToEnd(nn.Module):
    """The network, with the last columns of its table computed by the encoders."""

    def __init__(
        self, encoders: dict[str, Any], kinds: list[str], scale: Standardiser, network: RowNetwork
    ) -> None:
        super().__init__()
        self.encoders, self.kinds = nn.ModuleDict(encoders), kinds
        self.scale, self.network = scale, network

    def forward(self, cells: tuple[dict[str, Tensor], ...], table: Tensor, *rest: Tensor) -> Tensor:
        vectors = [self.encoders[kind](each) for kind, each in zip(self.kinds, cells, strict=True)]
        embeddings = self.scale.embeddings(torch.cat(vectors, 1))
        return self.network(torch.cat([table[:, : -embeddings.shape[1]], embeddings], 1), *rest)

    def train(self, mode: bool = True) -> "_EndToEnd":
        """Keep dropout and batch norm as they were when the network learnt from the encoders."""
        super().train(mode)
        self.encoders.eval()
        return self


class FineTuned(NamedTuple):
    """A network, the encoders under it, and the setup with their output."""

    setup: Setup
    network: RowNetwork
    encoders: dict[str, TunedEncoder]


def fine_tune(setup: Setup, networks: list[RowNetwork], frame: pd.DataFrame) -> FineTuned:
    """Train copies of the networks, each with encoders of its own, and keep the first.

    Two of them take sharpness-aware steps, and choose the rows for each other.
    """
    features = setup.dataset.features
    columns = [
        (column.kind, features.cells(frame, column.name))
        for column in features.types
        if column.kind in features.encoders
    ]
    kinds, rates, peers = [str(kind) for kind, _ in columns], dict[Tensor, float](), []
    for network in networks:
        encoders = {kind: load_encoder(spec) for kind, spec in features.encoders.items()}
        rates |= {each: _RATES[kind] for kind in encoders for each in encoders[kind].parameters()}
        peers.append(_EndToEnd(encoders, kinds, setup.standardiser, deepcopy(network)))

    def inputs(rows: Tensor) -> tuple:
        cells = tuple(
            encoders[kind].preprocess([column[row] for row in rows.tolist()])
            for kind, column in columns
        )
        return cells, *setup.inputs.batch(rows)

    def optimizer(parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        groups: dict[float, list[Tensor]] = {}
        for each in parameters:
            groups.setdefault(rates.get(each, _NETWORK_RATE), []).append(each)
        return adamw([{"params": own, "lr": rate} for rate, own in groups.items()], _NETWORK_RATE)

    together: dict[str, Any] = {}
    if len(peers) > 1:
        teaching = Teaching("co_teaching", forget=min(setup.doubt, _MOST_FORGOTTEN), ramp=1)
        together = {"teaching": teaching, "sharpness": Sharpness(rho=_RADIUS)}
    setup.train(
        *peers,
        collate=partial(setup.collate, inputs=inputs),
        optimizer=optimizer,
        epochs=setup.effort.encoder_epochs,
        batch_size=_BATCH,
        average=None,
        clip_norm=1.0,
        **together,
    )
    tuned = {
        kind: TunedEncoder(spec, dict(peers[0].encoders[kind].state_dict()))
        for kind, spec in features.encoders.items()
    }
    setup = replace(setup, inputs=setup.standardiser(encode(features, frame, tuned)))
    return FineTuned(setup, peers[0].network, tuned)
