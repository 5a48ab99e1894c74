"""A look at the networks and the rows together, to refuse what cannot work before any training."""

import warnings

import torch
from torch import Tensor

from steadfit._arrays import even_batches
from steadfit._devices import is_gpu_full
from steadfit._errors import InputError, SteadfitWarning, listing
from steadfit.objectives.internal import Goal, bind_goal
from steadfit.teaching.internal import check_peer_count
from steadfit.training._checkpoint import crc32
from steadfit.training._data import Inputs, Rows, labels_of, map_tensors
from steadfit.training._peers import Peers, make_trainable
from steadfit.training._settings import Settings
from steadfit.training._world import World


def preflight(peers: Peers, data: Rows, settings: Settings, world: World) -> tuple[Tensor, Goal]:
    """Move the networks to the device, check them, and give the class sizes and the goal."""
    make_trainable(peers, world.device)
    world.reseed(settings.seed)  # Lazy layers get their weights in the first forward pass.
    (sample,) = data.batches([torch.arange(min(2, len(data)))])
    n_classes = _count_classes(peers, settings.augment.weak(sample.inputs), world, "data")
    peers.check(teaching_each_other=settings.teaching_each_other)
    data.check_classes(n_classes, "data")
    _check_sizes(peers, data, n_classes, settings, world)
    if settings.unlabelled is not None:
        (extra,) = settings.unlabelled.batches([torch.arange(1)])
        if map_tensors(Tensor.dim, extra.inputs) != map_tensors(Tensor.dim, sample.inputs):
            raise InputError("unlabelled must have the form of data's inputs, with no targets.")
    if settings.threat is not None:
        _check_attackable(peers, sample.inputs)
    if settings.balance == "csst" and data.targets.is_floating_point():
        raise InputError("balance='csst' needs one class a row. Pass targets.argmax(-1).")

    counts, objective = _counts(data, n_classes), settings.objective or "balanced_accuracy"
    classes = range(n_classes) if settings.classes is None else settings.classes
    if len(classes) != n_classes:
        raise InputError(
            f"The model has {n_classes} outputs, but there are {len(classes)} class names. Give "
            "one for each output."
        )
    if settings.validation is None:
        return counts, bind_goal(objective, None, classes, counts)
    if settings.test is not None:  # It is not read again until the run is over.
        (first,) = settings.test.batches([torch.arange(1)])
        _count_classes(peers, first.inputs, world, "test")
        settings.test.check_classes(n_classes, "test")
    settings.validation.check_classes(n_classes, "validation")
    held_out = _counts(settings.validation, n_classes)
    goal = bind_goal(objective, settings.require, classes, counts, prior=held_out)
    if settings.score is None:
        asked = settings.objective is not None or bool(goal.require) or settings.balance == "csst"
        _check_represented(goal, counts, held_out, needed=asked)
    return counts, goal


def _count_classes(peers: Peers, inputs: Inputs, world: World, name: str) -> int:
    try:
        with peers.evaluating(), world.autocast():
            return peers(inputs).shape[-1]
    except (RuntimeError, TypeError) as error:
        if is_gpu_full(error):
            raise
        seen = map_tensors(lambda part: f"{part.dtype} {tuple(part.shape)}", inputs)
        raise InputError(
            f"The model failed on the first rows of {name}, which are {seen}: {error}. Give it "
            "inputs of the type, shape and names that it takes."
        ) from error


def _counts(rows: Rows, n_classes: int) -> Tensor:
    return labels_of(rows.targets).bincount(rows.weights, n_classes).double()


def _check_sizes(
    peers: Peers, data: Rows, n_classes: int, settings: Settings, world: World
) -> None:
    teaching = settings.teaching
    if teaching is not None:
        check_peer_count(teaching, peers.count)
        if isinstance(teaching.forget, tuple) and len(teaching.forget) != n_classes:
            raise InputError(
                f"forget has {len(teaching.forget)} rates for {n_classes} classes. Give one rate, "
                "or one for each class."
            )
    world.check_same(crc32(data.targets), "as checksums of the targets. Give each the whole data")
    step = even_batches(data.active, settings.batch_size * settings.accumulate)[-1]
    if len(step) < world.size:
        raise InputError(
            f"A step of {len(step)} rows cannot be shared among {world.size} processes. "
            "batch_size counts the rows of all processes together: raise it."
        )


def _check_attackable(peers: Peers, inputs: object) -> None:
    if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
        seen = inputs.dtype if isinstance(inputs, Tensor) else f"a {type(inputs).__name__}"
        raise InputError(
            f"A threat moves the inputs along their gradient, so they must be one float tensor; "
            f"got {seen}. Tokens and categories cannot be attacked."
        )
    if not peers.stacked:
        return
    try:
        with peers.evaluating():
            shape = peers(inputs.expand(peers.count, *inputs.shape)).shape[:2]
    except (RuntimeError, InputError):
        shape = None
    if shape != (peers.count, len(inputs)):
        raise InputError(
            "Under a threat each peer gets its own inputs, so a stacked model must also take them "
            "in the shape (peers, batch, ...). Make it do so, or pass a list of models."
        )


def _check_represented(goal: Goal, counts: Tensor, held_out: Tensor, *, needed: bool) -> None:
    absent = [goal.classes[index] for index in ((held_out == 0) & (counts > 0)).nonzero()[:, 0]]
    problem = f"validation has no rows of the classes {listing(absent)}"
    if goal.margins(held_out.diag()).isnan().any() or (absent and needed):
        raise InputError(f"{problem}, so they cannot be trained for. Split the rows by class.")
    if absent:
        warnings.warn(
            f"{problem}, so the best epoch is chosen without regard to them.",
            SteadfitWarning,
            stacklevel=5,
        )
