"""What both integrations share.

The framework keeps its loop and its optimiser, and its own pass is SAM's first. We repeat that
pass at the perturbed weights and leave the result in the gradients, so step counts, clipping,
loss scaling, schedulers and checkpoints need no change.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from steadfit._errors import InputError
from steadfit.sharpness import SAM, Sharpness
from steadfit.sharpness.internal import NO_ROW_LOSSES, Passes, RandomState


class SecondPass:
    """Remembers a step's micro-batches, and repeats them when their first pass is complete."""

    def __init__(self, base: Optimizer, model: nn.Module, settings: Sharpness) -> None:
        if isinstance(base, SAM):
            raise InputError(
                "The optimiser is already a SAM, so it would be applied twice. Give the framework "
                "the plain optimiser."
            )
        self.passes = Passes(base, model, settings, seed=0)
        self._first = ExitStack()  # Holds R-SAM's noise until the backward pass is over.
        self._repeats: list[tuple[RandomState, Callable[[], object]]] = []

    @property
    def wants_ascent_loss(self) -> bool:
        return self.passes.settings.ascent is not None and not self.passes.single

    @contextmanager
    def first(self, repeat: Callable[[], object]) -> Iterator[None]:
        """Enclose a micro-batch's forward pass; `repeat` makes it again, with its backward pass."""
        self._repeats.append((self.passes.random_state(), repeat))
        with ExitStack() as noisy, self.passes.replicas.local(not self.passes.single):
            noisy.enter_context(self.passes.first())
            yield
            self._first = noisy.pop_all()

    def end_first(self) -> None:
        """Put the weights back, if the first pass has moved them."""
        self._first.close()

    def forget_last(self) -> bool:
        """Drop a micro-batch that gave no loss, and tell whether earlier ones are waiting."""
        self.end_first()
        self._repeats.pop()
        return bool(self._repeats)

    def after_backward(self, *, last: bool, scaler: Any) -> None:
        """Make the second pass if it is due. `scaler` is the GradScaler, or None."""
        self.end_first()
        passes, scaled = self.passes, scaler is not None
        passes.loss_scale = scaler.get_scale() if scaled and passes.is_noisy else 1.0
        if not last and passes.settings.scope != "micro_batch":
            return
        repeats, self._repeats = self._repeats, []
        with passes.second(more=not last) as needed:
            for position, (random, repeat) in enumerate(repeats if needed else (), start=1):
                with random.replayed(), passes.replicas.local(position < len(repeats)):
                    repeat()
        # A scaler must see a bad gradient to back off. Otherwise, optimisers skip absent ones.
        if last and not passes.settle(warn=not scaled) and not scaled:
            passes.weights.set_gradient({})


def checked(sharpness: Sharpness | None) -> Sharpness:
    sharpness = Sharpness() if sharpness is None else sharpness
    if not isinstance(sharpness, Sharpness):
        raise InputError(f"sharpness must be like Sharpness(rho=0.05), got {sharpness!r}.")
    if sharpness.row_share < 1:
        raise InputError(NO_ROW_LOSSES)
    return sharpness


def with_gradient_of(ascent: Tensor, loss: Tensor) -> Tensor:
    """Give a tensor that reads as the training loss but back-propagates the ascent loss."""
    return loss.detach() + (ascent - ascent.detach())


def spare(batch: Any) -> Any:
    """Copy a batch's container, because training steps often pop its labels."""
    return copy.copy(batch) if isinstance(batch, Mapping | list) else batch


@contextmanager
def shadowed(owner: object, name: str, method: Callable[..., Any]) -> Iterator[None]:
    """Replace a method on one object, whichever subclass defined it."""
    attributes = vars(owner)
    previous = attributes.get(name)
    attributes[name] = method
    try:
        yield
    finally:
        del attributes[name]
        if previous is not None:
            attributes[name] = previous
