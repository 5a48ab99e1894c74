"""The user's choices for one fit."""

from dataclasses import dataclass
from typing import Any

from steadfit._errors import InputError, suggest
from steadfit._learners.effort import EFFORTS
from steadfit._network.threat import parse_threat
from steadfit.objectives.internal import Objective, Require

MODES = ("blend", "network")


@dataclass(frozen=True, kw_only=True)
class Config:
    """The parameters of `SteadfitClassifier`, which describes them."""

    objective: Objective = "balanced_accuracy"
    require: Require = ()
    learners: Any = "default"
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
        if self.mode == "network" and self.learner_list != ["default"]:
            raise InputError(
                "Network mode, which a threat implies, trains one network and no other learners. "
                "Leave out the learners or the probabilities, or use the mode 'blend'."
            )

    @property
    def learner_list(self) -> list[Any]:
        """The entries of `learners`, which may be a single one."""
        return list(self.learners) if isinstance(self.learners, list | tuple) else [self.learners]
