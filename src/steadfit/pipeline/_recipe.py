"""The user's choices for one fit."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from steadfit._errors import InputError, suggest
from steadfit.attacks import Threat
from steadfit.objectives.internal import Objective, Require
from steadfit.pipeline._effort import EFFORTS
from steadfit.pipeline._threat import parse_threat

MODES = ("blend", "network")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The parameters of `SteadfitClassifier`, which describes them."""

    objective: Objective = "balanced_accuracy"
    require: Require = ()
    noise: Any = "auto"
    mode: str = "blend"
    threat: Any = None
    effort: str = "standard"
    encoder: str | None = None
    device: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        for name, known in [("mode", MODES), ("effort", tuple(EFFORTS))]:
            if (value := getattr(self, name)) not in known:
                raise InputError(f"Unknown {name} {value!r}. {suggest(value, known)}")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"The seed must be from 0 to {2**32 - 1}, got {self.seed}.")
        if self.threat is not None:
            parse_threat(self.threat)
            object.__setattr__(self, "mode", "network")

    def to_state(self) -> dict[str, Any]:
        """The choices as JSON data, but for the objective and the rules, which the goal holds."""
        state = {name: getattr(self, name) for name in ("mode", "effort", "encoder", "seed")}
        threat = self.threat.to_dict() if isinstance(self.threat, Threat) else self.threat
        return state | {"noise": np.asarray(self.noise).tolist(), "threat": threat}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild the choices that `to_state` described."""
        if isinstance(state["threat"], dict):
            state = state | {"threat": Threat.from_dict(state["threat"])}
        return cls(**state)
