"""How a model fares under the worst attack that we can find."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from steadfit._arrays import Array, as_labels, moved
from steadfit._errors import InputError
from steadfit.attacks._gradient import apgd, fgsm
from steadfit.attacks._linear import linear_worst_case
from steadfit.attacks._losses import lead, log_odds, logit_ratio
from steadfit.attacks._region import Region, check_inputs
from steadfit.attacks._search import Model, as_inputs, attacking, check_count, class_logits
from steadfit.attacks._threat import Threat
from steadfit.geometry import DiagonalLinear
from steadfit.geometry.internal import check_targets, rival_scores

Attack = Callable[..., Tensor]


@dataclass(frozen=True, eq=False)
class Robustness:
    """The outcome of `evaluate_robustness`, row by row, on the device of the inputs.

    A tie between the true class and another counts as a mistake.

    Attributes:
        targets: The true classes, shape `(rows,)`.
        clean_predictions: The predicted classes with no attack.
        predictions: The worst predictions found. A row that is wrong with no attack keeps its
            clean prediction.
        n_classes: Number of classes that the model scores.
        exact: Whether the worst case was solved for. If not, a stronger attack may find more, and
            `accuracy` and `recall` are upper bounds.
    """

    targets: Tensor
    clean_predictions: Tensor
    predictions: Tensor
    n_classes: int
    exact: bool

    @property
    def clean_accuracy(self) -> float:
        """The share of rows that are right with no attack."""
        return int((self.clean_predictions == self.targets).sum()) / len(self.targets)

    @property
    def accuracy(self) -> float:
        """The share of rows that stay right under attack."""
        return int((self.predictions == self.targets).sum()) / len(self.targets)

    @property
    def confusion(self) -> Tensor:
        """C[true, predicted] under attack, summing to 1."""
        cells = self.targets * self.n_classes + self.predictions
        return cells.bincount(minlength=self.n_classes**2).view(self.n_classes, -1) / len(cells)

    @property
    def recall(self) -> Tensor:
        """The share of each class that stays right under attack; NaN for a class with no rows."""
        confusion = self.confusion
        return confusion.diagonal() / confusion.sum(1)


def evaluate_robustness(
    model: Model,
    inputs: Array,
    targets: Array,
    threat: Threat,
    *,
    steps: int = 50,
    restarts: int = 1,
    rivals: int = 9,
    batch_size: int = 512,
    generator: torch.Generator | None = None,
) -> Robustness:
    """Find the worst prediction for each row within a threat.

    An `nn.Linear` or a `DiagonalLinear` is solved exactly. Any other model meets one step toward
    each rival class, APGD on cross-entropy, then APGD on the DLR loss toward each rival; a row
    leaves as soon as it is misclassified. These all follow gradients, so a model that hides its
    gradients will look more robust than it is. Modes, buffers and gradients stay as they were.

    Args:
        model: As for `pgd`. The prediction is the highest score, so let the scores include any
            normalisation and decision rule that the deployed model has.
        inputs: Clean inputs, shape `(rows, ...)`. Each batch moves to the device of a module.
        targets: Class indices, shape `(rows,)`.
        threat: What may be changed.
        steps: Steps in each run of APGD.
        restarts: Runs of each APGD attack.
        rivals: How many wrong classes to aim for, best clean score first. 0 leaves one run of
            APGD, a cheap check to make during training.
        batch_size: Rows attacked at once.
        generator: Source of the random starts. By default they are the same on every call, and
            torch's global generator is left alone.

    Examples:
        >>> inputs, targets = torch.tensor([[-2.0], [0.5], [2.0]]), torch.tensor([0, 1, 1])
        >>> result = evaluate_robustness(torch.tanh, inputs, targets, Threat(2, 1.0))
        >>> result.predictions.tolist(), result.recall.tolist(), result.exact
        ([0, 0, 1], [1.0, 0.5], False)
    """
    inputs = as_inputs(inputs, model, move=False)
    check_inputs(inputs, threat)
    for name, count in [("steps", steps), ("restarts", restarts), ("batch_size", batch_size)]:
        check_count(name, count)
    check_count("rivals", rivals, least=0)
    if not len(inputs):
        raise InputError("inputs has no rows, so there is nothing to evaluate.")
    generator = generator or torch.Generator().manual_seed(0)
    search = partial(apgd, steps=steps, restarts=restarts, generator=generator)
    parameters = model.parameters() if isinstance(model, nn.Module) else iter([])
    device = next(parameters, inputs).device

    with attacking(model), torch.no_grad():
        targets = moved(as_labels(targets, "targets"), inputs.device)
        n_classes = class_logits(model, inputs[:batch_size].to(device)).shape[1]
        check_targets(targets, len(inputs), n_classes)
        targets = targets.long()
        batches = [
            _attack_batch(model, x.to(device), y.to(device), threat, search, rivals)
            for x, y in zip(inputs.split(batch_size), targets.split(batch_size), strict=True)
        ]
    clean, worst = torch.cat(batches, 1).to(inputs.device)
    return Robustness(targets, clean, worst, n_classes, exact=is_linear(model))


def robust_accuracy(
    model: Model, inputs: Array, targets: Array, threat: Threat, **options: Any
) -> float:
    """Give the share of rows that no attack could get misclassified, from 0 to 1.

    This is `evaluate_robustness(...).accuracy` and takes the same options; call that for the
    recall of each class too.
    """
    return evaluate_robustness(model, inputs, targets, threat, **options).accuracy


def is_linear(model: Model) -> bool:
    """Tell whether the model surely computes `weight @ x + bias`; a subclass or hook may not."""
    if type(model) is nn.Linear or type(model) is DiagonalLinear:
        return not (model._forward_hooks or model._forward_pre_hooks)
    return False


def _attack_batch(
    model: Model, inputs: Tensor, targets: Tensor, threat: Threat, search: Attack, rivals: int
) -> Tensor:
    """Give the clean and the worst predictions, shape (2, rows)."""
    Region(inputs, threat)  # Rows that are wrong already must respect the bounds too.
    logits = class_logits(model, inputs)
    clean = strict_predictions(logits, targets)
    worst = clean.clone()
    ranked = rival_scores(logits, targets).topk(min(rivals, logits.shape[1] - 1)).indices
    for attack, loss, toward in _plan(model, search, ranked):
        standing = worst == targets
        if not standing.any():
            break
        x, y = inputs[standing], targets[standing]
        aimed = loss if toward is None else partial(loss, toward=toward[standing])
        worst[standing] = strict_predictions(
            class_logits(model, attack(model, x, y, threat, loss=aimed)), y
        )
    return torch.stack([clean, worst])


def _plan(
    model: Model, search: Attack, ranked: Tensor
) -> list[tuple[Attack, Callable, Tensor | None]]:
    """List the attacks, cheapest first, each with its loss and the classes that it aims for."""
    if is_linear(model):
        return [(_solve, lead, None)]
    return [
        *((fgsm, lead, rival) for rival in ranked.T),
        (search, log_odds, None),
        *((search, logit_ratio, rival) for rival in ranked.T),
    ]


def _solve(model: Any, inputs: Tensor, targets: Tensor, threat: Threat, **_: Any) -> Tensor:
    return linear_worst_case(model.weight, model.bias, inputs, targets, threat)


def strict_predictions(logits: Tensor, targets: Tensor) -> Tensor:
    leads, rivals = rival_scores(logits, targets).max(1)
    if leads.isnan().any():
        raise InputError(
            "The model gave scores that are NaN or infinite. If the inputs have missing cells, "
            "the model must fill them in; otherwise its training may have diverged."
        )
    return torch.where(leads >= 0, rivals, targets)
