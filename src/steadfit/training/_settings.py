"""The options of a run, and the pairings of them that have no meaning."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from steadfit._errors import InputError, suggest
from steadfit.attacks import Threat
from steadfit.objectives.internal import Objective, Require, requirements
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching
from steadfit.training._augment import Augment
from steadfit.training._criterion import Balance, Loss
from steadfit.training._data import Rows
from steadfit.training._fixmatch import FixMatch

Score = Callable[[Tensor, Tensor], float | Tensor] | Literal["loss"]
MakeOptimizer = Callable[[Iterable[Tensor]], Optimizer]
MakeScheduler = Callable[[Optimizer, int], LRScheduler]
Callback = Callable[[dict[str, Any], Tensor], object]

_KINDS = {"teaching": Teaching, "sharpness": Sharpness, "threat": Threat, "fixmatch": FixMatch}
_FACTORIES = {
    "optimizer": "lambda parameters: torch.optim.SGD(parameters, lr=0.1)",
    "scheduler": "lambda optimizer, steps: CosineAnnealingLR(optimizer, steps)",
}


def adamw(parameters: Iterable[Tensor]) -> Optimizer:
    """Build the default optimiser."""
    return torch.optim.AdamW(parameters, lr=1e-3, fused=True)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All but the model and its labelled rows. `train` describes each field."""

    validation: Rows | None
    trusted_validation: bool
    objective: Objective | None
    require: Require
    classes: tuple[Any, ...] | None
    test: Rows | None
    score: Score | None
    noise: Any
    teaching: Teaching | None
    sharpness: Sharpness | None
    threat: Threat | None
    attack_steps: int
    unlabelled: Rows | None
    fixmatch: FixMatch | None
    augment: Augment
    balance: Balance | None
    loss: Loss | None
    optimizer: MakeOptimizer
    scheduler: MakeScheduler | None
    epochs: int
    batch_size: int
    accumulate: int
    patience: int | None
    average: float | None
    clip: float | None
    checkpoint: str | Path | None
    seed: int
    callback: Callback | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "require", requirements(self.require))
        self._check_kinds()
        self._check_numbers()
        for meaningless, reason in self._pairings():
            if meaningless:
                raise InputError(reason)

    @property
    def teaching_each_other(self) -> bool:
        return self.teaching is not None and self.teaching._needs_peers

    @property
    def lacks_forget_rate(self) -> bool:
        teaching = self.teaching
        return teaching is not None and teaching.forget is None and teaching.method != "decoupling"

    @property
    def corrects_validation(self) -> bool:
        """Whether a noise matrix would be used to correct the validation confusion matrix.

        Under attack a prediction depends on the given label, which the correction rules out.
        """
        counted = self.validation is not None and self.score is None
        return counted and not self.trusted_validation and self.threat is None

    def _check_kinds(self) -> None:
        for name, kind in _KINDS.items():
            if not isinstance(value := getattr(self, name), kind | None):
                raise InputError(f"{name} must be a {kind.__name__}(...) or None, got {value!r}.")
        for name, example in _FACTORIES.items():
            if (value := getattr(self, name)) is not None and not callable(value):
                raise InputError(
                    f"{name} must be a function that builds one for each network, got "
                    f"{type(value).__name__}. Write {name}={example}."
                )
        if self.balance not in (None, *get_args(Balance)):
            known = get_args(Balance)
            raise InputError(f"Unknown balance {self.balance!r}. {suggest(self.balance, known)}")
        if not (self.score in (None, "loss") or callable(self.score)):
            raise InputError(
                f"score must be 'loss' or a function of logits and targets, got {self.score!r}. "
                "Name a metric with objective=."
            )

    def _check_numbers(self) -> None:
        lowest = {"epochs": 1, "batch_size": 1, "accumulate": 1, "attack_steps": 1, "seed": 0}
        for name, least in (lowest | ({} if self.patience is None else {"patience": 1})).items():
            if not isinstance(value := getattr(self, name), Integral) or int(value) < least:
                raise InputError(f"{name} must be a whole number, {least} or more, got {value!r}.")
        if self.average is not None and not 0 <= self.average < 1:
            raise InputError(f"average is a decay in [0, 1), such as 0.99; got {self.average}.")
        if self.clip is not None and not self.clip > 0:
            raise InputError(
                f"clip_norm must be above 0, got {self.clip}; None turns clipping off."
            )

    def _pairings(self) -> list[tuple[object, str]]:
        judged = self.objective is not None or self.require
        steered = judged or self.score or self.patience or self.balance == "csst"
        is_rate = isinstance(self.noise, Real)
        return [
            (
                self.validation is None and (steered or self.trusted_validation),
                "objective, require, score, patience, trusted_validation and balance='csst' act on "
                "held-out rows. Pass validation=(inputs, targets), or leave them out.",
            ),
            (
                self.score is not None and (judged or self.balance == "csst"),
                "score takes the place of objective and require, which also steer balance='csst'. "
                "Pass one or the other.",
            ),
            (
                self.test is not None and not self.require,
                "test is for judging rules. Pass them as require=, or leave it out.",
            ),
            (
                self.loss is not None and self.balance is not None,
                f"balance={self.balance!r} is a loss of its own. Pass either loss or balance.",
            ),
            (
                self.lacks_forget_rate and self.noise is None,
                "teaching needs to know how many labels are wrong. Pass noise='auto' to have that "
                "estimated, or a rate, or set Teaching(forget=).",
            ),
            (
                self.noise is not None
                and not self.lacks_forget_rate
                and (is_rate or not self.corrects_validation),
                "noise would have no effect: it sets the forget rate of a Teaching that has none, "
                "and a matrix or 'auto' corrects the objective on noisy validation labels. Pass "
                "teaching=Teaching() without forget, or leave out noise.",
            ),
            (
                self.unlabelled is not None and self.augment.strong is None,
                "Unlabelled rows teach by agreement between a weak and a strong change of them. "
                "Pass augment='image', augment='table' or a pair of functions (weak, strong).",
            ),
            (
                self.unlabelled is None and self.fixmatch is not None,
                "fixmatch describes how to learn from unlabelled rows. Pass them as unlabelled=.",
            ),
        ]
