"""The front door of the training loop."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from steadfit._progress import showing_progress
from steadfit.attacks import Threat
from steadfit.objectives.internal import Objective, Require
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching
from steadfit.training._augment import as_augment
from steadfit.training._chance import warn_if_at_chance
from steadfit.training._criterion import Balance, Loss
from steadfit.training._data import Reader
from steadfit.training._fixmatch import FixMatch
from steadfit.training._loop import Run
from steadfit.training._peers import Peers, input_dtype
from steadfit.training._record import Trained
from steadfit.training._settings import (
    Callback,
    MakeOptimizer,
    MakeScheduler,
    Score,
    Settings,
    adamw,
)
from steadfit.training._world import Precision, is_standalone, join_world


def train(
    model: nn.Module | Sequence[nn.Module],
    data: Any,
    *,
    validation: Any = None,
    trusted_validation: bool = False,
    objective: Objective | None = None,
    require: Require = (),
    classes: Iterable[Any] | None = None,
    test: Any = None,
    score: Score | None = None,
    noise: Any = None,
    teaching: Teaching | None = None,
    sharpness: Sharpness | None = None,
    threat: Threat | None = None,
    attack_steps: int = 10,
    unlabelled: Any = None,
    fixmatch: FixMatch | None = None,
    augment: str | Callable | tuple[Callable, Callable] | None = None,
    balance: Balance | None = None,
    loss: Loss | None = None,
    optimizer: MakeOptimizer | None = None,
    scheduler: MakeScheduler | None = None,
    epochs: int = 30,
    batch_size: int = 128,
    accumulate: int = 1,
    patience: int | None = None,
    average: float | None = None,
    clip_norm: float | None = None,
    precision: Precision = "float32",
    device: str | torch.device = "auto",
    collate: Callable[[list], Any] | None = None,
    workers: int = 0,
    checkpoint: str | Path | None = None,
    seed: int = 0,
    callback: Callback | None = None,
    progress: bool = True,
) -> Trained:
    """Train one network or several peers in place, and keep the best epoch.

    Each step selects rows on the clean inputs (`teaching`), attacks the kept rows once (`threat`),
    and takes the gradient at the worst nearby weights (`sharpness`); each is optional. Under
    `torchrun` the processes share every batch through DistributedDataParallel. A run that ends no
    better than guessing gives a warning.

    Args:
        model: A module, a list of peers, or a stacked model such as `StackedMLP`. It is called
            with a tensor, `*tuple` or `**dict`, and returns logits or an object with `.logits`.
            One logit a row means two classes.
        data: A tuple `(inputs, targets)` or `(inputs, targets, row_weights)` of tensors or arrays,
            a dict of tensors with "labels", or a Dataset or list of such rows. Targets are class
            indices from 0, probabilities, or text that `classes` lists. A Dataset is read once
            beforehand, for its labels.
        validation: Held-out rows, like `data`. They choose the best epoch; else the last is kept.
        trusted_validation: Whether its labels are right. If not, and a noise matrix is known, the
            confusion matrix is corrected for wrong labels (except under a threat).
        objective: What the best epoch is best at, such as "min_recall", or a function of the
            confusion matrix. By default "balanced_accuracy".
        require: Rules such as "recall[2]>=0.9". An epoch that meets them beats any that does not.
        classes: A name for each output, to be used in rules and objectives; by default its index.
        test: Rows, with right labels, on which the rules are judged. Without them, a quarter of the
            validation rows is set aside for that.
        score: In place of objective and require: "loss" for the lowest validation loss, or a
            function of one peer's logits and the targets, both on the CPU; higher is better.
        noise: The share of wrong labels, a matrix T[true, given], or "auto" to estimate the matrix
            from a few short extra runs. It gives `teaching` its forget rate, from a matrix one per
            class where the classes differ in size or noise.
        teaching: Which rows each peer learns from. By default all.
        sharpness: The variant of SAM, if any. Each peer has its own perturbation.
        threat: Train on, and validate under, the worst inputs within it.
        attack_steps: Steps of PGD. Validation takes at least 10.
        unlabelled: Inputs without targets, or a Dataset whose labels are ignored, for FixMatch.
        fixmatch: How to learn from them; `FixMatch()` by default.
        augment: "image", "image_no_mirror" (digits, text) or "table"; a function from a batch of
            inputs to a changed one; or a pair of a weak and a strong function. Labelled rows get
            the weak change, which for "table" is none.
        balance: "logit_adjustment" trains for balanced accuracy on unbalanced classes. "csst"
            trains for `objective` and `require`, with gains refreshed from validation each epoch.
        loss: Maps logits of shape `(rows, classes)` and targets to one loss per row.
            Cross-entropy by default.
        optimizer: Builds an optimiser from one network's parameters. By default AdamW at 1e-3.
        scheduler: Builds a scheduler from an optimiser and the total number of steps. It moves
            after every step; `ReduceLROnPlateau` follows the validation score instead.
        epochs: Passes over the labelled rows, at most.
        batch_size: Rows in a forward pass at most, over all processes together.
        accumulate: Forward passes in a step. Rows are selected among all of them at once.
        patience: Stop once no peer has improved for this many epochs.
        average: Validate and keep an exponential average of the weights, with this decay a step.
        clip_norm: The largest norm of a peer's gradient.
        precision: "bfloat16" and "float16" use autocast, the latter with a gradient scaler.
        device: "auto" takes CUDA, else MPS, else the CPU.
        collate: Joins a Dataset's rows into a batch, as for a DataLoader.
        workers: Processes that load a Dataset.
        checkpoint: A folder. The run is saved there after each epoch, and the same call resumes it.
        seed: Decides the order of the rows, dropout, augmentation and attacks; not the initial
            weights. The global random generators are left as they were.
        callback: Called after each epoch with its entry in the history and the mask of the rows
            learnt from, shape `(peers, rows)`, while the networks are as they were validated.
        progress: Show a progress bar on stderr or, if that is no terminal, a line an epoch.

    Examples:
        >>> from steadfit.models import StackedMLP
        >>> inputs = torch.randn(200, 5)
        >>> data, teaching = (inputs, inputs[:, 0] > 0), Teaching("co_teaching", forget=0.1)
        >>> peers = StackedMLP(5, 2, hidden=[16])
        >>> result = train(peers, data, teaching=teaching, sharpness=Sharpness(), progress=False)
        >>> result.predict_proba(inputs).shape, result.suspicion.shape
        (torch.Size([200, 2]), torch.Size([200]))
    """
    peers, world = Peers(model), join_world(device, precision)
    classes = None if classes is None else tuple(classes)
    read = Reader(world.device, input_dtype(peers), collate, workers, classes)
    progress = progress and not world.rank
    with world.running(), showing_progress(progress):
        rows = read.labelled(data, "data")
        settings = Settings(
            validation=None if validation is None else read.labelled(validation, "validation"),
            trusted_validation=trusted_validation,
            objective=objective,
            require=require,
            classes=classes,
            test=None if test is None else read.labelled(test, "test"),
            score=score,
            noise=noise,
            teaching=teaching,
            sharpness=sharpness,
            threat=threat,
            attack_steps=attack_steps,
            unlabelled=None if unlabelled is None else read.unlabelled(unlabelled, "unlabelled"),
            fixmatch=fixmatch,
            augment=as_augment(augment),
            balance=balance,
            loss=loss,
            optimizer=optimizer or adamw,
            scheduler=scheduler,
            epochs=epochs,
            batch_size=batch_size,
            accumulate=accumulate,
            patience=patience,
            average=average,
            clip=clip_norm,
            checkpoint=checkpoint,
            seed=seed,
            callback=callback,
        )
        trained = Run(peers, rows, settings, world).finish(log=progress)
        if not is_standalone():
            warn_if_at_chance(peers, rows, settings, world)
        return trained
