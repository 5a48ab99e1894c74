"""The front door of SelMix fine-tuning."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, get_args

import torch
from torch import Tensor, nn

from steadfit._errors import InputError, SteadfitWarning, listing, suggest
from steadfit._progress import showing_progress
from steadfit.objectives.internal import (
    Goal,
    Objective,
    Policy,
    Require,
    Verdict,
    bind_to_outputs,
    check_differentiable,
    warn_if_missed,
)
from steadfit.training._augment import as_augment
from steadfit.training._data import Reader
from steadfit.training._noisy_rows import NoisyRows, read_validation
from steadfit.training._peers import input_dtype, make_trainable
from steadfit.training._selmix_network import SplitNetwork
from steadfit.training._selmix_rounds import Rounds
from steadfit.training._world import World, join_world


@dataclass(frozen=True, eq=False)
class FineTuned:
    """The result of `selmix`. Printing it gives a summary.

    Attributes:
        objective: The objective's name.
        start: The objective before fine-tuning.
        score: The objective after it.
        rules: For each rule: `rule`, `status`, `met`, `value`, `margin` and its 90% `interval`.
        unseen: Whether these figures come from rows that had no part in the fine-tuning. If not,
            they come from the validation rows, and flatter the result.
        corrected: Whether they rest on checked rows or on a noise that you stated. If not, they
            are agreement with the given labels: an estimated noise steers, but never judges.
        best_round: The round whose weights were kept; 0 if none improved on the start.
        history: For round 0 and each later one: "round", and the validation "score" and "margins".
        transition: The noise matrix T[true, given] that was given or estimated, if any.
    """

    objective: str
    start: float
    score: float
    rules: tuple[Verdict, ...]
    unseen: bool
    corrected: bool
    best_round: int
    history: list[dict[str, Any]] = field(repr=False)
    transition: Tensor | None = field(repr=False)

    def __str__(self) -> str:
        rows = "unseen rows" if self.unseen else "the validation rows that chose it"
        summary = (
            f"{self.objective}: {self.start:.3f} -> {self.score:.3f} in round {self.best_round}, "
            f"on {rows}, by {'corrected' if self.corrected else 'their given'} labels"
        )
        return "\n".join([summary, *map(str, self.rules)])


def selmix(
    model: nn.Module,
    data: Any,
    *,
    validation: Any,
    objective: Objective = "balanced_accuracy",
    require: Require = (),
    classes: Iterable[Any] | None = None,
    unlabelled: Any = None,
    test: Any = None,
    noise: Any = None,
    checked: Any = None,
    policy: Policy = "selmix",
    freeze: bool = True,
    augment: str | Callable | None = None,
    rounds: int = 100,
    steps: int = 10,
    batch_size: int = 64,
    lr: float | None = None,
    device: str | torch.device = "auto",
    collate: Callable[[list], Any] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> FineTuned:
    """Fine-tune a trained network in place for an objective and rules, by selective mixup.

    Each round estimates, from the validation rows, which pairs of classes would raise the objective
    most, and trains on mixes of their features (Ramasubramanian et al., 2024). Unlike the paper, it
    keeps the best round, the start included, and holds batch norm and dropout in eval mode. The
    model ends in eval mode on the device. A missed rule gives the nearest model and a warning.

    Args:
        model: Any network whose logits come from an `nn.Linear`, called as by `train`.
        data: The labelled training rows, in any form that `train` takes.
        validation: Held-out rows of every class, like `data`. They steer, and choose the round.
        objective: A name, a small object or a differentiable function of the confusion matrix.
        require: Rules such as "recall[2]>=0.9". A round that meets them beats any that does not.
        classes: A name for each output, to be used in rules and objectives; by default its index.
        unlabelled: Inputs to mix with, grouped by the model's own predictions. Any labels they
            carry are ignored. Without them, labelled rows are mixed with each other.
        test: Rows, with right labels, on which to report. Without them, rules are judged on a
            quarter of the validation rows that is set aside for it.
        noise: The share of wrong labels in `data` and `validation`, a matrix T[true, given], or
            "auto" to estimate it from the validation rows. The confusion matrix is then corrected,
            and training rows are drawn by their likely true class.
        checked: For each validation row, its true class if someone has checked it, else -1. They
            should be a random sample. Unless `noise` is given, they also serve to estimate it. If
            all validation labels are right, pass them here too.
        policy: "selmix" draws pairs by a softmax of their gains, "greedy" takes the best pair, and
            "uniform" ignores the objective, other than to choose the round.
        freeze: Train the last layer alone, on features computed once. If False the rest trains too,
            at a tenth of the rate, except for normalisation layers and what you have frozen.
        augment: As for `train`; the weak change is used. Features are then computed at each step.
        rounds: How often the gains are refreshed, each time with a pass over the validation rows.
        steps: SGD steps in a round. Long rounds overshoot, and the worst class keeps changing.
        batch_size: Mixes in a step.
        lr: The last layer's first learning rate, which falls to 0 along a cosine. By default it is
            set from the size of the features.
        device: "auto" takes CUDA, else MPS, else the CPU.
        collate: Joins a Dataset's rows into a batch, as for a DataLoader.
        seed: Decides all draws. The global random generators are left as they were.
        progress: Show a progress bar on stderr.

    Examples:
        >>> inputs = torch.linspace(-3, 1, 400)[:, None]
        >>> labels, model = (inputs[:, 0] > 0).long(), nn.Linear(1, 2)
        >>> data, validation = (inputs[::2], labels[::2]), (inputs[1::2], labels[1::2])
        >>> result = selmix(model, data, validation=validation, rounds=20, progress=False)
        >>> result.score > 0.9
        True
    """
    _check_options(model, policy, lr, rounds=rounds, steps=steps, batch_size=batch_size)
    everyone = join_world(device, "float32")
    alone, classes = World(everyone.device), None if classes is None else tuple(classes)
    read = Reader(alone.device, input_dtype(model), collate, classes=classes)
    with alone.running(), showing_progress(progress and not everyone.rank):
        alone.reseed(seed)
        named = {"data": data, "validation": validation} | ({} if test is None else {"test": test})
        rows = {name: read.labelled(part, name) for name, part in named.items()}
        make_trainable(model, alone.device)
        model.eval()
        network = SplitNetwork(model, rows["data"], freeze=freeze, batch_size=batch_size)
        logits = network.logits(rows["validation"])
        n_classes = logits.shape[1]
        for name, part in rows.items():
            part.check_classes(n_classes, name)

        steering = read_validation(rows["validation"], logits, noise, checked)
        training = NoisyRows.unchecked(rows["data"], n_classes, steering.transition)
        goal = bind_to_outputs(objective, require, classes, training.sizes, steering.sizes)
        _check_trainable(goal, training)
        judging = steering
        if test is not None:
            judging = NoisyRows.unchecked(rows["test"], n_classes, None)
        elif goal.require:
            steering, judging = steering.set_aside(seed)
        unseen, judging = judging is not steering, judging.as_judge
        before = network.logits(judging.rows).argmax(1)

        partners = None if unlabelled is None else read.unlabelled(unlabelled, "unlabelled")
        change = None if augment is None else as_augment(augment)
        run = Rounds(network, goal, training, steering, partners, policy, change, steps)
        history, best_round = run.run(rounds, lr or run.default_rate())
        everyone.agree(list(network.tuned.parameters()))  # Under torchrun each did the same work.

        after = network.logits(judging.rows).argmax(1)
        start, score = (goal.score(judging.confusion(each)).item() for each in (before, after))
        rules = judging.verdicts(goal, after)
    warn_if_missed(rules, "The round nearest to the rules was kept.", stacklevel=2)
    return FineTuned(
        objective=goal.name,
        start=start,
        score=score,
        rules=rules,
        unseen=unseen,
        corrected=judging.transition is not None or bool((judging.checked >= 0).any()),
        best_round=best_round,
        history=history,
        transition=steering.transition,
    )


def _check_options(model: object, policy: str, lr: float | None, **counts: int) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be one nn.Module, got a {type(model).__name__}.")
    if policy not in get_args(Policy):
        raise InputError(f"Unknown policy {policy!r}. {suggest(policy, get_args(Policy))}")
    if lr is not None and not (isinstance(lr, Real) and 0 < lr < math.inf):
        raise InputError(f"lr must be above 0, got {lr!r}. Leave it out to have it chosen.")
    for name, count in counts.items():
        if not isinstance(count, Integral) or count < 1:
            raise InputError(f"{name} must be a whole number, 1 or more, got {count!r}.")


def _check_trainable(goal: Goal, training: NoisyRows) -> None:
    check_differentiable(goal)
    if lacking := [
        name for name, size in zip(goal.classes, training.sizes, strict=True) if not size
    ]:
        warnings.warn(
            f"data has no rows of class {listing(lacking)}, so fine-tuning cannot help it.",
            SteadfitWarning,
            stacklevel=3,
        )
