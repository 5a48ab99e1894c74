"""Querying a model without leaving a trace on it, and remembering the worst point seen."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from steadfit._arrays import Array, as_labels, as_tensor, moved
from steadfit._errors import InputError
from steadfit.attacks._losses import Loss, lead
from steadfit.attacks._region import Region
from steadfit.geometry.internal import check_targets

Model = Callable[[Tensor], Tensor]


@contextmanager
def attacking(model: Model) -> Iterator[None]:
    """Turn gradients on and put a module in eval mode; then give each part its own mode back."""
    modules = _modules(model)
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for module in modules:
            stack.callback(setattr, module, "training", module.training)
            module.training = False
        if any(isinstance(module, nn.RNNBase) for module in modules):
            # cuDNN refuses to differentiate a recurrent layer in eval mode.
            stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
        yield


def as_inputs(inputs: Array, model: Model, *, move: bool = True) -> Tensor:
    """Give an array the type and device of the model's weights; for a function, torch's default."""
    if isinstance(inputs, Tensor):
        return inputs
    weights = (p for module in _modules(model) for p in module.parameters(recurse=False))
    like = next((p for p in weights if p.is_floating_point()), torch.empty(0))
    return as_tensor(inputs, "inputs", like=like if move else torch.empty(0, dtype=like.dtype))


def _modules(model: Model) -> list[nn.Module]:
    owner = getattr(model, "__self__", model)  # A method of a module stands for the module.
    return list(owner.modules()) if isinstance(owner, nn.Module) else []


def class_logits(model: Model, inputs: Tensor) -> Tensor:
    """Call the model for shape (rows, classes); a single logit z becomes (0, z)."""
    logits = model(inputs)
    if not isinstance(logits, Tensor) or logits.ndim > 2 or logits.shape[:1] != inputs.shape[:1]:
        seen = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits)
        raise InputError(
            f"The model must return a tensor of logits, shape ({len(inputs)}, classes) or "
            f"({len(inputs)},); got {seen}. Wrap it in a module that does."
        )
    logits = moved(logits.to(torch.promote_types(logits.dtype, torch.float32)), inputs.device)
    logits = logits[:, None] if logits.ndim == 1 else logits
    return logits if logits.shape[1] > 1 else nn.functional.pad(logits, (1, 0))


def check_count(name: str, count: int, *, least: int = 1) -> None:
    """Raise unless `count` is a whole number of at least `least`."""
    if not hasattr(count, "__index__") or count < least:
        raise InputError(f"{name} must be a whole number, {least} or more; got {count!r}.")


class Search:
    """The points of a region that an attack has tried, of which each row keeps its worst.

    A misclassified point beats one that is not; after that, the higher loss wins.
    """

    def __init__(self, model: Model, region: Region, targets: Array, loss: Loss) -> None:
        self.model, self.region, self.loss = model, region, loss
        # A copy, because autograd cannot save a tensor that was made in inference mode.
        self.targets = moved(as_labels(targets, "targets"), region.origin.device).clone()
        self.checked = False
        self.worst = region.centre()
        self.worst_loss = region.origin.new_full((len(self.worst),), -torch.inf)
        self.fooled = torch.zeros_like(self.worst_loss, dtype=torch.bool)

    def visit(self, change: Tensor) -> None:
        """Try a point from which no further step is taken."""
        with torch.no_grad():
            self._losses(change, self.region.inputs_at(change))

    def slope(self, change: Tensor) -> tuple[Tensor, Tensor]:
        """Try a point; give each row's loss there, and its gradient with respect to the change."""
        inputs = self.region.inputs_at(change).requires_grad_()
        losses, gradient = self._losses(change, inputs), None
        if losses.requires_grad:
            (gradient,) = torch.autograd.grad(losses.sum(), inputs, allow_unused=True)
        if gradient is None:
            raise InputError(
                "The model's output has no gradient with respect to its inputs, so it cannot be "
                "attacked. Remove any no_grad, detach or NumPy step between the two."
            )
        return losses.detach(), (gradient.flatten(1) * self.region.radius).nan_to_num(0)

    def result(self) -> Tensor:
        """Give the worst inputs seen."""
        return self.region.inputs_at(self.worst)

    def _losses(self, change: Tensor, inputs: Tensor) -> Tensor:
        logits = class_logits(self.model, inputs)
        if not self.checked:
            check_targets(self.targets, *logits.shape)
            self.targets, self.checked = self.targets.long(), True
        losses = self.loss(logits, self.targets)
        if losses.shape != self.targets.shape:
            raise InputError(
                f"loss must give one value per row, got shape {tuple(losses.shape)}. Use "
                "reduction='none'."
            )
        fooled = lead(logits.detach(), self.targets) >= 0
        worse = torch.where(fooled == self.fooled, losses > self.worst_loss, fooled)
        self.worst = torch.where(worse[:, None], change, self.worst)
        self.worst_loss = torch.where(worse, losses.detach(), self.worst_loss)
        self.fooled |= fooled
        return losses
