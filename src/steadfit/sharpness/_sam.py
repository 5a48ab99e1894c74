"""The SAM optimiser: two passes around any torch optimiser."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from steadfit._errors import InputError, SteadfitWarning
from steadfit.sharpness import _minimize, _projections
from steadfit.sharpness._minimize import Batch, FirstPass, Step
from steadfit.sharpness._replay import Buffers, RandomState
from steadfit.sharpness._replicas import Replicas
from steadfit.sharpness._settings import NO_ASCENT_LOSS, Sharpness
from steadfit.sharpness._vectors import Gradient, accumulate_, norm, ratio, scale_
from steadfit.sharpness._weights import Weights


@dataclass
class _Pending:
    """What the passes of the step under way have gathered."""

    plain: Gradient = field(default_factory=dict)  # Sum of first passes, for GSAM and LookSAM.
    sharp: Gradient = field(default_factory=dict)  # Sum of second passes, between micro-batches.
    finite: bool = True


def _from_base(name: str) -> Any:
    """Share an attribute with the base optimiser, which replaces it when it loads a checkpoint."""
    return property(
        lambda self: getattr(self.base, name), lambda self, value: setattr(self.base, name, value)
    )


class SAM(Optimizer):
    """Sharpness-aware minimisation (Foret et al., 2021) and its variants, around any optimiser.

    A first pass finds the direction in which the loss rises fastest. A second pass takes the
    gradient a distance `rho` that way, with the same dropout masks and without touching the
    model's buffers. The base optimiser then steps from the original weights. A step whose
    gradient is not finite is skipped. Drive it with `step(closure)`, with `minimize`, or pass
    by pass with `unperturbed` and `perturbed`. Schedulers attach to it or to `base`.

    Args:
        base: The optimiser that makes the update. Its weight decay does not steer the ascent.
        model: The model, inside its DistributedDataParallel wrapper if it has one. If it has an
            integer `n_peers`, it is that many networks stacked along the first dimension of
            every parameter and of the output, and each is perturbed and clipped on its own.
        settings: The variant. Plain SAM by default.
        clip_norm: Clip the final gradient to this norm.
        seed: Seeds the choice of tensors under `perturb_share`.
        **options: Fields of `Sharpness`, such as `rho`, which override `settings`.

    Attributes:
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

    param_groups = _from_base("param_groups")
    state = _from_base("state")
    defaults = _from_base("defaults")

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
        self.base, self.clip_norm, self.seed = base, clip_norm, seed
        self.settings = Sharpness(**options) if settings is None else replace(settings, **options)
        self.steps = 0
        self._direction: Gradient = {}  # LookSAM's v, at unit length.
        self._attach(model)
        self._reset()
        # This sets up torch's step hooks; Optimizer.__init__ would also empty the shared groups.
        super().__setstate__({})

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
        loss = None
        if closure is not None:
            loss = self._run(closure, ascent_closure)
        elif self._final is None or ascent_closure is not None:
            raise InputError(
                "SAM needs two passes, and step() got no closure to make them. Call "
                "opt.step(closure), or opt.minimize(Batch(x, y)), or repeat the forward and "
                "backward pass inside `with opt.perturbed():` first. For Lightning and the "
                "Hugging Face Trainer, see steadfit.integrations."
            )
        self._descend()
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
        return _minimize.minimize(self, batches, loss, forward or self.model, scaler)

    def first_pass(self, inputs: Any, *, forward: Callable[[Any], Any] | None = None) -> FirstPass:
        """Run a forward pass now, to look at its `outputs` before choosing a `Batch`'s weights.

        Given to that `Batch`, it is reused as the first pass. Under `torch.no_grad` it keeps no
        graph, and `minimize` repeats it with the same dropout masks and untouched buffers.
        """
        random = self._random_state()
        with self._replicas.local():
            return FirstPass((forward or self.model)(inputs), random)

    @contextmanager
    def unperturbed(self) -> Iterator[None]:
        """Enclose the first pass, forward and backward.

        The next `perturbed` block then draws the same dropout masks, and DistributedDataParallel
        does not average this pass. Without it both still work, but neither of those holds.
        """
        self._random = None if self._single_pass else self._random_state()
        with self._replicas.local(not self._single_pass):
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
            raise InputError(
                "row_share (ESAM) chooses rows by their losses, which SAM sees only through "
                "opt.minimize(Batch(x, y)) or steadfit.train. Use those, or leave it out."
            )
        with self._second_pass(more) as needed:
            yield needed

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.base.zero_grad(set_to_none)
        self._final = None

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.base.add_param_group(param_group)
        self._attach(self.model)

    def state_dict(self) -> dict[str, Any]:
        """Give the base optimiser's state, with SAM's own under "sharpness"."""
        own = {"steps": self.steps, "seed": self.seed, "direction": dict(self._direction)}
        return {**self.base.state_dict(), "sharpness": own}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load SAM's state, or the base optimiser's alone to switch SAM on in a run."""
        base = dict(state_dict)
        own = base.pop("sharpness", {"steps": 0, "seed": self.seed, "direction": {}})
        self.base.load_state_dict(base)
        self.steps, self.seed = own["steps"], own["seed"]
        self._direction = {
            index: tensor.to(self._weights.parameters[index].device)
            for index, tensor in own["direction"].items()
        }
        self._reset()

    def __getstate__(self) -> dict[str, Any]:
        names = ("base", "model", "settings", "clip_norm", "seed", "steps", "_direction")
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._attach(self.model)
        self._reset()

    def _attach(self, model: nn.Module) -> None:
        self.model = model
        self._replicas = Replicas(model)
        self._weights = Weights(self.base, self._replicas.module)
        self._buffers = Buffers(model)
        self._n_groups = len(self.param_groups)
        if len(self.settings._radii) not in (1, self._weights.n_peers):
            raise InputError(
                f"rho has {len(self.settings._radii)} radii, but the model has n_peers="
                f"{self._weights.n_peers}. Give one radius, or one for each stacked peer."
            )

    def _reset(self) -> None:
        self._pending = _Pending()
        self._random: RandomState | None = None
        self._final: Gradient | None = None  # The finished gradient, until it is stepped with.
        self._next_direction = self._direction
        self._spent: tuple[int, int, int] | None = None

    def _random_state(self) -> RandomState:
        return RandomState(self._weights.accelerators())

    @property
    def _single_pass(self) -> bool:
        return self.steps % self.settings.every > 0 or not any(self.settings._radii)

    def _radii(self) -> list[float]:
        """Give each peer's radius for this step."""
        settings, radii = self.settings, list(self.settings._radii)
        if settings.rho_min is not None:
            group = self.param_groups[0]
            peak = group.get("max_lr", group.get("initial_lr", group["lr"]))
            level = min(1.0, ratio(float(group["lr"]), float(peak)))
            radii = [settings.rho_min + (rho - settings.rho_min) * level for rho in radii]
        radii = [rho / settings.perturb_share for rho in radii]
        return radii * self._weights.n_peers if len(radii) == 1 else radii

    def _chosen(self) -> list[int]:
        return self._weights.chosen(self.settings.perturb_share, f"{self.seed}/{self.steps}")

    def _run(self, closure: Callable[[], Any], ascent_closure: Callable[[], Any] | None) -> Any:
        if ascent_closure is not None and self.settings._projects:
            raise InputError(NO_ASCENT_LOSS)
        if ascent_closure is None and self.settings.ascent is not None:
            raise InputError(
                f"ascent={self.settings.ascent!r} needs the logits, which a closure hides. Pass an "
                "ascent_closure that uses bisam_loss, or call opt.minimize(Batch(x, y))."
            )
        found = self._weights.gradient()
        if found and _mark(found) != self._spent and any(g.any() for g in found.values()):
            warnings.warn(
                "step(closure) discards the gradients of backward passes made before it. Let the "
                "closure cover every micro-batch, or use opt.minimize; in Lightning, use "
                "steadfit.integrations.SharpnessCallback.",
                SteadfitWarning,
                stacklevel=4,
            )
        if found:
            found.clear()
            self._weights.set_gradient({})
        self._reset()
        with torch.enable_grad():
            with self.unperturbed():
                loss = closure() if self._single_pass else (ascent_closure or closure)()
            with self.perturbed() as needed:
                if needed:
                    closure()
        return loss

    @contextmanager
    def _second_pass(self, more: bool) -> Iterator[bool]:
        weights, pending, random = self._weights, self._pending, self._random
        if len(self.param_groups) != self._n_groups:  # A group was added to the base directly.
            self._attach(self.model)
            weights = self._weights
        first = self._first_gradient()
        self._reset()  # If the block raises, the whole step is abandoned.

        if self._single_pass:
            needed = False
        else:
            if self.settings.scope == "global":
                first = self._replicas.mean_gradient(first, weights.parameters)
            ascent = self._ascent(first)
            pending.finite = pending.finite and ascent.finite
            needed = pending.finite if more else self._replicas.all_agree(pending.finite)

        if needed:
            if self.settings._projects:
                accumulate_(pending.plain, first)
            first.clear()
        weights.set_gradient(pending.sharp if needed else {})
        with (
            ascent.applied() if needed else nullcontext(),
            self._buffers.held(),
            nullcontext() if random is None else random.replayed(),
            self._replicas.local(more),
        ):
            yield needed

        if needed:
            pending.sharp = weights.gradient()
            self._finish_sharp(pending, more)
        else:
            self._finish_plain(first, more)
        if more:
            self._pending = pending

    def _first_gradient(self) -> Gradient:
        gradient = self._weights.gradient()
        if not gradient:
            raise InputError(
                "No parameter has a gradient after SAM's first pass. Call backward() on the loss "
                "first (inside the closure, if you pass one), and check that not all are frozen."
            )
        if self._final and any(gradient.get(i) is g for i, g in self._final.items()):
            raise InputError(
                "The last perturbed pass's gradients are still there and would bend this "
                "perturbation. To accumulate, use opt.perturbed(more=True) for all but the last "
                "micro-batch; otherwise call opt.step() and opt.zero_grad() in between."
            )
        return gradient

    def _ascent(self, gradient: Gradient) -> Any:
        if self.settings.perturb_share < 1:
            gradient = {index: gradient[index] for index in self._chosen() if index in gradient}
        return self._weights.ascent(gradient, self._radii(), self.settings)

    def _finish_sharp(self, pending: _Pending, more: bool) -> None:
        if not pending.sharp:
            raise InputError(
                "No parameter has a gradient after SAM's second pass. Repeat the forward and the "
                "backward pass inside `with opt.perturbed():`."
            )
        if more:
            self._weights.set_gradient({})
            return
        settings, n_peers = self.settings, self._weights.n_peers
        if settings._projects:
            plain = self._replicas.mean_gradient(pending.plain, self._weights.parameters)
            if settings.gap_weight > 0:
                _projections.shrink_gap_(pending.sharp, plain, settings.gap_weight, n_peers)
            else:
                self._next_direction = _projections.sharpness_direction(
                    pending.sharp, plain, n_peers
                )
        self._final = pending.sharp

    def _finish_plain(self, gradient: Gradient, more: bool) -> None:
        if not self._single_pass:
            # Spoiling it in every process makes each one's GradScaler skip and back off alike.
            scale_(list(gradient.values()), [math.nan])
        elif not more:
            _projections.reuse_direction_(
                gradient, self._direction, self.settings.reuse_weight, self._weights.n_peers
            )
        self._weights.set_gradient(gradient)
        self._final = None if more else gradient

    def _descend(self) -> None:
        direction, gradient = self._next_direction, self._weights.gradient()
        tensors = list(gradient.values())
        lengths = norm(tensors, self._weights.n_peers)
        if math.isfinite(sum(lengths)):
            if self.clip_norm is not None and max(lengths) > self.clip_norm:
                scale_(tensors, [min(1.0, self.clip_norm / (size + 1e-6)) for size in lengths])
            self.base.step()
            self.steps += 1
            self._direction = direction
        else:
            warnings.warn(
                "SAM skipped a step because its gradient was not finite. Check the inputs for "
                "NaN, or lower the learning rate or rho.",
                SteadfitWarning,
                stacklevel=4,
            )
        self._reset()
        self._spent = _mark(gradient) if gradient else None


def _mark(gradient: Gradient) -> tuple[int, int, int]:
    """Identify a gradient well enough to notice a later backward pass, without keeping it."""
    index, tensor = next(iter(gradient.items()))
    return index, id(tensor), tensor._version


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
