"""SAM in the Hugging Face Trainer."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from transformers import Trainer

from steadfit._errors import InputError
from steadfit.integrations._second_pass import (
    SecondPass,
    checked,
    shadowed,
    spare,
    with_gradient_of,
)
from steadfit.integrations._selection import Selection, checked_teaching
from steadfit.sharpness import Sharpness, bisam_loss
from steadfit.teaching import Teaching


class SharpnessTrainer(Trainer):
    """A `transformers.Trainer` that trains with SAM or a variant.

    It logs the training loss at the unperturbed weights. SAM takes any model. BiSAM reads the
    batch's "labels" and the output's "logits", with the classes last: sequence, token and image
    classification, multiple choice, masked language models and sequence to sequence.

    Args:
        *args: As for `Trainer`.
        sharpness: The variant; plain SAM by default. `row_share` is not available here.
            `Sharpness(rho=0)` makes one plain pass, for `teaching` alone.
        teaching: `Teaching("small_loss", forget=...)` drops each batch's rows of highest
            cross-entropy, by setting their labels to -100. It takes one class a row.
        **kwargs: As for `Trainer`.
    """

    def __init__(
        self,
        *args: Any,
        sharpness: Sharpness | None = None,
        teaching: Teaching | None = None,
        **kwargs: Any,
    ) -> None:
        self.sharpness, self.teaching = checked(sharpness), checked_teaching(teaching)
        super().__init__(*args, **kwargs)
        self._hooks: list[Any] = []
        if self.is_deepspeed_enabled or self.is_fsdp_enabled:
            raise InputError(
                "SAM needs whole parameters in every process, which DeepSpeed and FSDP do not "
                "give it. Use one device or plain data parallelism."
            )
        if "lomo" in self.args.optim or "layerwise" in self.args.optim:
            raise InputError(
                f"optim={self.args.optim.value!r} updates the weights during the backward pass, "
                "before SAM's second one. Choose another, such as 'adamw_torch'."
            )
        if self.sharpness.ascent is not None:
            _check_classifier(self.model)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Optimizer:
        base = optimizer = super().create_optimizer(*args, **kwargs)
        while hasattr(base, "optimizer"):  # Accelerate's wrapper, when training a second time.
            base = base.optimizer
        self._second = SecondPass(base, self.model, self.sharpness)
        passes = self._second.passes
        for hook in self._hooks:
            hook.remove()
        # LookSAM's direction and the step count travel in the optimiser's checkpoint.
        self._hooks = [
            base.register_state_dict_post_hook(
                lambda _, state: {**state, "sharpness": passes.state_dict()}
            ),
            base.register_load_state_dict_pre_hook(
                lambda _, state: passes.load_state_dict(state.pop("sharpness", {}))
            ),
        ]
        return optimizer

    def training_step(self, model: nn.Module, inputs: Any, *args: Any, **kwargs: Any) -> Tensor:
        second, training_step = self._second, super().training_step
        if model is not second.passes.model:  # It was wrapped after the optimiser was made.
            second.passes.attach(model)
        if self.teaching is not None:
            inputs = self._selected(self.teaching, model, inputs)
        ascent = partial(self._ascent_loss, self.compute_loss)
        with (
            second.first(partial(training_step, model, spare(inputs), *args, **kwargs)),
            shadowed(self, "compute_loss", ascent) if second.wants_ascent_loss else nullcontext(),
        ):
            loss = training_step(model, inputs, *args, **kwargs)
        accelerator = self.accelerator
        second.after_backward(last=accelerator.sync_gradients, scaler=accelerator.scaler)
        return loss

    def _selected(self, teaching: Teaching, model: nn.Module, inputs: Any) -> Any:
        """Choose by a pass of its own, so that the model's or a subclass's loss stays in force."""
        inputs, passes = spare(self._prepare_inputs(inputs)), self._second.passes
        with (
            torch.no_grad(),
            passes.buffers.held(),
            passes.random_state().replayed(),
            self.compute_loss_context_manager(),
        ):
            _, outputs = self.compute_loss(model.train(), spare(inputs), return_outputs=True)
        torch.clear_autocast_cache()
        selection = Selection(teaching, int(self.state.epoch or 0), self.state.num_train_epochs)
        inputs["labels"] = selection.targets(*_logits_and_labels(outputs, inputs.get("labels")))
        return inputs

    def _ascent_loss(
        self, compute_loss: Callable[..., Any], model: nn.Module, inputs: Any, **kwargs: Any
    ) -> Tensor:
        labels = inputs.get("labels")
        loss, outputs = compute_loss(model, inputs, return_outputs=True, **kwargs)
        logits, labels = _logits_and_labels(outputs, labels)
        problem = _problem_type(self.model)  # A model may settle it only on seeing labels.
        if problem == "multi_label_classification":
            logits, labels = logits.flatten(), labels.flatten()
        elif logits.ndim > 2:
            logits, labels = logits.flatten(0, -2), labels.flatten(0, logits.ndim - 2)
        # Weight micro-batches as the Trainer does: by their labels if it counts them, else alike.
        n_labels, phi = kwargs.get("num_items_in_batch"), self.sharpness.ascent or "log"
        if n_labels is None:
            return with_gradient_of(bisam_loss(logits, labels, phi=phi), loss)
        return with_gradient_of(
            bisam_loss(logits, labels, phi=phi, reduction="sum") / n_labels, loss
        )


def _logits_and_labels(outputs: Any, labels: Tensor | None) -> tuple[Tensor, Tensor]:
    if labels is None or not (isinstance(outputs, Mapping) and "logits" in outputs):
        raise InputError(
            'BiSAM and teaching need "labels" in each batch and "logits" in the model\'s output. '
            "Name them so, or leave out ascent and teaching."
        )
    return outputs["logits"], labels


def _problem_type(model: nn.Module) -> str | None:
    problem = getattr(getattr(model, "config", None), "problem_type", None)
    if problem == "regression":
        raise InputError("BiSAM needs classes, but this model does regression. Leave out ascent.")
    return problem


def _check_classifier(model: Any) -> None:
    _problem_type(model)
    if getattr(model, "can_generate", bool)() and not model.config.is_encoder_decoder:
        raise InputError(
            f"BiSAM pairs each logit with the label at the same position, but "
            f"{type(model).__name__} predicts the next token. Leave out ascent."
        )
