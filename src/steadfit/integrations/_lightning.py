"""SAM as a Lightning callback."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torchmetrics import Metric

from steadfit._errors import InputError
from steadfit.integrations._second_pass import (
    SecondPass,
    checked,
    shadowed,
    spare,
    with_gradient_of,
)
from steadfit.integrations._selection import Selection, checked_teaching, mean_loss
from steadfit.sharpness import Sharpness, bisam_loss
from steadfit.teaching import Teaching

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer


def _installed() -> list[ModuleType]:
    """Lightning comes under two names, and a Trainer refuses the other name's classes."""
    found = []
    for name in ("lightning.pytorch", "pytorch_lightning"):
        with suppress(ImportError):
            found.append(import_module(name))
    if current := [package for package in found if not package.__version__.startswith("1.")]:
        return current
    raise ModuleNotFoundError("Found neither lightning nor pytorch_lightning, 2.0 or later.")


_PACKAGES = _installed()
_CALLBACKS: Any = [package.Callback for package in _PACKAGES]


class SharpnessCallback(*_CALLBACKS):  # type: ignore[misc]
    """Train with SAM or a variant: `Trainer(callbacks=[SharpnessCallback(Sharpness(rho=0.05))])`.

    The module keeps its plain optimiser and automatic optimisation. Its `training_step` runs
    once more at the perturbed weights, where `self.log` and torchmetrics record nothing. For BiSAM
    and for `teaching` it must return `{"loss": loss, "logits": logits, "targets": targets}`. It
    serves the Trainer of `lightning` and that of `pytorch_lightning`.

    Args:
        sharpness: The variant; plain SAM by default. `row_share` is not available here.
            `Sharpness(rho=0)` makes one plain pass, for `teaching` alone.
        teaching: `Teaching("small_loss", forget=...)` drops the rows of highest loss. The mean
            cross-entropy of the others then takes the place of the step's own loss.
    """

    def __init__(
        self, sharpness: Sharpness | None = None, *, teaching: Teaching | None = None
    ) -> None:
        self.sharpness, self.teaching = checked(sharpness), checked_teaching(teaching)
        self._state: dict[str, Any] = {}  # From a checkpoint, until training starts.
        self._second: SecondPass | None = None
        self._patches = ExitStack()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        strategy = trainer.strategy
        if not any(_has_whole_parameters(strategy, package.strategies) for package in _PACKAGES):
            raise InputError(
                f"SAM needs whole parameters in every process, which {type(strategy).__name__} "
                'does not give it. Use one device or strategy="ddp".'
            )
        if not pl_module.automatic_optimization:
            raise InputError(
                "SharpnessCallback cannot repeat a training_step that steps the optimiser itself. "
                "Under manual optimisation, use steadfit.sharpness.SAM directly."
            )
        if "dataloader_iter" in inspect.signature(pl_module.training_step).parameters:
            raise InputError(
                "SAM needs the same batch twice, but this training_step draws its own from "
                "dataloader_iter. Let it take a batch."
            )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        strategy = trainer.strategy
        self._second = second = SecondPass(trainer.optimizers[0], strategy.model, self.sharpness)
        second.passes.load_state_dict(self._state)
        training_step = strategy.training_step
        metrics = [module for module in pl_module.modules() if isinstance(module, Metric)]

        def repeat(selection: Selection | None, batch: Any, *rest: Any) -> None:
            with shadowed(pl_module, "log", _ignore), _held(metrics):
                output = _selected(training_step(batch, *rest), selection)
            loss = output["loss"] if isinstance(output, Mapping) else output
            loss, scaler = loss / trainer.accumulate_grad_batches, _scaler(trainer)
            pl_module.backward(loss if scaler is None else scaler.scale(loss))

        def first(batch: Any, *rest: Any) -> Any:
            epochs = trainer.current_epoch, trainer.max_epochs
            selection = Selection(self.teaching, *epochs) if self.teaching else None
            with second.first(partial(repeat, selection, spare(batch), *rest)):
                output = _selected(training_step(batch, *rest), selection)
            if output is None:
                self._skip_batch(second, trainer)
            elif second.wants_ascent_loss:
                return {**_parts(output), "loss": self._ascent_loss(output)}
            return output

        self._patches.callback(second.end_first)
        self._patches.enter_context(shadowed(strategy, "training_step", first))

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._second is not None:
            self._second.after_backward(last=_last(trainer), scaler=_scaler(trainer))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._state, self._second = self.state_dict(), None
        self._patches.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: Any) -> None:
        self.on_train_end(trainer, pl_module)

    def state_dict(self) -> dict[str, Any]:
        return self._state if self._second is None else self._second.passes.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._state = state_dict

    def _ascent_loss(self, output: Mapping[str, Tensor]) -> Tensor:
        phi = self.sharpness.ascent or "log"
        ascent = bisam_loss(output["logits"], output["targets"], phi=phi)
        return with_gradient_of(ascent, output["loss"])

    def _skip_batch(self, second: SecondPass, trainer: Trainer) -> None:
        """No backward pass follows, but Lightning still steps with the earlier micro-batches."""
        waiting = second.forget_last()
        if not _last(trainer):
            return
        if self.sharpness.scope == "micro_batch" and trainer.accumulate_grad_batches > 1:
            raise InputError(
                "training_step returned None for the last micro-batch of a step, which "
                'scope="micro_batch" needs to finish it. Return a loss, or use the default scope.'
            )
        if waiting:
            self.on_after_backward(trainer, trainer.lightning_module)


def _has_whole_parameters(strategy: object, kinds: ModuleType) -> bool:
    whole = isinstance(strategy, kinds.SingleDeviceStrategy | kinds.DDPStrategy)
    return whole and not isinstance(strategy, kinds.DeepSpeedStrategy)


def _selected(output: Any, selection: Selection | None) -> Any:
    if selection is None or output is None:
        return output
    targets = selection.targets(_parts(output)["logits"], output["targets"])
    return {**output, "targets": targets, "loss": mean_loss(output["logits"], targets)}


def _parts(output: Any) -> Mapping[str, Any]:
    if not (isinstance(output, Mapping) and {"loss", "logits", "targets"} <= output.keys()):
        raise InputError(
            "BiSAM and teaching need the logits and the targets. End training_step with "
            'return {"loss": loss, "logits": logits, "targets": targets}.'
        )
    if not output["logits"].requires_grad:
        raise InputError('The step back-propagates through "logits"; return them without detach().')
    return output


def _last(trainer: Trainer) -> bool:
    return not trainer.fit_loop._should_accumulate()


def _scaler(trainer: Trainer) -> Any:
    return getattr(trainer.precision_plugin, "scaler", None)


def _ignore(*_args: Any, **_kwargs: Any) -> None:
    """Stand in for `log`."""


@contextmanager
def _held(metrics: list[Metric]) -> Iterator[None]:
    """Let torchmetrics update copies of their states, which are attributes and not buffers."""
    saved = [dict(vars(metric)) for metric in metrics]
    for metric in metrics:
        for name, state in metric.metric_state.items():
            setattr(metric, name, state.clone() if isinstance(state, Tensor) else copy.copy(state))
    try:
        yield
    finally:
        for metric, attributes in zip(metrics, saved, strict=True):
            vars(metric).update(attributes)
