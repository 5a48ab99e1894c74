"""The learner of a fold in which there was nothing to learn from."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from steadfit.predictor._learner import Inputs, TensorFields


@dataclass(frozen=True, eq=False)
class Constant(TensorFields):
    """Gives every row the log of the class shares."""

    log_shares: Tensor
    kind: ClassVar[str] = "constant"

    def logits(self, inputs: Inputs) -> Tensor:
        return self.log_shares.expand(len(inputs), -1)
