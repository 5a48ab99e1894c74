"""The state machine of a sharpness-aware step: from a first gradient to the one to step with.

It never updates the weights, so that it serves `SAM` and a framework's own optimiser alike.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.optim import Optimizer

from steadfit._errors import InputError, SteadfitWarning
from steadfit.sharpness._projections import reuse_direction_, sharpness_direction, shrink_gap_
from steadfit.sharpness._replay import NOTHING, Buffers, RandomState
from steadfit.sharpness._replicas import Replicas
from steadfit.sharpness._settings import Sharpness
from steadfit.sharpness._vectors import Gradient, accumulate_, norm, ratio, scale_
from steadfit.sharpness._weights import Ascent, Weights


@dataclass(slots=True)
class _Sums:
    """What earlier micro-batches of the step under way have contributed."""

    plain: Gradient  # First passes, for GSAM and LookSAM.
    sharp: Gradient  # Second passes.
    finite: bool = True


class Passes:
    """After a first backward pass, enclose the next in `second`; then `settle` the gradient."""

    def __init__(self, base: Optimizer, model: nn.Module, settings: Sharpness, seed: int) -> None:
        self.base, self.settings, self.seed = base, settings, seed
        self.steps = 0
        self.loss_scale = 1.0  # A GradScaler's, where R-SAM must know the gradient's real length.
        self._direction: Gradient = {}  # LookSAM's v, at unit length.
        self.attach(model)
        self.reset()

    def attach(self, model: nn.Module) -> None:
        self.model = model
        self.replicas = Replicas(model)
        self.weights = Weights(self.base, self.replicas.module)
        self.buffers = Buffers(model)
        if len(self.settings._radii) not in (1, self.weights.n_peers):
            raise InputError(
                f"rho has {len(self.settings._radii)} radii, but the model has n_peers="
                f"{self.weights.n_peers}. Give one radius, or one for each stacked peer."
            )

    def reset(self) -> None:
        """Forget the step under way, and notice parameters that the optimiser has gained."""
        self.finished: Gradient | None = None  # The gradient to step with, until it is settled.
        self._sums: _Sums | None = None
        self._noise: Gradient | None = None
        self._seen_finite = False  # Spares `settle` a look at the gradient.
        self._next_direction = self._direction
        if self.weights.outdated(self.base):
            self.attach(self.model)

    @property
    def single(self) -> bool:
        """Tell whether this step makes do with one pass."""
        return self.steps % self.settings.every > 0 or not any(self.settings._radii)

    def random_state(self) -> RandomState:
        return RandomState(self.weights.accelerators())

    def chosen(self) -> list[int]:
        """Give the positions of the tensors that ESAM perturbs in this step."""
        return self.weights.chosen(self.settings.perturb_share, f"{self.seed}/{self.steps}")

    @property
    def is_noisy(self) -> bool:
        """Tell whether this step's first pass is made at R-SAM's noisy weights."""
        return self.settings.weight_noise > 0 and not self.single

    def first(self) -> AbstractContextManager:
        """Enclose the first pass of one or all micro-batches, forward and backward."""
        if not self.is_noisy:
            return NOTHING
        if self.weights.stacked:
            raise InputError(
                "weight_noise (R-SAM) cannot tell a stacked model's output units. Pass the peers "
                "as a list of ordinary networks."
            )
        if self._noise is None:
            self._noise = self.weights.noise(
                self.settings.weight_noise, f"{self.seed}/{self.steps}"
            )
        return self.weights.shifted(self._noise)

    @contextmanager
    def second(self, *, more: bool) -> Iterator[bool]:
        """Do the work of `SAM.perturbed`, except for replaying random draws."""
        sums, first, ascent = self._start_second(more)
        with ascent or NOTHING, self.buffers.held(), self.replicas.local(more):
            yield ascent is not None
        self._end_second(sums, first, ascent, more)

    def run(self, closure: Callable[[], Any], ascent: Callable[[], Any] | None = None) -> Any:
        """Make all passes of a step, and give what the first returned. `ascent` makes that one."""
        if self.single:
            found = closure()
            self.finish_single()
            return found
        random = self.random_state()
        with self.replicas.local(), self.first():
            found = (ascent or closure)()
        self._repeat(closure, random)
        return found

    def _repeat(self, closure: Callable[[], object], random: RandomState) -> None:
        """Make a step's only second pass. On a small model `second`'s generator would show."""
        sums, first, ascent = self._start_second(False)
        if ascent is not None:
            with ascent, self.buffers.held(), random.replayed():
                closure()
        self._end_second(sums, first, ascent, False)

    def finish_single(self) -> None:
        """Stand in for `second` in a `single` step whose caller makes no second pass."""
        self._seen_finite = self._finish_plain(self._first_gradient(None))

    def settle(self, clip_norm: float | None = None, *, warn: bool = True) -> bool:
        """Clip the finished gradient and count the step, or return False if it is not finite."""
        if clip_norm is not None:
            finite = self._clip(clip_norm)
        else:
            finite = self._seen_finite or self.weights.has_finite_gradient()
        if finite:
            self.steps += 1
            self._direction = self._next_direction
        elif warn:
            warnings.warn(
                "A step was skipped because its gradient was not finite. Check the inputs for "
                f"NaN, or lower the learning rate{'' if self.single else ' or rho'}.",
                SteadfitWarning,
                stacklevel=4,
            )
        self.reset()
        return finite

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "seed": self.seed, "direction": dict(self._direction)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume; an empty state starts afresh."""
        self.reset()
        self.steps, self.seed = state.get("steps", 0), state.get("seed", self.seed)
        self._direction = self._next_direction = {
            index: tensor.to(self.weights.parameters[index].device)
            for index, tensor in state.get("direction", {}).items()
        }

    def _start_second(self, more: bool) -> tuple[_Sums, Gradient, Ascent | None]:
        """Take the first gradient off the parameters. No ascent means that no pass is needed."""
        sums, finished, noise = self._sums or _Sums({}, {}), self.finished, self._noise
        self.reset()  # If anything below raises, the whole step is abandoned.
        first, settings, ascent = self._first_gradient(finished), self.settings, None
        if not self.single:
            if settings.scope == "global":
                first = self.replicas.mean_gradient(first, self.weights.parameters)
            ascent = self._ascent(
                self._with_noise(first, noise) if settings.weight_noise else first
            )
            sums.finite &= ascent.finite
            if not (sums.finite if more else self.replicas.all_agree(sums.finite)):
                ascent = None
                # Spoiling it in every process makes each one's GradScaler skip and back off alike.
                scale_(list(first.values()), [math.nan])
        if ascent is not None:
            if settings._projects:
                accumulate_(sums.plain, first)
            first.clear()
        self.weights.set_gradient({} if ascent is None else sums.sharp)
        return sums, first, ascent

    def _end_second(self, sums: _Sums, first: Gradient, ascent: Ascent | None, more: bool) -> None:
        if ascent is None:
            self.weights.set_gradient(first)
            if not more:
                self._finish_plain(first)
        else:
            self._finish_sharp(sums, more)
        if more:
            self._sums = sums

    def _clip(self, clip_norm: float) -> bool:
        """Shorten each peer's gradient, unless one is not finite; tell whether all are."""
        tensors = list(self.weights.gradient().values())
        lengths = norm(tensors, self.weights.n_peers)
        finite = math.isfinite(sum(lengths))
        if finite and max(lengths) > clip_norm:
            scale_(tensors, [min(1.0, clip_norm / (size + 1e-6)) for size in lengths])
        return finite

    def _first_gradient(self, finished: Gradient | None) -> Gradient:
        gradient = self.weights.gradient()
        if not gradient:
            raise InputError(
                "No parameter has a gradient after SAM's first pass. Call backward() on the loss "
                "first (inside the closure, if you pass one), and check that not all are frozen."
            )
        if finished and any(gradient.get(index) is old for index, old in finished.items()):
            raise InputError(
                "The last perturbed pass's gradients are still there and would bend this "
                "perturbation. To accumulate, use opt.perturbed(more=True) for all but the last "
                "micro-batch; otherwise call opt.step() and opt.zero_grad() in between."
            )
        return gradient

    def _with_noise(self, gradient: Gradient, noise: Gradient | None) -> Gradient:
        if noise is None:
            raise InputError(
                "weight_noise (R-SAM) moves the weights for the first pass too. Enclose that pass "
                "in `with opt.unperturbed():`."
            )
        weight = self.settings.gradient_weight / self.loss_scale
        return {i: noise[i].add(each, alpha=weight) for i, each in gradient.items() if i in noise}

    def _ascent(self, gradient: Gradient) -> Ascent:
        settings, radii = self.settings, list(self.settings._radii)
        if settings.rho_min is not None:
            group = self.base.param_groups[0]
            peak = group.get("max_lr", group.get("initial_lr", group["lr"]))
            level = min(1.0, ratio(float(group["lr"]), float(peak)))
            radii = [settings.rho_min + (rho - settings.rho_min) * level for rho in radii]
        if settings.perturb_share < 1:
            gradient = {index: gradient[index] for index in self.chosen() if index in gradient}
            radii = [rho / settings.perturb_share for rho in radii]
        radii = radii * self.weights.n_peers if len(radii) == 1 else radii
        return self.weights.ascent(gradient, radii, settings)

    def _finish_sharp(self, sums: _Sums, more: bool) -> None:
        settings, n_peers = self.settings, self.weights.n_peers
        sums.sharp = self.weights.gradient()
        if not sums.sharp:
            raise InputError(
                "No parameter has a gradient after SAM's second pass. Repeat the forward and the "
                "backward pass inside `with opt.perturbed():`."
            )
        if more:
            self.weights.set_gradient({})
            return
        if settings._projects:
            plain = self.replicas.mean_gradient(sums.plain, self.weights.parameters)
            if settings.gap_weight > 0:
                shrink_gap_(sums.sharp, plain, settings.gap_weight, n_peers)
            else:
                self._next_direction = sharpness_direction(sums.sharp, plain, n_peers)
        self.finished = sums.sharp

    def _finish_plain(self, gradient: Gradient) -> bool:
        """Finish a step of one pass. True means that its gradient was found finite on the way."""
        self.finished, settings = gradient, self.settings
        if not (self.single and settings.every > 1):
            return False
        n_peers = self.weights.n_peers
        return reuse_direction_(gradient, self._direction, settings.reuse_weight, n_peers)
