"""One network with all that updates it: optimiser, sharpness step, loss scaler and schedule."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from steadfit._errors import InputError
from steadfit.geometry import SteepestDescent
from steadfit.sharpness import SAM, Batch, Sharpness
from steadfit.sharpness.internal import FirstPass
from steadfit.teaching import jocor_loss
from steadfit.training._criterion import Criterion
from steadfit.training._data import Inputs
from steadfit.training._part import Part
from steadfit.training._peers import Peers
from steadfit.training._settings import Settings
from steadfit.training._world import World


class Updater:
    """Trains the network at `place` among the peers, or the stacked model that holds them all."""

    first_losses: Tensor | None = None

    def __init__(
        self,
        peers: Peers,
        place: int,
        criterion: Criterion,
        settings: Settings,
        world: World,
        total_steps: int,
    ) -> None:
        network, teaching = peers.networks[place], settings.teaching
        self.criterion, self.world, self.stacked = criterion, world, peers.stacked
        self.members = range(peers.count) if peers.stacked else [place]
        self.own = slice(None) if peers.stacked else place  # Its part of a tensor over all peers.
        self.agreement = teaching.agreement if teaching and teaching.method == "jocor" else None
        base = settings.optimizer(network.trained())
        if peers.stacked and peers.count > 1 and _couples_entries(base):
            raise InputError(
                f"{type(base).__name__} sizes each entry's step by the other entries, which in a "
                "stacked model belong to other peers. Pass a list of models instead."
            )
        self.scheduler = settings.scheduler(base, total_steps) if settings.scheduler else None
        if isinstance(self.scheduler, ReduceLROnPlateau) and settings.validation is None:
            raise InputError("ReduceLROnPlateau follows the validation score. Pass validation=.")
        self.optimizer = SAM(
            base,
            world.wrap(network),
            _own_sharpness(settings.sharpness, peers, place),
            clip_norm=settings.clip,
            seed=settings.seed + place,
        )
        half = world.precision == "float16"
        self.scaler = torch.amp.GradScaler(world.device.type) if half else None

    def look(self, inputs: Inputs) -> FirstPass:
        """Make the step's first forward pass early, so that rows can be selected by it."""
        return self.optimizer.first_pass((inputs, None, None), forward=self._forward)

    def learn(self, parts: Sequence[Part], looks: Sequence[FirstPass], total: Tensor) -> list:
        """Make one update, and return each part's logits from before it.

        `first_losses` then holds the criterion's value for the first part.

        Args:
            parts: This process's micro-batches.
            looks: The result of `look` for each part, or none at all.
            total: Each peer's sum of weights over all processes, shape `(peers, 1)`.
        """
        self._total, self.first_losses = total[self.own], None
        batches = [self._batch(part, look) for part, look in zip_longest(parts, looks)]
        _, self._logits_before, self._guessed = batches[0].inputs  # For a pass made by `look`.
        step = self.optimizer.minimize(
            *batches, loss=self._loss, forward=self._forward, scaler=self.scaler
        )
        return step.outputs

    def after_step(self) -> None:
        if self.scheduler is None or isinstance(self.scheduler, ReduceLROnPlateau):
            return
        if self.optimizer.steps:
            self.scheduler.step()
            return
        with warnings.catch_warnings():  # The schedule runs on when the first steps are skipped.
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            self.scheduler.step()

    def after_validation(self, scores: Sequence[float]) -> None:
        if isinstance(self.scheduler, ReduceLROnPlateau):
            score = sum(scores[peer] for peer in self.members) / len(self.members)
            self.scheduler.step(score if self.scheduler.mode == "max" else -score)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])
        _restore_layouts(self.optimizer)

    def _stateful(self) -> dict[str, Any]:
        parts = {"optimizer": self.optimizer, "scheduler": self.scheduler, "scaler": self.scaler}
        return {name: part for name, part in parts.items() if part is not None}

    def _batch(self, part: Part, look: FirstPass | None) -> Batch:
        # What the loss must know of each row travels with the inputs, rows first, because ESAM
        # passes on only some of the rows.
        before = None if part.logits is None else part.logits.transpose(0, 1)
        guessed = None if part.guessed is None else part.guessed[0]
        inputs = part.inputs[self.own] if part.each else part.inputs
        targets, weights = part.targets[self.own], part.weights[self.own]
        return Batch((inputs, before, guessed), targets, weights=weights, first=look)

    def _forward(self, rows: tuple) -> Tensor:
        inputs, self._logits_before, self._guessed = rows
        with self.world.autocast():
            return self.optimizer.model(inputs)

    def _loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits = logits if self.stacked else logits[None]
        losses = self.criterion(logits, targets)
        if self.first_losses is None:
            self.first_losses = losses.detach()
        if self.agreement is not None:
            losses = self._joint(losses, logits, self.agreement)
        if self._guessed is not None:
            losses = self.criterion.unlabelled(logits, targets).where(self._guessed, losses)
        # SAM takes a weighted mean, and the weights of a step need not sum to 1.
        return (losses if self.stacked else losses[0]) * self._total

    def _joint(self, losses: Tensor, logits: Tensor, agreement: float) -> Tensor:
        """Give each peer JoCoR's loss with the others held still, which has the same gradient."""
        joint = []
        for peer, own_losses, own_logits in zip(self.members, losses, logits, strict=True):
            everyone = list(self._logits_before.unbind(1))
            everyone[peer] = own_logits
            joint.append(jocor_loss(own_losses[None], torch.stack(everyone), agreement=agreement))
        return torch.stack(joint)


def _restore_layouts(optimizer: Optimizer) -> None:
    """Lay the state out in memory as its parameter is, such as channels last.

    A checkpoint stores tensors row by row, and fused optimisers pair entries by their addresses.
    """
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if (
                isinstance(value, Tensor)
                and value.shape == parameter.shape
                and value.ndim > 1
                and not value.is_sparse
            ):
                state[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def _couples_entries(optimizer: Optimizer) -> bool:
    if isinstance(optimizer, SteepestDescent):
        kinds = {(group["weight_norm"], group["normalize"]) for group in optimizer.param_groups}
        return not kinds <= {(2, False), (math.inf, True)}  # Plain SGD and sign descent.
    return isinstance(optimizer, torch.optim.Adafactor)


def _own_sharpness(sharpness: Sharpness | None, peers: Peers, place: int) -> Sharpness:
    if sharpness is None:
        return Sharpness(rho=0)  # The base optimiser's own step, in one pass.
    if peers.stacked or not isinstance(sharpness.rho, tuple):
        return sharpness
    if len(sharpness.rho) != peers.count:
        raise InputError(
            f"rho has {len(sharpness.rho)} radii for {peers.count} networks. Give one number, or "
            "one for each network."
        )
    return replace(sharpness, rho=sharpness.rho[place])
