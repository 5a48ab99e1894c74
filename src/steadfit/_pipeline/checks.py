"""What checked rows add to step 3: they teach the combiner, and measure the noise."""

from dataclasses import replace

import torch
from scipy.optimize import brentq
from torch import Tensor

from steadfit._crowded import CROWDED
from steadfit._notes import note
from steadfit._sample import CheckedSample
from steadfit.noise.internal import (
    LEAST_SAMPLE,
    Combiner,
    Draw,
    Labels,
    NoiseFit,
    NoiseModel,
    cross_fit_relabeller,
    fit_relabeller,
    relabeller_share,
)

_LEAST_FLIPS = 0.02  # So that a guess never merely repeats the label.
_WIDEST_SHIFT = 30.0  # In logits.


def learn_from_checks(
    model: NoiseModel, folds: Tensor, combiner: Combiner, cross_fitted: Tensor, taught: int | None
) -> tuple[Combiner, Tensor, CheckedSample | None]:
    """Improve the combiner and its cross-fitted probabilities if possible; find the sample.

    `taught` is the place of the learner that has learnt from the checks, if there is one.
    """
    labels = model.labels
    if not labels.is_checked.any():
        return combiner, cross_fitted, None
    if labels.n_classes > CROWDED:  # A relabeller has parameters for each pair of classes.
        flips = 1 - float(combiner.transition.diagonal().mean())
        guesses = with_label(cross_fitted, labels, flips)
    else:
        own = cross_fit_relabeller(model.evidence, labels, folds, taught)
        guesses = own.posterior.float()
        if share := relabeller_share(labels, own, cross_fitted, combiner.transition):
            relabeller = fit_relabeller(model.evidence, labels, taught)
            combiner = combiner._replace(relabeller=relabeller, share=share)
            cross_fitted = cross_fitted.lerp(own.probabilities, share)
    if model.stands_for is None:
        return combiner, cross_fitted, None
    sample = CheckedSample(guesses, model.stands_for)
    if (labels.drawn == Draw.SAMPLE).sum() < LEAST_SAMPLE and not sample.is_census:
        note(
            "There is no record of how the checked rows were chosen. They look like a random "
            "sample, with or without top suspects, and the measured figures assume that."
        )
    return combiner, cross_fitted, sample


def with_label(probabilities: Tensor, labels: Labels, flips: float) -> Tensor:
    """Give p(true | x, label) if a share of the labels were drawn anew, all classes alike."""
    own, flips = (torch.arange(len(labels)), labels.given), max(flips, _LEAST_FLIPS)
    joint = probabilities * (flips / labels.n_classes)
    joint[own] += (1 - flips) * probabilities[own] * ~labels.is_trusted
    return joint.div_(joint.sum(1, keepdim=True))


def with_measured_rate(
    noise: NoiseFit, p_wrong: Tensor, sample: CheckedSample | None, labels: Labels
) -> tuple[NoiseFit, Tensor]:
    """Measure the rate, and shift the unchecked rows' p_wrong if their sum contradicts it."""
    if sample is None:
        return noise, p_wrong
    rate, (low, high) = sample.noise_rate(labels)
    n_given = int((~labels.is_trusted).sum())
    open_rows = ~labels.is_checked & ~labels.tiny[labels.given]
    odds, found = p_wrong[open_rows].logit(1e-9), int(labels.is_wrong.sum())

    def implied(shift: float) -> float:
        return (found + float((odds + shift).sigmoid().sum())) / n_given

    wanted = max(rate, (found + 0.5) / n_given)  # No label is ever certain.
    if not low <= implied(0) <= high and implied(-_WIDEST_SHIFT) < wanted < implied(_WIDEST_SHIFT):
        shift = brentq(lambda by: implied(by) - wanted, -_WIDEST_SHIFT, _WIDEST_SHIFT)
        p_wrong = p_wrong.masked_scatter(open_rows, (odds + shift).sigmoid())
    source = noise.source if noise.source == "stated" else "checked"
    return replace(noise, source=source, rate=rate, interval=(low, high)), p_wrong
