"""The model of `network` mode: one network, behind any fine-tuned encoders."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import pandas as pd
import torch
from torch import Tensor

from steadfit._data.encoded import Encoded
from steadfit._data.encoder_spec import EncoderSpec
from steadfit._data.encoders import Encoder, load_encoder
from steadfit._data.features import Features
from steadfit._devices import current_device
from steadfit._network.row_network import RowNetwork
from steadfit._network.standardiser import Standardiser


@dataclass(frozen=True, eq=False)
class TunedEncoder:
    """Weights of the model's own, for the architecture and preprocessing that `spec` names."""

    spec: EncoderSpec
    weights: dict[str, Tensor]

    @cached_property
    def module(self) -> Encoder:
        """The encoder, loaded on first use."""
        encoder = load_encoder(self.spec)
        encoder.load_state_dict(self.weights, assign=True)
        return encoder

    def __reduce__(self) -> tuple:
        return type(self), (self.spec, self.weights)  # Without the loaded module.


def encode(features: Features, frame: pd.DataFrame, tuned: Mapping[str, TunedEncoder]) -> Encoded:
    """Encode a frame, with the tuned encoders in place of the pretrained ones."""
    modules = {kind: each.module.to(current_device()) for kind, each in tuned.items()}
    return features.transform(frame, modules)


@dataclass(frozen=True, eq=False)
class NetworkModel:
    """One network, whose softmax is the probability of the true class.

    Attributes:
        standardiser: Makes its inputs.
        network: The network, calibrated.
        encoders: The fine-tuned encoder for "text" and for "image" columns, where there is one.
    """

    standardiser: Standardiser
    network: RowNetwork
    encoders: Mapping[str, TunedEncoder]

    n_folds: ClassVar[int] = 1
    raw_columns: ClassVar[list[str]] = []

    def encode(self, features: Features, frame: pd.DataFrame) -> Encoded:
        """Give the second argument of `probabilities`."""
        return encode(features, frame, self.encoders)

    def probabilities(
        self, frame: pd.DataFrame, encoded: Encoded, fold: int | None = None
    ) -> Tensor:
        """Of the true class, in float64."""
        return self._exact.logits(self.standardiser(encoded), torch.arange(len(encoded))).softmax(1)

    @cached_property
    def _exact(self) -> RowNetwork:
        return deepcopy(self.network).double()
