"""What every network of one fit learns from, and the three parts into which the rows are cut."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import OneCycleLR

from steadfit._crowded import identity
from steadfit._data.dataset import Dataset
from steadfit._data.folds import assign_folds, split_off, validation_rows
from steadfit._devices import current_device
from steadfit._errors import InputError
from steadfit._learners.descent import adamw
from steadfit._learners.effort import Effort
from steadfit._learners.out_of_fold import OutOfFold, independent, shared_groups
from steadfit._network.row_network import RowNetwork
from steadfit._network.standardiser import Standardised, Standardiser
from steadfit._notes import note
from steadfit._sample import CheckedSample
from steadfit.noise.internal import (
    TINY_CLASS,
    Combiner,
    Labels,
    NoiseFit,
    NoiseModel,
    forward_corrected_loss,
)
from steadfit.objectives.internal import Goal, bayes_rule
from steadfit.training import train
from steadfit.training.internal import mask_features

_RAMPS, _MOST_RAMPED = 8, 64  # For a column, and the columns: ramps add at most 512 inputs.
_LEAST_EPOCHS, _MOST_EPOCHS = 3, 50  # So many rows are all seen, and few are not memorised.
# From an eighth to 16 times, as one optimiser leaves the scores far smaller than another.
_TEMPERATURES = torch.logspace(-3, 4, 29, base=2, dtype=torch.float32, device="cpu").tolist()


class Split(NamedTuple):
    """Positions among the labelled rows.

    Attributes:
        train: The rows to fit.
        validation: They make every choice. If none can be spared, the training rows again.
        held: They calibrate the chosen network, tune its rule and give the figures.
    """

    train: Tensor
    validation: Tensor
    held: Tensor


def split_rows(dataset: Dataset, seed: int, *, held_rows: int = 0) -> list[Split]:
    """Hold out a fifth of the rows and validate on a fifth of the rest; tenths if they are many.

    A rule tuned on a handful of rows a class does more harm than good. So further splits hold out
    the other parts, until `held_rows` are held out or all have been.
    """
    labels, groups = dataset.labels.best.numpy(), dataset.groups
    n_parts = 10 if len(labels) >= 50_000 else 5
    hold_out = partial(split_off, labels, groups, n_parts, seed)

    def split(held: np.ndarray) -> Split:
        rest = np.flatnonzero(~held)
        spare = validation_rows(labels[rest], groups[rest], n_parts, seed)
        parts = rest[~spare], rest[spare] if spare.any() else rest, np.flatnonzero(held)
        return Split(*map(torch.tensor, parts))

    fewest = TINY_CLASS if len(np.unique(labels[hold_out()])) > 1 else 0
    parts = [hold_out(fewest=fewest)]
    if parts[0].sum() < 2:
        raise InputError(
            f"Network mode holds out a part of the rows, and these {len(labels):,} labelled rows "
            "are too few, or in too few groups, to spare any. Add some, or use --mode blend."
        )
    for part in (*range(2, n_parts), 0):
        if np.sum(parts) < held_rows:
            parts.append(hold_out(fewest=fewest, part=part))
    return [split(held) for held in parts if held.any()]


@dataclass(frozen=True, eq=False)
class Setup:
    """One fit's rows, and how a network is trained and compared on them.

    Networks are trained with logit adjustment, so their outputs are scores: the logits of the true
    class plus `offsets`. Their argmax is then the Bayes rule for the objective.

    Attributes:
        dataset: The rows.
        goal: The objective and its rules.
        noise: What is known of the wrong labels.
        sample: What makes measurements of the checked rows, if anything.
        effort: How much work to do.
        seed: For every random choice.
        standardiser: How the inputs were made.
        inputs: The labelled rows, then the unlabelled ones.
        split: The three parts of the labelled rows.
        posterior: Of each labelled row, if that is learnt in place of its label.
    """

    dataset: Dataset
    goal: Goal
    noise: NoiseFit
    sample: CheckedSample | None
    effort: Effort
    seed: int
    standardiser: Standardiser
    inputs: Standardised
    split: Split
    posterior: Tensor | None = None

    @property
    def is_noisy(self) -> bool:
        """Whether the targets are to be read through T. A posterior has allowed for it already."""
        return self.posterior is None and self.noise.matters

    @property
    def doubt(self) -> float:
        """About what share of the training rows' targets name the wrong class."""
        if self.posterior is None:
            return self.noise.flipped
        return 1 - float(self.posterior[self.split.train].amax(1).mean())

    @cached_property
    def labels(self) -> Labels:
        """For the steps that need one class a row: the labels, or draws from the posterior."""
        labels = self.dataset.labels
        if self.posterior is None:
            return labels
        generator = torch.Generator().manual_seed(self.seed)
        drawn = self.posterior.multinomial(1, generator=generator)[:, 0]
        return Labels.of(drawn, labels.n_classes, weights=labels.weights)

    @property
    def unlabelled(self) -> list[int] | None:
        return list(range(len(self.dataset.labels), len(self.inputs.table))) or None

    @cached_property
    def offsets(self) -> Tensor:
        offsets = bayes_rule(self.goal, self.noise.prior).offsets
        return offsets - offsets.mean()

    def new_network(self, *, ramps: bool) -> RowNetwork:
        """An untrained network, the same on every call."""
        n_numbers, n_ngrams = len(self.standardiser.centre), len(self.standardiser.vocabulary)
        width, edges = self.effort.network_width, None
        if ramps and 0 < n_numbers <= _MOST_RAMPED:
            numbers = self.inputs.table[:, :n_numbers][:: -(-len(self.inputs.table) // 50_000)]
            edges = numbers.nanquantile(torch.linspace(0, 1, _RAMPS + 1), 0).T.nan_to_num(0)
        return RowNetwork(
            [self.standardiser.width, width, width, len(self.noise.prior)],
            edges=edges,
            bag=(n_ngrams, width // 4 if n_ngrams else 0),
            seed=self.seed,
        )

    def collate(self, rows: list[int], inputs: Callable[[Tensor], Any] | None = None) -> tuple:
        """Make a batch of row numbers. Unlabelled rows get a target that `train` drops."""
        chosen = torch.tensor(rows)
        batch = (inputs or self.inputs.batch)(chosen)
        labels, weights = (each[chosen.clamp(max=len(each) - 1)] for each in self._targets)
        return batch[0] if len(batch) == 1 else batch, labels, weights

    def loss(self, scores: Tensor, labels: Tensor, *, corrected: bool = True) -> Tensor:
        """Each row's loss, with logit adjustment and, for noisy labels, forward correction."""
        logits = scores - self.offsets.to(scores)
        if corrected and self.is_noisy:
            return forward_corrected_loss(logits, labels, self.noise.transition)
        return nn.functional.cross_entropy(logits, labels, reduction="none")

    def train(self, *peers: nn.Module, fixmatch: bool = False, **options: Any) -> None:
        """Train in place through `train`, whose options replace the defaults here."""
        n_rows = len(self.split.train)
        batch_size = int(np.clip(n_rows // 32, 128, 1024))
        epochs = self.effort.network_steps // math.ceil(n_rows / batch_size)
        epochs = int(np.clip(epochs, _LEAST_EPOCHS, _MOST_EPOCHS))
        defaults: dict[str, Any] = {
            "collate": self.collate,
            "loss": self.loss,
            "score": "loss",
            "optimizer": partial(adamw, lr=0.005),
            "scheduler": rise_and_fall,
            "epochs": epochs,
            "patience": max(5, epochs // 4),
            "batch_size": batch_size,
            "average": 0.9,
        }
        if fixmatch:
            defaults |= {"unlabelled": self.unlabelled, "augment": (lambda rows: rows, _masked)}
        train(
            peers if len(peers) > 1 else peers[0],
            self.split.train.tolist(),
            validation=self.split.validation.tolist(),
            device=current_device(),
            seed=self.seed,
            progress=False,
            **defaults | options,
        )
        for module in peers:
            module.cpu()

    def scores(self, network: RowNetwork, rows: Tensor) -> Tensor:
        return network.logits(self.inputs, rows)

    def temperature(self, network: RowNetwork) -> tuple[float, float]:
        """The lowest validation loss that any multiple of the scores has, and that multiple."""
        rows = self.split.validation
        scores, (labels, weights) = self.scores(network, rows), (t[rows] for t in self._targets)
        losses = (self.loss(factor * scores, labels) * weights for factor in _TEMPERATURES)
        return min(zip((float(loss.mean()) for loss in losses), _TEMPERATURES, strict=True))

    def tempered(self, network: RowNetwork) -> RowNetwork:
        """A copy that gives logits of the true class, and the same decisions by the Bayes rule."""
        return network.rescaled(self.temperature(network)[1], -self.offsets)

    def merit(self, confusion: Tensor) -> tuple[float, float]:
        """Ranks models by how near they come to the rules, and then by the objective."""
        shortfall = self.goal.margins(confusion).nan_to_num(0).clamp(max=0).sum()
        return float(shortfall), float(self.goal.score(confusion).nan_to_num())

    def folds(self, rows: Tensor, n_folds: int) -> Tensor:
        """Deal some rows into folds."""
        groups, labels = self.dataset.groups[rows.numpy()], self.dataset.labels.best[rows].numpy()
        if len(np.unique(groups)) == 1:
            groups = np.arange(len(groups))
            note(
                "The held-out rows, or those that validate, all lie in one group, so they "
                "were split regardless of groups. The figures may be too good. Give more groups.",
                caution=True,
            )
        return torch.tensor(assign_folds(labels, groups, n_folds, self.seed))

    def calibrate(self, logits: Tensor, rows: Tensor, n_folds: int) -> tuple[Combiner, OutOfFold]:
        """Scale and shift the logits of some rows, with T and the prior frozen."""
        labels, folds = self.labels.take(rows), self.folds(rows, n_folds)
        groups = self.dataset.groups[rows.numpy()]
        model = NoiseModel(logits[None], independent(logits[None], labels, groups))
        taught = self.posterior is not None
        combiner = model.calibrate(identity(labels.n_classes) if taught else self.noise.transition)
        inference = model.infer(combiner, self.noise.source)[1]
        # A class that stayed in training is not rarer for that: give it the others' mean bias.
        present = torch.isin(torch.arange(labels.n_classes), labels.best)
        shares = self.noise.prior * present
        lift = (shares @ combiner.bias / shares.sum() - combiner.bias) * ~present
        both = inference.probabilities, model.cross_fit(combiner, folds)
        probabilities, cross_fitted = ((each.log() + lift).softmax(1).float() for each in both)
        posterior = inference.posterior if self.posterior is None else self.posterior[rows]
        found = folds, self.noise, probabilities, cross_fitted, posterior.float()
        own, sample = self.dataset.labels.take(rows), self.sample and self.sample.take(rows)
        held = OutOfFold(own, *found, shared_groups(groups), sample)
        return combiner._replace(bias=combiner.bias + lift), held

    @cached_property
    def _targets(self) -> tuple[Tensor, Tensor]:
        targets = self.labels.best if self.posterior is None else self.posterior
        return targets, self.labels.weights.float()


def rise_and_fall(optimizer: torch.optim.Optimizer, total: int) -> OneCycleLR:
    """The schedule of every network's learning rate."""
    rates = [group["lr"] for group in optimizer.param_groups]
    return OneCycleLR(optimizer, rates, max(total, 20), pct_start=0.1, cycle_momentum=False)


def _masked(inputs: Tensor | tuple[Tensor, ...]) -> Tensor | tuple[Tensor, ...]:
    """FixMatch's strong change: some cells are swapped with other rows', some n-grams dropped."""
    if isinstance(inputs, Tensor):
        return mask_features(inputs)
    table, ngrams, weights = inputs
    return mask_features(table), ngrams, nn.functional.dropout(weights, 0.3)
