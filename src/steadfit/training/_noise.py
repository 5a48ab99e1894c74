"""What a run knows about its wrong labels: what it was told, or what a few pilot runs estimate."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from steadfit._errors import InputError, SteadfitWarning
from steadfit.noise import estimate_noise
from steadfit.noise.internal import as_transition, forget_rates
from steadfit.teaching import Teaching
from steadfit.training._data import Rows, labels_of
from steadfit.training._settings import Settings

_FOLDS = 3
_PILOT_PATIENCE = 3
_MOST_FORGOTTEN = 0.9
_NOT_IN_PILOTS = (
    *("objective", "require", "noise", "teaching", "threat", "unlabelled", "fixmatch", "balance"),
    *("test", "loss", "checkpoint", "callback"),
)

# Trains fresh copies of the networks on some rows, and gives their logits for others.
Pilot = Callable[[Rows, Rows, Settings], Tensor]


class Noise(NamedTuple):
    """The share of wrong labels and, if known, T[true, given] and that share for each label."""

    rate: float | None = None
    transition: Tensor | None = None
    forget: Tensor | None = None

    def teaching(self, settings: Settings, counts: Tensor) -> Teaching | None:
        """Fill in the forget rate, if the user left it out."""
        teaching = settings.teaching
        if teaching is None or not settings.lacks_forget_rate:
            return teaching
        step_rows = settings.batch_size * settings.accumulate
        if (
            self.forget is None
            or teaching.method == "self_paced"
            or _alike(self.forget, counts, step_rows)
        ):
            return replace(teaching, forget=self.rate if self.rate and self.rate > 0 else 0.0)
        return replace(teaching, forget=self.forget.clamp(0, _MOST_FORGOTTEN).tolist())


def _alike(forget: Tensor, counts: Tensor, step_rows: int) -> bool:
    """Tell whether one rate serves all classes: none is rare, and their rates differ little.

    A quota per class cannot follow the chance variation of a class's wrong labels from batch to
    batch, so it keeps more of them. That pays only where the classes differ by more than chance.
    """
    chance = forget.mean() * (1 - forget.mean()) * len(counts) / step_rows
    return bool(2 * counts.min() >= counts.max() and forget.var(correction=0) <= chance)


def find_noise(data: Rows, counts: Tensor, settings: Settings, pilot: Pilot) -> Noise:
    """Read `settings.noise`, given the number of rows with each label."""
    noise = settings.noise
    if noise is None:
        return Noise()
    if isinstance(noise, str) and noise == "auto":
        return _estimate(data, settings, pilot)
    transition = as_transition(noise, len(counts))
    if isinstance(noise, Real):
        return Noise(float(noise))  # A rate does not say where the wrong labels go.
    prior = (torch.linalg.pinv(transition.T) @ counts.double()).clamp(min=0)
    prior /= prior.sum()
    rate = 1 - float(prior @ transition.diagonal())
    return Noise(rate, transition, forget_rates(transition, prior))


def _estimate(data: Rows, settings: Settings, pilot: Pilot) -> Noise:
    """Predict each row with networks that never saw it, stopped before they memorise."""
    if len(data) < 10 * _FOLDS:
        raise InputError(f"noise='auto' cannot measure anything on {len(data)} rows. Pass a rate.")
    labels = labels_of(data.targets)
    shuffled = torch.randperm(len(data), generator=torch.Generator().manual_seed(settings.seed))
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    folds = [by_class[fold::_FOLDS] for fold in range(_FOLDS)]
    plain: dict[str, Any] = dict.fromkeys(_NOT_IN_PILOTS) | {"score": "loss"}
    logits = []
    for held_out in folds:
        others = torch.cat([fold for fold in folds if fold is not held_out])
        unseen = data.subset(held_out)
        own = replace(settings, validation=unseen, patience=_PILOT_PATIENCE, **plain)
        probabilities = pilot(data.subset(others), unseen, own).softmax(-1).mean(0)
        logits.append(probabilities.clamp(min=1e-12).log())

    seen = data.subset(torch.cat(folds))
    estimate = estimate_noise(torch.cat(logits), labels_of(seen.targets), weights=seen.weights)
    if math.isnan(estimate.rate):
        warnings.warn(
            "The classes overlap too much, or the networks learnt too little, to tell wrong labels "
            "from hard rows, so no row is dropped and no score is corrected. If you know the share "
            "of wrong labels, pass it as noise=.",
            SteadfitWarning,
            stacklevel=5,
        )
        return Noise(math.nan)
    return Noise(estimate.rate, estimate.transition, estimate.forget_rates)
