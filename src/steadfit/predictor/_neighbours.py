"""A vote of the nearest training rows by angle."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import normalize

from steadfit.predictor._learner import Inputs, TensorFields

_NEIGHBOURS = 20
_LEAST_SHARE = 0.02


def nearness(cosines: Tensor) -> Tensor:
    """Weigh the nearest few, falling to 0 at the last, so that ties need no breaking."""
    edge = cosines.topk(min(_NEIGHBOURS, cosines.shape[1])).values[:, -1:]
    return (cosines - edge).add_(1e-3).clamp_(min=0)


@dataclass(frozen=True, eq=False)
class Neighbours(TensorFields):
    """Averages the `votes` of the `centres` nearest to `(x - mean) * scale`.

    The centres have unit length and half precision. A vote sums to its row's weight.
    """

    mean: Tensor
    scale: Tensor
    centres: Tensor
    votes: Tensor
    kind: ClassVar[str] = "neighbours"

    def logits(self, inputs: Inputs) -> Tensor:
        rows = normalize((inputs.dense.double() - self.mean) * self.scale)
        votes = nearness(rows @ self.centres.double().T) @ self.votes.double()
        return (normalize(votes, p=1) + _LEAST_SHARE).log()
