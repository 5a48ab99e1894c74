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
from steadfit.noise.internal import Labels, NoiseModel, as_transition, forget_rates
from steadfit.teaching import Teaching
from steadfit.training._data import Rows, labels_of
from steadfit.training._settings import Settings

_FOLDS = 3  # Each costs a pilot run.
_PILOT_PATIENCE = 3  # Epochs. A pilot must stop before it memorises the wrong labels.
_ENOUGH_ROWS = 1000  # Of each label. They give its flip rate to within 2 points.
_MOST_FORGOTTEN = 0.9  # So that every class keeps some rows.
_PLAIN: dict[str, Any] = dict.fromkeys(  # What the pilots do without.
    [
        *("objective", "require", "noise", "teaching", "threat", "unlabelled", "fixmatch"),
        *("balance", "validation", "test", "score", "patience", "loss", "checkpoint", "callback"),
    ]
)

# Trains fresh copies of the networks on some rows, and gives their logits for others.
Pilot = Callable[[Rows, Rows, Settings], Tensor]


class Noise(NamedTuple):
    """The share of wrong labels and, if known, T[true, given] and that share for each label.

    Where the rate could not be told it is NaN, and `forget` is at most a guess that passed a trial,
    which may be one rate for all labels.
    """

    rate: float | None = None
    transition: Tensor | None = None
    forget: Tensor | None = None

    def teaching(self, settings: Settings, counts: Tensor) -> Teaching | None:
        """Fill in the forget rate, if the user left it out."""
        teaching = settings.teaching
        if teaching is None or not settings.lacks_forget_rate:
            return teaching
        step_rows, rate = settings.batch_size * settings.accumulate, self.rate or 0.0
        if math.isnan(rate):
            rate = 0.0 if self.forget is None else _overall(self.forget, counts)
        if (
            self.forget is None
            or teaching.method == "self_paced"
            or not self.forget.ndim
            or _alike(self.forget, counts, step_rows)
        ):
            return replace(teaching, forget=max(rate, 0.0))
        return replace(teaching, forget=self.forget.clamp(0, _MOST_FORGOTTEN).tolist())


def _overall(forget: Tensor, counts: Tensor) -> float:
    return float((forget * counts).sum() / counts.sum())


def _alike(forget: Tensor, counts: Tensor, step_rows: int) -> bool:
    """Tell whether one rate serves all classes: none is rare, and their rates differ little.

    A quota per class cannot follow the chance variation of a class's wrong labels from batch to
    batch, so it keeps more of them. That pays only where the classes differ by more than chance.
    """
    chance = forget.mean() * (1 - forget.mean()) * len(counts) / step_rows
    return _none_is_rare(counts) and bool(forget.var(correction=0) <= chance)


def _none_is_rare(sizes: Tensor) -> bool:
    return bool(2 * sizes.min() >= sizes.max())


def find_noise(data: Rows, counts: Tensor, settings: Settings, pilot: Pilot) -> Noise:
    """Read `settings.noise`, given the number of rows with each label."""
    noise = settings.noise
    if noise is None:
        return Noise()
    if isinstance(noise, str) and noise == "auto":
        return _estimate(data, counts, settings, pilot)
    transition = as_transition(noise, len(counts))
    if isinstance(noise, Real):
        return Noise(float(noise))  # A rate does not say where the wrong labels go.
    prior = (torch.linalg.pinv(transition.T) @ counts.double()).clamp(min=0)
    prior /= prior.sum()
    rate = 1 - float(prior @ transition.diagonal())
    return Noise(rate, transition, forget_rates(transition, prior))


def _estimate(data: Rows, counts: Tensor, settings: Settings, pilot: Pilot) -> Noise:
    """Predict rows with networks that never saw them, stopped before they memorise.

    Where that cannot tell wrong labels from overlapping classes, selection is put to the test.
    """
    folds = _folds(data, settings.seed)
    seen = data.subset(torch.cat(folds))
    labels, plain = labels_of(seen.targets), replace(settings, **_PLAIN)

    def held_out_logits(teaching: Teaching | None) -> Tensor:
        parts = []
        for fold in folds:
            unseen, others = data.subset(fold), torch.ones(len(data), dtype=torch.bool)
            others[fold] = False
            own = replace(plain, teaching=teaching)
            if teaching is None:
                own = replace(own, validation=unseen, score="loss", patience=_PILOT_PATIENCE)
            parts.append(
                pilot(data.subset(others.nonzero()[:, 0]), unseen, own).softmax(-1).mean(0)
            )
        return torch.cat(parts).clamp(min=1e-12).log()

    logits = held_out_logits(None)
    estimate = estimate_noise(logits, labels, weights=seen.weights)
    if not math.isnan(estimate.rate):
        return Noise(estimate.rate, estimate.transition, estimate.forget_rates)

    noise, outcome = Noise(math.nan), "No row is dropped, and no score is corrected."
    model = NoiseModel(logits[None], Labels.of(labels, len(counts), None, seen.weights))
    if settings.lacks_forget_rate and (most := model.flips_without_overlap()) is not None:
        forget = forget_rates(*most)
        # A guess is too rough to tell the labels' rates apart, unless a rare class needs its own.
        shared = _none_is_rare(counts) or _none_is_rare(most[1])
        rate = model.rate_among_the_surest() if shared else _overall(forget, counts)
        guess = Noise(math.nan, None, torch.tensor(rate) if shared else forget)
        if _no_worse(held_out_logits(guess.teaching(settings, counts)), logits, labels):
            noise = guess
            outcome = (
                f"In a trial, dropping about {rate:.0%} of the rows did not clearly lower the "
                "agreement with held-out labels, so selection does that, though some of them may "
                "only be hard. No score is corrected."
            )
    warnings.warn(
        "The classes overlap too much, or the networks learnt too little, to tell wrong labels "
        f"from hard rows. {outcome} If you know the share of wrong labels, pass it as noise=.",
        SteadfitWarning,
        stacklevel=5,
    )
    return noise


def _folds(data: Rows, seed: int) -> list[Tensor]:
    """The rows to hold out in turn: every third, for as long as more are needed."""
    if len(data) < 10 * _FOLDS:
        raise InputError(f"noise='auto' cannot measure anything on {len(data)} rows. Pass a rate.")
    labels = labels_of(data.targets)
    shuffled = torch.randperm(len(data), generator=torch.Generator().manual_seed(seed))
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    needed = math.ceil(_FOLDS * _ENOUGH_ROWS / labels.unique(return_counts=True)[1].min())
    return [by_class[fold::_FOLDS] for fold in range(min(_FOLDS, needed))]


def _no_worse(logits: Tensor, baseline: Tensor, labels: Tensor) -> bool:
    """Tell whether the mean agreement by label falls short by less than its standard error."""
    gains = (logits.argmax(1) == labels).double() - (baseline.argmax(1) == labels).double()
    gains /= labels.bincount()[labels]
    return bool(gains.sum() >= -gains.norm())
