"""The one training loop."""

import math
import warnings
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from steadfit._arrays import even_batches
from steadfit._errors import InputError, SteadfitWarning
from steadfit._generators import shuffling_generator
from steadfit._progress import progress_bar
from steadfit.objectives.internal import Verdict, warn_if_missed
from steadfit.teaching import Selector
from steadfit.teaching.internal import RAMP, default_ramp
from steadfit.training._checkpoint import Checkpoint, check_storable
from steadfit.training._criterion import Criterion
from steadfit.training._data import Rows
from steadfit.training._fixmatch import FixMatch, PseudoLabeller
from steadfit.training._identity import identity
from steadfit.training._judge import Judge
from steadfit.training._log import Log
from steadfit.training._noise import Noise, find_noise
from steadfit.training._peers import Peers
from steadfit.training._preflight import preflight
from steadfit.training._record import Record, Trained
from steadfit.training._settings import Settings
from steadfit.training._step import Step
from steadfit.training._updater import Updater
from steadfit.training._weights import Average, Best
from steadfit.training._world import World


class Run:
    """Setting up a run, or picking it up from its checkpoint; `finish` then trains."""

    def __init__(self, peers: Peers, data: Rows, settings: Settings, world: World) -> None:
        self.peers, self.data, self.settings, self.world = peers, data, settings, world
        counts, self.goal = preflight(peers, data, settings, world)
        self.checkpoint, saved = None, None
        if settings.checkpoint is not None:
            self.checkpoint = Checkpoint(
                settings.checkpoint, identity(peers, data, settings, world)
            )
            saved = self.checkpoint.load()
        pilot = partial(_pilot, peers, world)
        self.noise = Noise(*saved["noise"]) if saved else find_noise(data, counts, settings, pilot)

        self.n_steps = math.ceil(len(data.active) / (settings.batch_size * settings.accumulate))
        self.criterion = Criterion(settings.loss, settings.balance, self.goal, counts)
        rules, selector = nn.ModuleDict({"criterion": self.criterion}), None
        self.ramp = _ramp(settings, saved)
        if (teaching := self.noise.teaching(settings, counts)) is not None:
            teaching = replace(teaching, ramp=self.ramp)
            rules["selector"] = selector = Selector(teaching, n_peers=peers.count, n_rows=len(data))
        rules.to(world.device)
        self.pseudo_labeller, (weak, strong) = None, settings.augment
        if settings.unlabelled is not None and strong is not None:
            fixmatch = settings.fixmatch or FixMatch()
            self.pseudo_labeller = PseudoLabeller(
                settings.unlabelled, fixmatch, weak, strong, peers, self.criterion, world
            )
        self.updaters = [
            Updater(peers, place, self.criterion, settings, world, self.n_steps * settings.epochs)
            for place in range(len(peers.networks))
        ]
        self.step = Step(
            peers,
            self.updaters,
            self.criterion,
            selector,
            self.pseudo_labeller,
            data,
            settings,
            world,
        )
        self.judge: Judge | None = None
        if settings.validation is not None:
            transition = self.noise.transition if settings.corrects_validation else None
            self.judge = Judge(self.goal, settings.validation, transition, settings, world)
        self.record = Record(data, len(counts))
        self.average, self.best = Average(peers, settings.average), Best(peers)

        self.stateful: dict[str, Any] = {
            "networks": peers,
            "rules": rules,
            "record": self.record,
            "average": self.average,
            "best": self.best,
            **{f"learner{place}": updater for place, updater in enumerate(self.updaters)},
        }
        if saved is not None:
            self._resume(saved)
        elif self.checkpoint is not None:
            check_storable(self._state())
        world.check_same(
            len(self.record.history), "epochs in the checkpoint. Put it on a disk that all share"
        )

    def finish(self, description: str = "Training", *, log: bool = False) -> Trained:
        """Train the remaining epochs, and leave the best weights in the networks."""
        settings, history = self.settings, self.record.history
        steps_left = (settings.epochs - len(history)) * self.n_steps
        self.log = Log(settings.epochs, self.n_steps) if log else None
        with progress_bar(description, steps_left) as self.advance:
            while len(history) < settings.epochs and not self._out_of_patience():
                entry, kept = self._train_epoch(len(history))
                if self._diverged(entry):
                    break
                with self.average.applied(), self.peers.evaluating():
                    self.world.agree(list(self.peers.buffers()))
                    self._validate(entry)
                    if settings.callback is not None:
                        settings.callback(entry, kept)
                self._save()
                if self.log is not None:
                    self.log.epoch(entry)

        if settings.validation is None:
            self.average.apply()
            self.best.epochs = [len(history) - 1] * self.peers.count
        else:
            self.best.apply()
        self.world.agree(list(self.peers.buffers()))
        self.peers.eval().zero_grad()
        return Trained(
            models=tuple(network.model for network in self.peers.networks),
            history=history,
            best_epochs=tuple(self.best.epochs),
            rules=self._judge_rules(),
            suspicion=self.record.suspicion,
            transition=self.noise.transition,
            noise_rate=self.noise.rate,
        )

    def _train_epoch(self, epoch: int) -> tuple[dict[str, Any], Tensor]:
        settings, world = self.settings, self.world
        # All randomness follows from the seed and the epoch, so a checkpoint needs to hold none.
        world.reseed(settings.seed, epoch + 1)
        generator, active = shuffling_generator(settings.seed, epoch), self.data.active
        order = active[torch.randperm(len(active), generator=generator)]
        row_sets = even_batches(order, settings.batch_size * settings.accumulate)
        batches = self.data.batches([world.share(rows) for rows in row_sets])
        extras = (
            self.pseudo_labeller.batches(row_sets, generator)
            if self.pseudo_labeller
            else [None] * len(row_sets)
        )

        self.peers.train()
        rate, steps = float(self.updaters[0].optimizer.param_groups[0]["lr"]), []
        for rows, batch, unlabelled in zip(row_sets, batches, extras, strict=True):
            steps.append(self.step(rows, batch, unlabelled, epoch))
            self.average.update()
            self.advance(1)
            if self.log is not None:
                self.log.step(epoch, len(steps))
        return self.record.add(order, steps, rate)

    def _validate(self, entry: dict[str, Any]) -> None:
        if self.judge is None:
            return
        marks = self.judge(self.peers)
        entry |= marks.summary(self.goal.rules)
        self.best.offer(marks.merits(together=self.settings.teaching_each_other), entry["epoch"])
        if self.criterion.multipliers is not None:
            self.criterion.multipliers.update(marks.confusion, self.judge.headroom)
        for updater in self.updaters:
            updater.after_validation(marks.scores)

    def _judge_rules(self) -> tuple[Verdict, ...]:
        rules = () if self.judge is None else self.judge.rules(self.peers)
        towards = "" if self.settings.balance == "csst" else "train with balance='csst', "
        advice = (
            f"The epoch nearest to the rules was kept. To come nearer, {towards}fine-tune with "
            "steadfit.selmix or add rows."
        )
        warn_if_missed(rules, advice, stacklevel=4)
        return rules

    def _out_of_patience(self) -> bool:
        patience = self.settings.patience
        return patience is not None and len(self.record.history) > max(self.best.epochs) + patience

    def _diverged(self, entry: dict[str, Any]) -> bool:
        if math.isfinite(entry["loss"]):
            return False
        problem = (
            f"The loss was {entry['loss']} in epoch {entry['epoch']}. Look for NaN in the inputs, "
            "standardise them, or lower the learning rate."
        )
        if not self.best.weights:
            raise InputError(problem)
        warnings.warn(f"{problem} The best earlier epoch is kept.", SteadfitWarning, stacklevel=4)
        return True

    def _state(self) -> dict[str, Any]:
        state = {name: part.state_dict() for name, part in self.stateful.items()}
        return state | {"noise": self.noise, "ramp": self.ramp}

    def _resume(self, saved: dict[str, Any]) -> None:
        if (done := len(saved["record"]["history"])) > self.settings.epochs:
            raise InputError(
                f"The checkpoint already has {done} epochs, and epochs={self.settings.epochs}. "
                "Raise epochs, or name another checkpoint folder."
            )
        for name, part in self.stateful.items():
            part.load_state_dict(saved[name])

    def _save(self) -> None:
        if self.checkpoint is None:
            return
        if self.world.rank == 0:
            self.checkpoint.save(self._state())
        self.world.wait()


def _ramp(settings: Settings, saved: dict[str, Any] | None) -> int | None:
    """Give the epochs of the teaching's ramp. A resumed run keeps the one that it began with."""
    if settings.teaching is None:
        return None
    given = settings.teaching.ramp
    if saved is None:
        return default_ramp(settings.epochs) if given is None else given
    begun = saved.get("ramp", RAMP if given is None else given)
    if given not in (None, begun):
        raise InputError(
            f"The checkpoint is from another run: ramp was {begun} and is now {given}. To start "
            "afresh, delete it or name another checkpoint folder."
        )
    return begun


def _pilot(peers: Peers, world: World, data: Rows, unseen: Rows, settings: Settings) -> Tensor:
    copies = deepcopy(peers)
    Run(copies, data, settings, world).finish("Measuring label noise")
    return copies.logits(unseen, world, settings.batch_size)
