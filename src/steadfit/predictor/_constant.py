"""The learner of a fold in which there was nothing to learn from."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from torch import Tensor

from steadfit.predictor._learner import Inputs


@dataclass(frozen=True, eq=False)
class Constant:
    """Gives every row the log of the class shares."""

    log_shares: Tensor
    kind: ClassVar[str] = "constant"

    def logits(self, inputs: Inputs) -> Tensor:
        return self.log_shares.expand(len(inputs), -1)

    def to_state(self) -> dict[str, Any]:
        return {"log_shares": self.log_shares}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(state["log_shares"])
