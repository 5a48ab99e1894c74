"""One whole step from data: micro-batches, row weights, loss scaling and ESAM's choice of rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from steadfit._arrays import as_floats, as_labels, as_tensor
from steadfit._errors import InputError
from steadfit.sharpness._bisam import IGNORE_INDEX, ascent_losses, nonzero, widened
from steadfit.sharpness._passes import Passes
from steadfit.sharpness._replay import RandomState


class FirstPass(NamedTuple):
    """A forward pass that was already made, and the random state that it started from."""

    outputs: Any
    random: RandomState


@dataclass(frozen=True)
class Batch:
    """One micro-batch for `SAM.minimize`. Arrays become tensors of the model's type and device.

    Args:
        inputs: What the model takes: a tensor, or a tuple or dict of tensors.
        targets: Class indices, shape `([peers,] batch)`, where -100 marks a row to ignore; or
            floats, such as probabilities of shape `([peers,] batch, classes)`.
        weights: How much each row counts, shape `([peers,] batch)`. A mask selects rows.
        first: The result of `SAM.first_pass` on these inputs, to reuse.
    """

    inputs: Any
    targets: Tensor
    _: KW_ONLY
    weights: Tensor | None = None
    first: FirstPass | None = None


class Step(NamedTuple):
    """What `SAM.minimize` saw in the first pass, and whether it skipped the update."""

    loss: Tensor
    outputs: list[Any]
    skipped: bool


def sweep(
    passes: Passes,
    batches: Sequence[Batch],
    loss: Callable[[Any, Tensor], Tensor],
    forward: Callable[[Any], Any],
    scaler: torch.amp.GradScaler | None,
) -> tuple[Tensor, list[Any]]:
    """Make every pass of one step, and give the first one's mean loss and outputs."""
    if not batches or not all(isinstance(batch, Batch) for batch in batches):
        raise InputError("minimize takes one or more batches, as in opt.minimize(Batch(x, y)).")
    batches = [_in_tensors(batch, passes.weights.parameters[0]) for batch in batches]
    passes.reset()
    passes.weights.set_gradient({})
    passes.loss_scale = scaler.get_scale() if scaler and passes.is_noisy else 1.0
    if loss is cross_entropy and scaler is None and _needs_only_the_mean(passes, batches):
        return passes.run(partial(_mean_pass, batches[0], forward))
    parts = [
        _Part(passes, batch, shares, loss, forward, scaler)
        for batch, shares in zip(batches, _shares(passes, batches), strict=True)
    ]
    if passes.single:
        for part in parts:
            part.first(reuse=True, sync=part is parts[-1])
        passes.finish_single()
    else:
        groups = [[part] for part in parts] if passes.settings.scope == "micro_batch" else [parts]
        for group in groups:
            with passes.first():
                for part in group:
                    # Moving the weights spoils the graphs that were made before.
                    part.first(reuse=group is groups[0] and not passes.is_noisy, sync=False)
            with passes.second(more=group is not groups[-1]) as needed:
                for part in group if needed else ():
                    with passes.replicas.local(part is not parts[-1]):
                        part.second()
    return reduce(add, [part.mean for part in parts]), [part.outputs for part in parts]


def as_inputs(inputs: Any, like: Tensor) -> Any:
    """Make a tensor of an array or a frame. Anything else may be just what the model takes."""
    return as_tensor(inputs, "inputs", like=like) if hasattr(inputs, "__array__") else inputs


def _in_tensors(batch: Batch, like: Tensor) -> Batch:
    if isinstance(batch.targets, Tensor) and isinstance(batch.weights, Tensor | None):
        return batch
    weights = None if batch.weights is None else as_floats(batch.weights, "weights", like=like)
    return replace(batch, targets=as_labels(batch.targets, "targets", like=like), weights=weights)


