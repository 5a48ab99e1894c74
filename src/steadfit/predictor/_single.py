"""The model of `network` mode: one network, behind any fine-tuned encoders."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import pandas as pd
import torch
from torch import Tensor

from steadfit._data.encoded import Encoded, Problems
from steadfit._data.features import Features
from steadfit.predictor._row_network import RowNetwork
from steadfit.predictor._standard import Standardiser
from steadfit.predictor._state import nested, part
from steadfit.predictor._tuned import TunedEncoder


def encode(
    features: Features, frame: pd.DataFrame, encoders: Mapping[str, TunedEncoder]
) -> Encoded:
    """Encode a frame, with the tuned encoders in place of the pretrained ones."""
    return features.transform(frame, {kind: each.module for kind, each in encoders.items()})


@dataclass(frozen=True, eq=False)
class Single:
    """One network, whose softmax is the probability of the true class.

    Attributes:
        standardiser: Makes its inputs.
        network: The network, calibrated.
        encoders: The fine-tuned encoder for "text" and for "image" columns, where there is one.
    """

    standardiser: Standardiser
    network: RowNetwork
    encoders: Mapping[str, TunedEncoder]
    kind: ClassVar[str] = "network"

    def predict(self, features: Features, frame: pd.DataFrame) -> tuple[Tensor, Problems]:
        encoded = encode(features, frame, self.encoders)
        logits = self.network.logits(self.standardiser(encoded), torch.arange(len(encoded)))
        return logits.softmax(1), encoded.problems

    def to_state(self) -> dict[str, Any]:
        state = nested("standardiser", self.standardiser.to_state())
        state |= nested("network", self.network.to_state())
        for kind, encoder in self.encoders.items():
            state |= nested(kind, encoder.to_state())
        return state | {"encoders": list(self.encoders)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            Standardiser.from_state(part("standardiser", state)),
            RowNetwork.from_state(part("network", state)),
            {kind: TunedEncoder.from_state(part(kind, state)) for kind in state["encoders"]},
        )
