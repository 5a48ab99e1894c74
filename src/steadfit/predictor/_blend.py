"""The model of `blend` mode: several learners in each of several folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import pandas as pd
import torch
from torch import Tensor

from steadfit._data.encoded import Problems
from steadfit._data.features import Features
from steadfit.noise.internal import Recast, blend_log_probs, floored_log_probs, with_unmixed
from steadfit.predictor._constant import Constant
from steadfit.predictor._kernel import Kernel
from steadfit.predictor._learner import Inputs, Learner
from steadfit.predictor._linear import Linear
from steadfit.predictor._neighbours import Neighbours
from steadfit.predictor._network import Networks
from steadfit.predictor._scaling import Scaling
from steadfit.predictor._state import nested, part
from steadfit.predictor._trees import Trees

_KINDS: tuple[type[Learner], ...] = (Trees, Kernel, Linear, Neighbours, Networks, Constant)
_CHUNK = 4096


def learner_logits(learner: Learner, inputs: Inputs) -> Tensor:
    """Run a learner over any number of rows in bounded working memory."""
    chunks = (inputs.take(slice(start, start + _CHUNK)) for start in range(0, len(inputs), _CHUNK))
    return torch.cat([learner.logits(chunk) for chunk in chunks])


@dataclass(frozen=True, eq=False)
class Blend:
    """Blends the learners within each fold, then averages the folds' probabilities.

    Attributes:
        scaling: Makes the dense inputs.
        folds: The learners of each fold by name, in the order of `weights`.
        transition: T[true, given].
        weights: The weight of each learner's log-probabilities, then of those with T undone.
        bias: Added to each class's blended score.
        recast: If checked rows showed consistent mistakes, it takes the place of the last three.
    """

    scaling: Scaling
    folds: Sequence[Mapping[str, Learner]]
    transition: Tensor
    weights: Tensor
    bias: Tensor
    recast: Recast | None = None
    kind: ClassVar[str] = "blend"

    def predict(self, features: Features, frame: pd.DataFrame) -> tuple[Tensor, Problems]:
        encoded = features.transform(frame)
        inputs = Inputs(encoded, self.scaling.dense(encoded))
        total = torch.zeros(len(inputs), len(self.bias), dtype=torch.float64)
        for learners in self.folds:
            logits = torch.zeros(len(learners), *total.shape, dtype=torch.float64)
            for place, learner in enumerate(learners.values()):
                if self.recast is not None or self.weights[place :: len(learners)].any():
                    logits[place] = learner_logits(learner, inputs)
            total += self.combine(logits)
        return total / len(self.folds), encoded.problems

    def combine(self, logits: Tensor) -> Tensor:
        """Give p(true | x) from one fold's logits, shape `(learners, rows, classes)`."""
        log_probs = floored_log_probs(logits)
        if self.recast is not None:
            return self.recast.probabilities(log_probs)
        log_probs = with_unmixed(log_probs, self.transition)
        return blend_log_probs(log_probs, self.weights, self.bias).exp()

    def to_state(self) -> dict[str, Any]:
        state = {"transition": self.transition, "weights": self.weights, "bias": self.bias}
        state |= nested("scaling", self.scaling.to_state())
        state |= {} if self.recast is None else nested("recast", self.recast._asdict())
        for fold, learners in enumerate(self.folds):
            for name, learner in learners.items():
                state |= nested(f"fold{fold}.{name}", learner.to_state())
        layout = [[[name, each.kind] for name, each in fold.items()] for fold in self.folds]
        return state | {"layout": layout}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        kinds = {kind.kind: kind for kind in _KINDS}
        folds = [
            {name: kinds[kind].from_state(part(f"fold{fold}.{name}", state)) for name, kind in each}
            for fold, each in enumerate(state["layout"])
        ]
        scaling = Scaling.from_state(part("scaling", state))
        recast = Recast(**tensors) if (tensors := part("recast", state)) else None
        return cls(scaling, folds, state["transition"], state["weights"], state["bias"], recast)
