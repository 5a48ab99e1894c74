"""One training step: select rows on clean inputs, attack the kept ones once, then update."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from steadfit.attacks import Threat
from steadfit.sharpness.internal import FirstPass
from steadfit.teaching import Selector, jocor_loss
from steadfit.training._adversary import attack
from steadfit.training._criterion import Criterion
from steadfit.training._data import Inputs, Minibatch, Rows, labels_of, take
from steadfit.training._fixmatch import PseudoLabeller
from steadfit.training._part import Part, spans
from steadfit.training._peers import Peers
from steadfit.training._settings import Settings
from steadfit.training._updater import Updater
from steadfit.training._world import World

Looks = Sequence[Sequence[FirstPass]]  # For each updater, for each micro-batch.


@dataclass
class Step:
    """Rows are selected among all of a step's micro-batches and processes at once.

    So the update does not depend on how the step was divided, and every process remembers the same.
    """

    peers: Peers
    updaters: Sequence[Updater]
    criterion: Criterion
    selector: Selector | None
    pseudo_labeller: PseudoLabeller | None
    data: Rows
    settings: Settings
    world: World

    def __call__(
        self, rows: Tensor, batch: Minibatch, unlabelled: Minibatch | None, epoch: int
    ) -> tuple[Tensor, Tensor | None]:
        """Learn from the training set's `rows`, of which `batch` holds this process's share.

        Returns:
            Each peer's loss on each clean row before the update, and the mask of the rows that it
            learnt from (None for all); shape `(peers, rows)`.
        """
        settings, world = self.settings, self.world
        inputs, targets = settings.augment.weak(batch.inputs), batch.targets
        n_parts = min(settings.accumulate, len(rows) // world.size)

        # Which rows.
        logits, looks = self._look([take(inputs, span) for span in spans(len(targets), n_parts)])
        losses, kept = None, None
        if logits is not None:
            losses = world.gather(self.criterion(logits, targets), len(rows))
            kept = self._select(losses, logits, rows, epoch)
        weights = self._weigh(kept, rows)
        total = weights.sum(-1, keepdim=True)
        for_each = targets.expand(self.peers.count, *targets.shape)
        parts = Part(inputs, for_each, world.share(weights), logits).split(n_parts)

        # At which inputs.
        if settings.threat is not None:
            parts = [self._attacked(part, settings.threat) for part in parts]
        if self.pseudo_labeller is not None and unlabelled is not None:
            parts, added = self.pseudo_labeller.add(parts, unlabelled.inputs, len(rows))
            total = total + added

        # At which weights, and in which direction.
        outputs = []
        for place, updater in enumerate(self.updaters):
            # With no row to learn from, momentum and weight decay alone would move the weights.
            if total[updater.own].any():
                outputs.append(updater.learn(parts, looks[place] if looks else (), total))
            updater.after_step()
        if losses is None:
            known = self.updaters[0].first_losses if len(parts) == len(outputs) == 1 else None
            own = self.criterion(self._stack(outputs), targets) if known is None else known
            losses = world.gather(own, len(rows))
        return losses, kept

    def _look(self, chunks: Sequence[Inputs]) -> tuple[Tensor | None, Looks]:
        """Get the clean rows' logits, unless the update needs none and will show them anyway."""
        if self.settings.threat is not None or self.pseudo_labeller is not None:
            with self.peers.evaluating(), self.world.autocast():
                return torch.cat([self.peers(chunk) for chunk in chunks], 1), []
        if self.selector is None:
            return None, []
        with torch.set_grad_enabled(len(chunks) == 1):  # Accumulation is there to save memory.
            looks = [[updater.look(chunk) for chunk in chunks] for updater in self.updaters]
        return self._stack([[look.outputs.detach() for look in own] for own in looks]), looks

    def _stack(self, outputs: Sequence[Sequence[Tensor]]) -> Tensor:
        whole = [own[0] if len(own) == 1 else torch.cat(list(own), -2) for own in outputs]
        return whole[0] if self.peers.stacked else torch.stack(whole)

    def _select(self, losses: Tensor, logits: Tensor, rows: Tensor, epoch: int) -> Tensor | None:
        if self.selector is None:
            return None
        teaching, world = self.selector.teaching, self.world
        predictions = None
        if teaching._needs_predictions:
            predictions = world.gather(logits.argmax(-1), len(rows))
        if teaching.method == "jocor":
            joint = jocor_loss(world.share(losses), logits, agreement=teaching.agreement)
            losses = world.gather(joint, len(rows))
        labels = labels_of(self.data.targets.index_select(0, rows)).to(world.device)
        return self.selector(
            losses, epoch=epoch, labels=labels, predictions=predictions, rows=rows.to(world.device)
        )

    def _weigh(self, kept: Tensor | None, rows: Tensor) -> Tensor:
        """Give each row's part in each peer's loss, shape `(peers, rows)`."""
        given, device = self.data.weights, self.world.device
        given = None if given is None else given.index_select(0, rows).to(device)
        if self.selector is not None and kept is not None:
            return self.selector.weights(kept, given)
        if given is None:
            return torch.full((self.peers.count, len(rows)), 1 / len(rows), device=device)
        return (given / given.sum()).expand(self.peers.count, -1)

    def _attacked(self, part: Part, threat: Threat) -> Part:
        labels, steps = labels_of(part.targets[0]), self.settings.attack_steps
        inputs = attack(self.peers, part.inputs, labels, threat, steps=steps, kept=part.weights > 0)
        return part._replace(inputs=inputs, each=True)