def _needs_only_the_mean(passes: Passes, batches: Sequence[Batch]) -> bool:
    """Tell whether a step can do without each row's loss and share, which slow a small model."""
    batch, settings, targets = batches[0], passes.settings, batches[0].targets
    if len(batches) > 1 or not passes.replicas.alone or passes.weights.stacked:
        return False
    if settings.ascent is not None or settings.row_share < 1 or settings.perturb_share < 1:
        return False
    if batch.weights is not None or batch.first is not None or targets.is_floating_point():
        return False
    # If every row is ignored, the mean is NaN. To look on an accelerator would mean waiting for it.
    return targets.is_cpu and targets.ndim == 1 and max(targets.tolist(), default=-1) >= 0


def _mean_pass(batch: Batch, forward: Callable[[Any], Any]) -> tuple[Tensor, list[Any]]:
    logits = forward(batch.inputs)
    if logits.ndim != 2 or logits.shape[1] == 1:
        _check_losses(cross_entropy(logits, batch.targets), batch.targets.shape)  # It says why.
    mean = F.cross_entropy(widened(logits), batch.targets, ignore_index=IGNORE_INDEX)
    mean.backward()
    return mean.detach(), [logits.detach()]


def _check_losses(losses: Tensor, expected: Sequence[int]) -> None:
    if losses.shape != expected:
        raise InputError(
            f"loss must return one value per row, shape {[*expected]}, but returned shape "
            f'{[*losses.shape]}. Use reduction="none", and average any further dimensions.'
        )


@dataclass
class _Part:
    """The passes over one micro-batch."""

    passes: Passes
    batch: Batch
    shares: Tensor  # Each row's part in the step's mean loss.
    loss: Callable[[Any, Tensor], Tensor]
    forward: Callable[[Any], Any]
    scaler: torch.amp.GradScaler | None

    def first(self, *, reuse: bool, sync: bool) -> None:
        passes, made = self.passes, self.batch.first
        self.random = passes.random_state() if made is None else made.random
        if made is None:
            with passes.replicas.local(not sync):
                self._climb(self.forward(self.batch.inputs))
        elif reuse and getattr(made.outputs, "requires_grad", False):
            self._climb(made.outputs)
            if sync:  # That forward pass was local, so its backward pass averaged nothing.
                weights = passes.weights
                mean = passes.replicas.mean_gradient(weights.gradient(), weights.parameters)
                weights.set_gradient(mean)
        else:
            torch.clear_autocast_cache()  # Casts made without a graph must not be reused.
            with passes.buffers.held(), self.random.replayed(), passes.replicas.local(not sync):
                self._climb(self.forward(self.batch.inputs))

    def second(self) -> None:
        inputs, targets, shares = self.batch.inputs, self.batch.targets, self.shares
        # Stacked peers each choose other rows, so for them ESAM masks rows and saves no time.
        choose, stacked = self.passes.settings.row_share < 1, self.passes.weights.stacked
        with self.random.replayed():
            if choose and not stacked:
                with torch.no_grad(), self.random.replayed(), self.passes.replicas.local():
                    kept = self._sharpest(self._losses(self.forward(inputs), targets))
                # A cast that autocast cached under no_grad would cut the weights off the graph.
                torch.clear_autocast_cache()
                # BatchNorm cannot take a single row; then the weights alone do the choosing.
                rows = kept.nonzero()[:, 0] if kept.count_nonzero() > 1 else slice(None)
                inputs, targets, shares = _map(lambda t: t[rows], (inputs, targets, kept))
            losses = self.loss(self.forward(inputs), targets)
            self._backward(
                losses, self._sharpest(losses.detach()) if choose and stacked else shares
            )

    def _climb(self, outputs: Any) -> None:
        passes, targets, settings = self.passes, self.batch.targets, self.passes.settings
        self.outputs = _map(Tensor.detach, outputs)
        if settings.ascent is None or passes.single:
            climbed = self._losses(outputs, targets)
            self.losses = climbed.detach()
        else:
            with torch.no_grad():
                self.losses = self._losses(outputs, targets)
            climbed = ascent_losses(outputs, targets, self.shares, settings.ascent)
        self.mean = (self.losses * self.shares).sum(-1)
        wanted = None
        if settings.perturb_share < 1 and not (settings._projects or passes.single):
            wanted = [passes.weights.parameters[index] for index in passes.chosen()] or None
        self._backward(climbed, self.shares, wanted)

    def _losses(self, outputs: Any, targets: Tensor) -> Tensor:
        losses, weights = self.loss(outputs, targets), self.passes.weights
        _check_losses(losses, (*[weights.n_peers] * weights.stacked, self.shares.shape[-1]))
        return losses

    def _backward(self, losses: Tensor, shares: Tensor, wanted: list[Tensor] | None = None) -> None:
        shares = shares if self.scaler is None else self.scaler.scale(shares)
        shares = shares if shares.ndim == losses.ndim else shares.expand_as(losses)
        torch.autograd.backward((losses,), (shares,), inputs=wanted)

    def _sharpest(self, perturbed: Tensor) -> Tensor:
        """Move all the weight onto the rows whose loss rose most (ESAM's data selection)."""
        shares = self.shares.expand_as(perturbed)
        counted = shares != 0
        rise = (perturbed - self.losses).masked_fill(~counted, -torch.inf)
        ranks = rise.argsort(dim=-1, descending=True, stable=True).argsort(-1)
        quota = counted.sum(-1, keepdim=True) * self.passes.settings.row_share
        kept = shares * (ranks < (quota * (1 + 1e-6)).floor().clamp(min=1))  # 0.29 * 100 < 29.
        return kept * (shares.sum(-1, keepdim=True) / nonzero(kept.sum(-1, keepdim=True)))


