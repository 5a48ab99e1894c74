"""The options of the SAM family, checked in one place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Literal, get_args

from steadfit._errors import InputError, suggest
from steadfit.sharpness._bisam import Phi

Scope = Literal["micro_batch", "process", "global"]


@dataclass(frozen=True, kw_only=True)
class Sharpness:
    """Which sharpness-aware step to take. The defaults are plain SAM (Foret et al., 2021).

    `steadfit.train`, the Lightning callback and the Hugging Face trainer take this object;
    `SAM` takes it, or the same keywords. The options combine freely unless noted.

    Args:
        rho: Radius of the perturbation: 0.05 by default, 0.5 with `adaptive`. At 0 the step is
            the base optimiser's, in one pass. Stacked peers may have one radius each.
        ascent: BiSAM (Xie et al., 2024): climb `bisam_loss` with this `phi` in the first pass,
            instead of the training loss.
        adaptive: ASAM (Kwon et al., 2021): measure the radius relative to each weight's size.
            Parameters with "bias" in their name keep the plain scale.
        adaptive_floor: ASAM's eta, added to each size so that a zero weight can still move.
        perturb_share: ESAM's beta (Du et al., 2022): the chance that a tensor is perturbed in a
            step. As in the authors' code, the radius becomes `rho / perturb_share`.
        row_share: ESAM's gamma: the second pass uses this share of each micro-batch, the rows
            whose loss rose most. Needs per-row losses, so `SAM.minimize` or `steadfit.train`.
        gap_weight: GSAM's alpha (Zhuang et al., 2022): how hard to shrink the gap between the
            perturbed and the plain loss.
        rho_min: GSAM's schedule: the radius follows the learning rate, from `rho` at its peak
            down to `rho_min` at a rate of zero.
        every: LookSAM's k (Liu et al., 2022): make the second pass only every so many steps.
        reuse_weight: LookSAM's alpha: between second passes, add the last sharpness direction
            at this length relative to the gradient.
        weight_noise: R-SAM (Liu et al., 2022): make the first pass at weights with Gaussian noise,
            whose deviation is this share of the length of each output unit's weights. Try 0.001.
        gradient_weight: R-SAM's lambda: the perturbation follows that noise plus this multiple of
            the gradient.
        scope: Which rows share one perturbation: each "micro_batch" (m-sharpness), all the
            rows of a step in this "process", or those of all processes ("global").

    Examples:
        >>> Sharpness(ascent="log", adaptive=True).rho
        0.5
    """

    rho: float | Sequence[float] | None = None
    ascent: Phi | None = None
    adaptive: bool = False
    adaptive_floor: float = 0.01
    perturb_share: float = 1.0
    row_share: float = 1.0
    gap_weight: float = 0.0
    rho_min: float | None = None
    every: int = 1
    reuse_weight: float = 0.7
    weight_noise: float = 0.0
    gradient_weight: float = 2.0
    scope: Scope = "process"

    def __post_init__(self) -> None:
        rho = (0.5 if self.adaptive else 0.05) if self.rho is None else self.rho
        rho = rho.tolist() if hasattr(rho, "tolist") else rho
        object.__setattr__(self, "rho", tuple(rho) if isinstance(rho, list) else rho)
        self._check_ranges()
        self._check_pairings()

    @cached_property
    def _radii(self) -> tuple[float, ...]:
        return self.rho if isinstance(self.rho, tuple) else (self.rho,)

    @cached_property
    def _projects(self) -> bool:
        """Tell whether the step needs the unperturbed gradient, as GSAM and LookSAM do."""
        return self.gap_weight > 0 or self.every > 1

    def _check_ranges(self) -> None:
        for radius in self._radii or [()]:
            _check_size("rho", radius)
        for name in (
            "adaptive_floor",
            "gap_weight",
            "reuse_weight",
            "weight_noise",
            "gradient_weight",
        ):
            _check_size(name, getattr(self, name))
        for name in ("perturb_share", "row_share"):
            share = getattr(self, name)
            if not (isinstance(share, Real) and 0 < float(share) <= 1):
                raise InputError(f"{name} must be in (0, 1], got {share!r}; 1 turns it off.")
        if not (isinstance(self.every, Integral) and self.every >= 1):
            raise InputError(f"every must be a whole number from 1 up, got {self.every!r}.")
        if self.rho_min is not None:
            _check_size("rho_min", self.rho_min)
            if self.rho_min > min(self._radii):
                raise InputError(f"rho_min={self.rho_min} exceeds rho={self.rho}; lower it.")
        if self.ascent is not None and self.ascent not in get_args(Phi):
            raise InputError(
                f"Unknown ascent {self.ascent!r}. {suggest(self.ascent, get_args(Phi))}"
            )
        if self.scope not in get_args(Scope):
            raise InputError(
                f"Unknown scope {self.scope!r}. {suggest(self.scope, get_args(Scope))}"
            )

    def _check_pairings(self) -> None:
        if self.gap_weight > 0 and self.every > 1:
            raise InputError(
                "gap_weight (GSAM) needs a second pass in every step, and every (LookSAM) skips "
                "most of them. Choose one of the two."
            )
        if self.weight_noise and (self._projects or self.scope == "micro_batch"):
            raise InputError(
                "weight_noise (R-SAM) needs the whole step's gradient at noisy weights, so it does "
                "not go with gap_weight (GSAM), every (LookSAM) or scope='micro_batch'. Choose one."
            )
        if self._projects and self.ascent is not None:
            raise InputError(NO_ASCENT_LOSS)
        if self._projects and self.row_share < 1:
            raise InputError(
                "gap_weight (GSAM) and every (LookSAM) compare two gradients of the same rows, "
                "but row_share (ESAM) drops rows from the second. Choose one of them."
            )


NO_ASCENT_LOSS = (
    "gap_weight (GSAM) and every (LookSAM) need the training loss's gradient from the first pass, "
    "but with an ascent loss (BiSAM) that pass yields another one. Choose one of them."
)
NO_ROW_LOSSES = (
    "row_share (ESAM) chooses rows by their losses, which SAM sees only through "
    "opt.minimize(Batch(x, y)) or steadfit.train. Use one of those, or leave it out."
)


def _check_size(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise InputError(f"{name} must be a finite number from 0 up, got {value!r}.")
