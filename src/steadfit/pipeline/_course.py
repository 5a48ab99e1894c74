"""What every network of one fit learns from, and the three parts into which the rows are cut."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import OneCycleLR

from steadfit._errors import InputError
from steadfit.noise.internal import TINY_CLASS, forward_corrected_loss, is_noisy
from steadfit.objectives.internal import bayes_rule
from steadfit.pipeline._calibrate import Calibration, calibrate
from steadfit.pipeline._folds import assign_folds
from steadfit.pipeline._held_out import HeldOut
from steadfit.pipeline._task import Task
from steadfit.predictor._row_network import RowNetwork
from steadfit.predictor._standard import Standardised, Standardiser
from steadfit.training import train
from steadfit.training.internal import mask_features

_RAMPS, _MOST_RAMPED = 8, 64
_LEAST_EPOCHS, _MOST_EPOCHS = 3, 50
_TEMPERATURES = torch.logspace(-3, 4, 29, base=2).tolist()


class Sizes(NamedTuple):
    """How much work `network` mode does at one effort.

    Attributes:
        width: Units in each hidden layer.
        steps: Updates of a network on a table of ordinary size.
        radii: The radii that BiSAM tries.
        rates: Under a threat, the multiples of its usual learning rate that each optimiser tries.
        encoder_epochs: Passes over the rows when fine-tuning an encoder.
        attack_steps: Steps of PGD in adversarial training.
        held_rows: With fewer held-out rows than this, more parts take their turn at being held out.
    """

    width: int
    steps: int
    radii: tuple[float, ...]
    rates: tuple[float, ...]
    encoder_epochs: int
    attack_steps: int
    held_rows: int = 0


_SIZES = {
    "quick": Sizes(128, 300, (0.2,), (1,), 1, 3),
    "standard": Sizes(256, 1000, (0.1, 0.5), (0.5, 2), 3, 5, 2000),
    "thorough": Sizes(384, 3000, (0.05, 0.2, 0.8), (0.3, 1, 3), 5, 10, 5000),
}


class Split(NamedTuple):
    """Positions among the labelled rows.

    Attributes:
        train: The rows to fit.
        validation: They make every choice. If none can be spared, the training rows again.
        held: They calibrate the chosen network, tune its rule and give the figures.
        related: For every labelled row, the set of rows that it must stay with.
    """

    train: Tensor
    validation: Tensor
    held: Tensor
    related: np.ndarray


def split_rows(task: Task, *, in_turns: bool = False) -> list[Split]:
    """Hold out a fifth of the rows and validate on a fifth of the rest; tenths if they are many.

    A rule tuned on a handful of rows a class does more harm than good. So `in_turns` adds splits
    that hold out the other parts, until enough rows are held out or all have been.
    """
    labels, related, seed = task.labels.numpy(), task.related, task.recipe.seed
    n_parts = 10 if len(labels) >= 50_000 else 5

    def spare(rows: np.ndarray, fewest: int, part: int = 1) -> np.ndarray:
        """Mark one part, less the classes that have under `fewest` rows, or no others."""
        own, sets = labels[rows], related[rows]
        marked = assign_folds(own, sets, n_parts, seed) == part
        needed = (np.bincount(labels)[own] < fewest) | ~np.isin(own, own[~marked])
        return marked & ~np.isin(sets, sets[needed])

    def split(held: np.ndarray) -> Split:
        rest = rows[~held]
        checks = spare(rest, TINY_CLASS)
        fit, check = (rest[~checks], rest[checks]) if checks.sum() >= TINY_CLASS else (rest, rest)
        return Split(torch.tensor(fit), torch.tensor(check), torch.tensor(rows[held]), related)

    rows = np.arange(len(labels))
    fewest = TINY_CLASS if len(np.unique(labels[spare(rows, TINY_CLASS)])) > 1 else 0
    parts = [spare(rows, fewest)]
    if parts[0].sum() < 2:
        raise InputError(
            f"Network mode holds out a part of the rows, and these {len(rows):,} labelled rows are "
            "too few, or in too few groups, to spare any. Add some, or use --mode blend."
        )
    wanted = _SIZES[task.recipe.effort].held_rows if in_turns else 0
    for part in (*range(2, n_parts), 0):
        if np.sum(parts) < wanted:
            parts.append(spare(rows, fewest, part))
    return [split(held) for held in parts if held.any()]


@dataclass(frozen=True, eq=False)
class Course:
    """One fit's rows, and how a network is trained and compared on them.

    Networks are trained with logit adjustment, so their outputs are scores: the logits of the true
    class plus `offsets`. Their argmax is then the Bayes rule for the objective.

    Attributes:
        task: The problem.
        split: Its three parts.
        standardiser: How the inputs were made.
        inputs: The labelled rows, then the unlabelled ones.
        transition: T[true, given].
        prior: The true class shares.
    """

    task: Task
    split: Split
    standardiser: Standardiser
    inputs: Standardised
    transition: Tensor
    prior: Tensor

    @property
    def sizes(self) -> Sizes:
        return _SIZES[self.task.recipe.effort]

    @property
    def noisy(self) -> bool:
        return is_noisy(self.transition, self.prior)

    @property
    def unlabelled(self) -> list[int] | None:
        return list(range(len(self.task.given), len(self.inputs.table))) or None

    @cached_property
    def offsets(self) -> Tensor:
        offsets = bayes_rule(self.task.goal, self.prior).offsets
        return offsets - offsets.mean()

    def new_network(self, *, ramps: bool) -> RowNetwork:
        """An untrained network, the same on every call."""
        n_numbers, n_ngrams = len(self.standardiser.centre), len(self.standardiser.vocabulary)
        width, edges = self.sizes.width, None
        if ramps and 0 < n_numbers <= _MOST_RAMPED:
            numbers = self.inputs.table[:, :n_numbers][:: -(-len(self.inputs.table) // 50_000)]
            edges = numbers.nanquantile(torch.linspace(0, 1, _RAMPS + 1), 0).T.nan_to_num(0)
        return RowNetwork(
            [self.standardiser.width, width, width, len(self.prior)],
            edges=edges,
            bag=(n_ngrams, width // 4 if n_ngrams else 0),
            seed=self.task.recipe.seed,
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
        if corrected and self.noisy:
            return forward_corrected_loss(logits, labels, self.transition)
        return nn.functional.cross_entropy(logits, labels, reduction="none")

    def train(self, module: nn.Module, *, fixmatch: bool = False, **options: Any) -> None:
        """Train in place through `train`, whose options replace the defaults here."""
        n_rows = len(self.split.train)
        batch_size = int(np.clip(n_rows // 32, 128, 1024))
        epochs = self.sizes.steps // math.ceil(n_rows / batch_size)
        epochs = int(np.clip(epochs, _LEAST_EPOCHS, _MOST_EPOCHS))
        defaults: dict[str, Any] = {
            "collate": self.collate,
            "loss": self.loss,
            "score": "loss",
            "optimizer": partial(adamw, lr=0.005),
            "scheduler": _rise_and_fall,
            "epochs": epochs,
            "patience": max(5, epochs // 4),
            "batch_size": batch_size,
            "average": 0.9,
        }
        if fixmatch:
            defaults |= {"unlabelled": self.unlabelled, "augment": (lambda rows: rows, _masked)}
        train(
            module,
            self.split.train.tolist(),
            validation=self.split.validation.tolist(),
            device=self.task.recipe.device,
            seed=self.task.recipe.seed,
            progress=False,
            **defaults | options,
        )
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
        shortfall = self.task.goal.margins(confusion).nan_to_num(0).clamp(max=0).sum()
        return float(shortfall), float(self.task.goal.score(confusion).nan_to_num())

    def folds(self, rows: Tensor, n_folds: int) -> Tensor:
        """Deal some rows into folds; if they are all related, then regardless of that."""
        sets = self.split.related[rows.numpy()]
        sets = sets if len(np.unique(sets)) > 1 else np.arange(len(sets))
        labels = self.task.labels[rows].numpy()
        return torch.tensor(assign_folds(labels, sets, n_folds, self.task.recipe.seed))

    def calibrate(
        self, tempered: RowNetwork, rows: Tensor, n_folds: int
    ) -> tuple[Calibration, HeldOut]:
        """Fit the noise model to a network's logits for some rows."""
        return self.calibrate_logits(self.scores(tempered, rows), rows, n_folds)

    def calibrate_logits(
        self, logits: Tensor, rows: Tensor, n_folds: int
    ) -> tuple[Calibration, HeldOut]:
        """Fit the noise model to the logits of some rows, with T and the prior frozen."""
        logits, folds = logits[None], self.folds(rows, n_folds)
        noise, held = calibrate(self.task, logits, folds, rows=rows, transition=self.transition)
        # A class that stayed in training is not rarer for that: give it the others' mean bias.
        present = torch.isin(torch.arange(len(self.prior)), self.task.labels[rows])
        shares = self.prior * present
        lift = (shares @ noise.bias / shares.sum() - noise.bias) * ~present
        probabilities, unseen = (
            (each.log() + lift).softmax(1).float() for each in (held.probabilities, held.unseen)
        )
        held = replace(held, probabilities=probabilities, unseen=unseen, prior=self.prior)
        return replace(noise, bias=noise.bias + lift), held

    @cached_property
    def _targets(self) -> tuple[Tensor, Tensor]:
        return self.task.labels, self.task.weights.float()


def adamw(parameters: Any, lr: float) -> torch.optim.AdamW:
    """The optimiser of `network` mode."""
    return torch.optim.AdamW(parameters, lr, betas=(0.9, 0.95), weight_decay=0.05, fused=True)


def _rise_and_fall(optimizer: torch.optim.Optimizer, total: int) -> OneCycleLR:
    rates = [group["lr"] for group in optimizer.param_groups]
    return OneCycleLR(optimizer, rates, max(total, 20), pct_start=0.1, cycle_momentum=False)


def _masked(inputs: Tensor | tuple[Tensor, ...]) -> Tensor | tuple[Tensor, ...]:
    """FixMatch's strong change: some cells are swapped with other rows', some n-grams dropped."""
    if isinstance(inputs, Tensor):
        return mask_features(inputs)
    table, ngrams, weights = inputs
    return mask_features(table), ngrams, nn.functional.dropout(weights, 0.3)
