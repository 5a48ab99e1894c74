"""A pretrained encoder with weights of the model's own."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from steadfit._data.encoder_spec import EncoderSpec
from steadfit._data.encoders import Encoder, load_encoder
from steadfit._data.features import Features
from steadfit.predictor._state import nested, part

_BATCH = 16


def encoded_cells(features: Features, frame: pd.DataFrame) -> list[tuple[str, str, list[str]]]:
    """The kind, name and cells of each column that has an encoder, in the embeddings' order."""
    columns = (column for column in features.types if column.kind in features.encoders)
    return [(column.kind, column.name, features.cells(frame, column.name)) for column in columns]


@dataclass(frozen=True, eq=False)
class TunedEncoder:
    """The encoder that `spec` names supplies the architecture and the preprocessing."""

    spec: EncoderSpec
    weights: dict[str, Tensor]

    @cached_property
    def module(self) -> Encoder:
        """The encoder, loaded on first use, on the GPU if there is one."""
        encoder = load_encoder(self.spec)
        encoder.load_state_dict(self.weights, assign=True)
        return encoder.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")

    def to_state(self) -> dict[str, Any]:
        """What `from_state` takes back."""
        return {"spec": asdict(self.spec), **nested("weights", self.weights)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the encoder, without loading it yet."""
        return cls(EncoderSpec(**state["spec"]), part("weights", state))

    def __reduce__(self) -> tuple:
        return type(self), (self.spec, self.weights)  # Without the loaded module.