def _shares(passes: Passes, batches: Sequence[Batch]) -> list[Tensor]:
    """Scale the row weights so that each peer's sum to 1, on average over the processes."""
    dtype = torch.promote_types(passes.weights.parameters[0].dtype, torch.float32)
    weights = [_row_weights(batch, passes.weights.stacked).to(dtype) for batch in batches]
    total = weights[0].sum(-1, keepdim=True)
    for other in weights[1:]:
        total = total + other.sum(-1, keepdim=True)
    total = nonzero(passes.replicas.mean(total))
    return [part / total for part in weights]


def _row_weights(batch: Batch, stacked: bool) -> Tensor:
    targets, weights = batch.targets, batch.weights
    if not targets.is_floating_point() and targets.ndim <= 1 + stacked:
        valid = targets != IGNORE_INDEX
    else:
        n_rows = targets.shape[1 if stacked and targets.ndim > 2 else 0]
        valid = targets.new_ones(n_rows, dtype=torch.bool)
    if weights is None:
        return valid
    if weights.shape[-1:] != valid.shape[-1:] or weights.ndim > 1 + stacked:
        raise InputError(
            f"weights needs one entry for each of {valid.shape[-1]} rows, got shape "
            f"{[*weights.shape]}. For class weights, pass class_weights[targets]."
        )
    return weights.detach() * valid


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    logits = widened(logits)
    if logits.ndim < 2 or logits.shape[-1] == 1:
        raise InputError(
            f"Cross-entropy needs a logit per class, got shape {[*logits.shape]}. For one logit, "
            "pass a loss built on binary_cross_entropy_with_logits."
        )
    if targets.is_floating_point():
        return -(targets * logits.log_softmax(-1)).sum(-1)
    if logits.ndim == 2:
        return F.cross_entropy(logits, targets, reduction="none")
    rows = logits.shape[:-1]
    flat = F.cross_entropy(logits.flatten(0, -2), targets.expand(rows).flatten(), reduction="none")
    return flat.view(rows)


def _map(function: Callable[[Tensor], Tensor], nest: Any) -> Any:
    """Apply `function` to every tensor in a nest of tuples, lists and dicts."""
    if isinstance(nest, Tensor):
        return function(nest)
    if isinstance(nest, Mapping):
        return {key: _map(function, value) for key, value in nest.items()}
    if isinstance(nest, tuple | list):
        items = [_map(function, item) for item in nest]
        return getattr(nest, "_make", type(nest))(items)
    return nest
