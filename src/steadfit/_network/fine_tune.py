"""Fine-tuning the text and image encoders, under a network first trained on their frozen output.

Starting from a trained head keeps its early gradients from undoing the pretraining (Kumar et al.,
2022).
"""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from steadfit._data.encoders import load_encoder
from steadfit._learners.networks import adamw
from steadfit._network.model import TunedEncoder, encode
from steadfit._network.row_network import RowNetwork
from steadfit._network.setup import Setup
from steadfit._network.standardiser import Standardiser

_RATES = {"text": 5e-5, "image": 1e-5}
_NETWORK_RATE = 3e-4
_BATCH = 16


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


def fine_tune(
    setup: Setup, network: RowNetwork, frame: pd.DataFrame
) -> tuple[Setup, dict[str, TunedEncoder]]:
    """Train the network in place with the encoders; give them, and the setup with their output."""
    features = setup.dataset.features
    encoders = {kind: load_encoder(spec) for kind, spec in features.encoders.items()}
    columns = [
        (column.kind, features.cells(frame, column.name))
        for column in features.types
        if column.kind in encoders
    ]

    def inputs(rows: Tensor) -> tuple:
        cells = tuple(
            encoders[kind].preprocess([column[row] for row in rows.tolist()])
            for kind, column in columns
        )
        return cells, *setup.inputs.batch(rows)

    groups = [{"params": each.parameters(), "lr": _RATES[kind]} for kind, each in encoders.items()]
    setup.train(
        _EndToEnd(encoders, [kind for kind, _ in columns], setup.standardiser, network),
        collate=partial(setup.collate, inputs=inputs),
        optimizer=lambda _: adamw([*groups, {"params": network.parameters()}], _NETWORK_RATE),
        epochs=setup.effort.encoder_epochs,
        batch_size=_BATCH,
        average=None,
        clip_norm=1.0,
    )
    tuned = {
        kind: TunedEncoder(spec, dict(encoders[kind].state_dict()))
        for kind, spec in features.encoders.items()
    }
    return replace(setup, inputs=setup.standardiser(encode(features, frame, tuned))), tuned
