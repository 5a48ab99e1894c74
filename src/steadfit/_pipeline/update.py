"""What further checks say of a fitted model, found in a moment and without training a learner."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from steadfit._crowded import CROWDED
from steadfit._pipeline.checks import with_label, with_measured_rate
from steadfit._pipeline.decide import decide
from steadfit._pipeline.figures import Figure, held_out_figures
from steadfit._pipeline.result import FitResult
from steadfit._sample import CheckedSample
from steadfit.noise.internal import Labels, recorded_weights, revise_posterior

_LEAST_CHANCE = 1e-3  # Of either outcome, so that a check can overturn any row's.


class Update(NamedTuple):
    """The same model, with more known about it.

    Attributes:
        result: All that it says of the labels is new. Its `performance` is not.
        score: Its objective, measured on the checked rows. None until they hold a random sample,
            in network mode, and once a check has named a new class.
    """

    result: FitResult
    score: Figure | None


class Checking:
    """Takes in the checks that were made after a fit, as often as they change.

    A network's folder does not say which rows it held out. So its suspects keep their order, and
    its score is measured only by the next fit.
    """

    def __init__(self, result: FitResult) -> None:
        self.result, self.rows = result, result.require_rows()
        self.labelled = self.rows.labels.given >= 0
        self.held = self.rows.held if result.summary.config.mode == "blend" else None

    def update(self, labels: Labels) -> Update:
        """Rank and measure again.

        Args:
            labels: The fit's own, for all rows, with `checked`, `drawn` and `rounds` filled in
                further. A checked class of `n_classes` or more is a new one.
        """
        rows, noise, own = self.rows, self.result.noise, labels.take(self.labelled)
        p_wrong, suggested, posterior = self._ranked(own)
        weights = recorded_weights(own)
        sample = None if weights is None else CheckedSample(self._guesses, weights)
        noise, p_wrong = with_measured_rate(noise, p_wrong, sample, own)
        rows = replace(
            rows,
            labels=labels,
            held=replace(rows.held, posterior=posterior),
            p_wrong=rows.p_wrong.masked_scatter(self.labelled, p_wrong),
            suggested=rows.suggested.masked_scatter(self.labelled, suggested),
        )
        n_checked, n_corrected = int(own.is_checked.sum()), int(own.is_wrong.sum())
        summary = replace(self.result.summary, n_checked=n_checked, n_corrected=n_corrected)
        result = replace(self.result, noise=noise, rows=rows, summary=summary)
        if sample is None or self.held is None or own.checked.max() >= own.n_classes:
            return Update(result, None)
        held = replace(self.held, labels=own, sample=sample)
        figures = held_out_figures(result.predictor.goal, held, self._predictions, "checked")
        return Update(result, figures.score)

    def _ranked(self, labels: Labels) -> tuple[Tensor, Tensor, Tensor]:
        """Give p_wrong, the suggested class and q. A row that the fit knew has taught it."""
        posterior = self.rows.held.posterior
        p_wrong, suggested = self.rows.p_wrong[self.labelled], self.rows.suggested[self.labelled]
        fresh = labels.is_checked & ~self.rows.labels.is_checked[self.labelled]
        fresh &= labels.checked < labels.n_classes
        if self.held is not None and fresh.any() and labels.n_classes <= CROWDED:
            own, probabilities = labels.given[:, None], self.held.cross_fitted.double()
            others = (probabilities + 1e-9).scatter(1, own, 0)
            chance = p_wrong.clamp(_LEAST_CHANCE, 1 - _LEAST_CHANCE)[:, None]
            start = (others * chance / others.sum(1, keepdim=True)).scatter(1, own, 1 - chance)
            posterior = revise_posterior(start, probabilities, labels, fresh)
            trusting = labels.tiny[labels.given]
            p_wrong = (1 - posterior.gather(1, own)[:, 0]).where(~trusting, p_wrong)
            suggested = posterior.argmax(1).where(~trusting, suggested)
        known = labels.is_checked & (labels.checked < labels.n_classes)
        p_wrong = labels.is_wrong.double().where(labels.is_checked, p_wrong)
        return p_wrong, labels.checked.where(known, suggested), posterior

    @cached_property
    def _guesses(self) -> Tensor:
        """Made before these checks, so that no row's own check is in its guess."""
        labels, held = self.rows.labels.take(self.labelled), self.held
        if held is None:
            return torch.nn.functional.one_hot(labels.given, labels.n_classes).float()
        if held.sample is not None:
            return held.sample.guesses
        return with_label(held.cross_fitted, labels, self.result.noise.flipped)

    @cached_property
    def _predictions(self) -> Tensor:
        assert self.held is not None
        return decide(self.result.predictor.goal, self.held, None, None).predictions
