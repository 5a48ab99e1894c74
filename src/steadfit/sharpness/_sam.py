"""The SAM optimiser: two passes around any torch optimiser."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from steadfit._errors import InputError, SteadfitWarning
from steadfit.sharpness._minimize import Batch, FirstPass, Step, as_inputs, cross_entropy, sweep
from steadfit.sharpness._passes import Passes
from steadfit.sharpness._replay import NOTHING, RandomState
from steadfit.sharpness._settings import NO_ASCENT_LOSS, NO_ROW_LOSSES, Sharpness


def _shared(owner: str, name: str) -> Any:
    """Make an attribute that lives on another object, which may replace it at any time."""
    return property(
        lambda self: getattr(getattr(self, owner), name),
        lambda self, value: setattr(getattr(self, owner), name, value),
    )


class SAM(Optimizer):
    """Sharpness-aware minimisation (Foret et al., 2021) and its variants, around any optimiser.

    A first pass finds the direction in which the loss rises fastest. A second pass takes the
    gradient a distance `rho` that way, with the same dropout masks and without touching the
    model's buffers. The base optimiser then steps from the original weights. A step whose
    gradient is not finite is skipped. Drive it with `step(closure)`, with `minimize`, or pass
    by pass with `unperturbed` and `perturbed`. Schedulers and hooks attach to it or to `base`.

    Args:
        base: The optimiser that makes the update. Its weight decay does not steer the ascent.
        model: The model, inside its DistributedDataParallel wrapper if it has one. If it has an
            integer `n_peers`, it is that many networks stacked along the first dimension of
            every parameter and of the output, and each is perturbed and clipped on its own.
        settings: The variant. Plain SAM by default.
        clip_norm: Clip the final gradient to this norm.
        seed: Seeds the choice of tensors under `perturb_share`, and the `weight_noise`.
        **options: Fields of `Sharpness`, such as `rho`, which override `settings`.

    Attributes:
        settings: The `Sharpness` in force. Assign another to follow a schedule of your own.
        steps: The number of updates made; skipped steps do not count.

    Examples:
        >>> model, x, y = nn.Linear(4, 3), torch.randn(8, 4), torch.randint(3, (8,))
        >>> opt = SAM(torch.optim.AdamW(model.parameters()), model, rho=0.05)
        >>> def closure():
        ...     opt.zero_grad()
        ...     loss = nn.functional.cross_entropy(model(x), y)
        ...     loss.backward()
        ...     return loss
        >>> bool(opt.step(closure) > opt.step(closure))
        True
    """

    param_groups = _shared("base", "param_groups")
    state = _shared("base", "state")
    defaults = _shared("base", "defaults")
    settings = _shared("_passes", "settings")
    steps = _shared("_passes", "steps")

    def __init__(
        self,
        base: Optimizer,
        model: nn.Module,
        settings: Sharpness | None = None,
        *,
        clip_norm: float | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        _check_arguments(base, model, settings, clip_norm)
        settings = Sharpness(**options) if settings is None else replace(settings, **options)
        # Optimizer.__init__ is not called: groups, state and hooks are all the base optimiser's.
        self.base, self.model, self.clip_norm = base, model, clip_norm
        self._passes = Passes(base, model, settings, seed)
        self._random: RandomState | None = None
        self._spent = self._mark()  # Gradients that were stepped with, or left by earlier training.

    def step(
        self,
        closure: Callable[[], Any] | None = None,
        ascent_closure: Callable[[], Any] | None = None,
    ) -> Any:
        """Make one update.

        Args:
            closure: Computes the loss of the whole batch, calls `backward` and returns the loss.
                It is called once per pass. Leave it out only after a `perturbed` block.
            ascent_closure: Takes its place in the first pass; with `bisam_loss` this is BiSAM.

        Returns:
            What the first pass's closure returned.
        """
        loss, passes = None, self._passes
        if closure is not None:
            with NOTHING if torch.is_grad_enabled() else torch.enable_grad():
                loss = self._run(closure, ascent_closure)
        elif passes.finished is None or ascent_closure is not None:
            raise InputError(
                "SAM needs two passes, and step() got no closure to make them. Call "
                "opt.step(closure), or opt.minimize(Batch(x, y)), or repeat the forward and "
                "backward pass inside `with opt.perturbed():` first. For Lightning and the "
                "Hugging Face Trainer, see steadfit.integrations."
            )
        if passes.settle(self.clip_norm):
            self.base.step()
            torch.clear_autocast_cache()  # A block around many steps would keep the old weights.
        self._spent = self._mark()
        return loss

    def minimize(
        self,
        *batches: Batch,
        loss: Callable[[Any, Tensor], Tensor] | None = None,
        forward: Callable[[Any], Any] | None = None,
        scaler: torch.amp.GradScaler | None = None,
    ) -> Step:
        """Make one whole update from data: clear the gradients, run all passes, clip and step.

        It minimises the weighted mean loss over all rows of all micro-batches and processes.

        Args:
            *batches: The micro-batches of this step.
            loss: Maps outputs and targets to one loss per row, shape `([peers,] batch)`.
                Cross-entropy by default.
            forward: Maps inputs to outputs; the model by default. Put `torch.autocast` here.
            scaler: Scales every pass, and is updated once.

        Returns:
            A record of the first pass's mean `loss` (one per stacked peer), its detached
            `outputs` (one per micro-batch), and whether the update was `skipped`.
        """
        steps_before = self.steps
        with NOTHING if torch.is_grad_enabled() else torch.enable_grad():
            mean, outputs = sweep(
                self._passes, batches, loss or cross_entropy, forward or self._forward, scaler
            )
        if scaler is None:
            self.step()
        else:
            scaler.step(self)
            scaler.update()
        return Step(mean, outputs, skipped=self.steps == steps_before)

    def first_pass(self, inputs: Any, *, forward: Callable[[Any], Any] | None = None) -> FirstPass:
        """Run a forward pass now, to look at its `outputs` before choosing a `Batch`'s weights.

        Given to that `Batch`, it is reused as the first pass. Under `torch.no_grad` it keeps no
        graph, and `minimize` repeats it with the same dropout masks and untouched buffers.
        """
        random = self._passes.random_state()
        with self._passes.replicas.local(), self._passes.first():
            return FirstPass((forward or self._forward)(inputs), random)

    @contextmanager
    def unperturbed(self) -> Iterator[None]:
        """Enclose the first pass, forward and backward.

        The next `perturbed` block then draws the same dropout masks, and DistributedDataParallel
        does not average this pass. Without it both still work, but neither of those holds.
        """
        self._random = self._passes.random_state()
        with self._passes.replicas.local(not self._passes.single), self._passes.first():
            yield

    @contextmanager
    def perturbed(self, *, more: bool = False) -> Iterator[bool]:
        """Enclose the second pass: move the weights along the present gradients, and back.

        Afterwards the gradients are those to step with, still scaled if a GradScaler scaled both
        passes; go on with `step()` or `scaler.step(opt)`.

        Args:
            more: Further micro-batches follow in this step, each with its own perturbation. The
                gradients are set aside until the last block.

        Yields:
            Whether the pass is needed. It is not between LookSAM's refreshes, at radius 0, or
            after a gradient that was not finite; making it anyway only wastes time.
        """
        if self.settings.row_share < 1:
            raise InputError(NO_ROW_LOSSES)
        random, self._random = self._random, None
        with (
            self._passes.second(more=more) as needed,
            NOTHING if random is None else random.replayed(),
        ):
            yield needed

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.base.zero_grad(set_to_none)
        self._passes.finished = None

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.base.add_param_group(param_group)

    def state_dict(self) -> dict[str, Any]:
        """Give the base optimiser's state, with SAM's own under "sharpness"."""
        return {**self.base.state_dict(), "sharpness": self._passes.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load SAM's state, or the base optimiser's alone to switch SAM on during a run."""
        base = dict(state_dict)
        own = base.pop("sharpness", {})
        self.base.load_state_dict(base)
        self._passes.load_state_dict(own)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_optimizer_"):  # Where torch's register_*_hook methods keep hooks.
            return getattr(self.base, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        # A scheduler shadows `step` with a wrapper that is bound to this very object.
        return {name: value for name, value in vars(self).items() if name != "step"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _forward(self, inputs: Any) -> Any:
        return self.model(as_inputs(inputs, self._passes.weights.parameters[0]))

    def _run(self, closure: Callable[[], Any], ascent_closure: Callable[[], Any] | None) -> Any:
        passes = self._passes
        settings = passes.settings
        if ascent_closure is not None and settings._projects:
            raise InputError(NO_ASCENT_LOSS)
        if ascent_closure is None and settings.ascent is not None:
            raise InputError(
                f"ascent={settings.ascent!r} needs the logits, which a closure hides. Pass an "
                "ascent_closure that uses bisam_loss, or call opt.minimize(Batch(x, y))."
            )
        if self._mark() != self._spent and any(g.any() for g in passes.weights.gradient().values()):
            warnings.warn(
                "step(closure) discards the gradients of backward passes made before it. Let the "
                "closure cover every micro-batch, or use opt.minimize; in Lightning, use "
                "steadfit.integrations.SharpnessCallback.",
                SteadfitWarning,
                stacklevel=4,
            )
        passes.reset()
        passes.weights.set_gradient({})
        if settings.row_share < 1 and not passes.single:
            raise InputError(NO_ROW_LOSSES)
        return passes.run(closure, ascent_closure)

    def _mark(self) -> tuple[int, int] | None:
        """Identify the gradients well enough to notice a later backward pass, keeping none."""
        for parameter in self._passes.weights.parameters:
            if (gradient := parameter.grad) is not None:
                return id(gradient), gradient._version
        return None


def _check_arguments(base: object, model: object, settings: object, clip_norm: Any) -> None:
    if not isinstance(base, Optimizer) or isinstance(base, SAM) or not isinstance(model, nn.Module):
        raise InputError(
            f"SAM takes a plain optimiser and the model, got {type(base).__name__} and "
            f"{type(model).__name__}. Write SAM(torch.optim.AdamW(model.parameters()), model)."
        )
    if not isinstance(settings, Sharpness | None):
        raise InputError(f"settings must be a Sharpness, got {settings!r}; name a radius as rho=.")
    if clip_norm is not None and not clip_norm > 0:
        raise InputError(f"clip_norm must be positive, got {clip_norm}; None turns clipping off.")
