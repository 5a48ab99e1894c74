"""SelMix's rivals on long-tailed data with unlabelled rows, each an addition to FixMatch.

ABC is by Lee, Shin and Kim (2021), DASO by Oh, Kim and Kweon (2022), and CoSSL by Fan et al.
(2022). They get the optimiser and the batches of SelMix's start. Their schedules are shortened to
fit its run.
"""

import math
from collections.abc import Callable
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from benchmarks.papers._loop import descend, draws
from benchmarks.papers._selmix_data import BATCH, N_CLASSES, Config, Problem
from steadfit.training import FixMatch
from steadfit.training.internal import as_augment

FIXMATCH = FixMatch()
QUEUE, SIMILARITY_TEMPERATURE, WARM_UP = 256, 0.05, 0.02  # DASO's.
LEAST_SHARE, SECOND_STAGE, HEAD_STEPS = 0.6, 0.25, 5000  # CoSSL's.


class Batches:
    """Draws the rows of a step, on the network's device."""

    def __init__(self, problem: Problem, recipe: Config, network: nn.Module) -> None:
        device = next(network.parameters()).device
        self.x, self.y, self.u = (each.to(device) for each in (*problem.data, problem.unlabelled))
        self.weak, self.strong = as_augment(recipe.training["augment"])
        self.counts, self.recipe = self.y.bincount(minlength=N_CLASSES), recipe
        self.steps = recipe.epochs * math.ceil(len(self.y) / BATCH)
        self._rows = draws(len(self.y), BATCH), draws(len(self.u), FIXMATCH.ratio * BATCH)

    def __next__(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Labelled rows and their labels, then a weak and a strong view of unlabelled rows."""
        rows, u = next(self._rows[0]), self.u[next(self._rows[1])]
        return self.weak(self.x[rows]), self.y[rows], self.weak(u), self.strong(u)

    def descend(self, module: nn.Module, loss: Callable[[float], Tensor], share: float = 1) -> None:
        optimizer, scheduler = (self.recipe.training[name] for name in ("optimizer", "scheduler"))
        descend(module, loss, math.ceil(share * self.steps), optimizer, scheduler)

    def average(self, module: nn.Module) -> AveragedModel:
        """A moving average of the weights, with a memory of 50 steps or more."""
        update = get_ema_multi_avg_fn(self.recipe.training.get("average", 0.98))
        return AveragedModel(module, multi_avg_fn=update, use_buffers=True).eval()


def encode(encoder: nn.Module, *views: Tensor) -> tuple[Tensor, ...]:
    return encoder(torch.cat(views)).split([len(view) for view in views])


def fixmatch_loss(labelled: Tensor, labels: Tensor, strong: Tensor, guesses: Tensor) -> Tensor:
    confidence, guessed = guesses.max(1)
    unlabelled = F.cross_entropy(strong, guessed, reduction="none")
    sure = confidence >= FIXMATCH.threshold
    return F.cross_entropy(labelled, labels) + (unlabelled * sure).mean()


def abc_chances(counts: Tensor, progress: float) -> Tensor:
    """The chance that a row of each class reaches the balanced head. Labelled rows are at 1."""
    return 1 - progress * (1 - counts.min() / counts)


def abc(network: nn.Sequential, batches: Batches) -> nn.Sequential:
    """A second head learns from rows that are thinned to balance, and it alone predicts."""
    encoder, head, balanced = network[:-1], network[-1], deepcopy(network[-1])
    balanced.reset_parameters()

    def loss(progress: float) -> Tensor:
        x, y, *views = next(batches)
        own, weak, strong = encode(encoder, x, *views)
        plain = fixmatch_loss(head(own), y, head(strong), head(weak).detach().softmax(1))
        soft = balanced(weak).detach().softmax(1)
        confidence, guessed = soft.max(1)
        kept = abc_chances(batches.counts, 1)[y].bernoulli()
        sure = abc_chances(batches.counts, progress)[guessed].bernoulli()
        sure *= confidence >= FIXMATCH.threshold
        labelled = kept * F.cross_entropy(balanced(own), y, reduction="none")
        unlabelled = sure * F.cross_entropy(balanced(strong), soft, reduction="none")
        return plain + labelled.mean() + unlabelled.mean()

    batches.descend(nn.ModuleList([network, balanced]), loss)
    return nn.Sequential(*encoder, balanced)


def daso_blend(linear: Tensor, semantic: Tensor, counts: Tensor, temperature: float) -> Tensor:
    """The more often a class is guessed, the more such a guess gives way to the prototypes'."""
    shares = (counts / counts.max()) ** (1 / temperature)
    return linear.lerp(semantic, shares[linear.argmax(1), None])


def daso(network: nn.Sequential, batches: Batches, temperature: float) -> nn.Sequential:
    """Pseudo-labels are blended with the similarities to each class's mean features."""
    encoder, head = network[:-1], network[-1]
    teacher, block = batches.average(encoder), min(100, math.ceil(WARM_UP * batches.steps))
    queues = [head.weight.new_zeros(1, head.in_features)] * N_CLASSES
    counts, seen = torch.ones_like(batches.counts), []

    def loss(progress: float) -> Tensor:
        x, y, *views = next(batches)
        teacher.update_parameters(encoder)
        with torch.no_grad():
            features = teacher(x)
        queues[:] = [torch.cat([old, features[y == k]])[-QUEUE:] for k, old in enumerate(queues)]
        prototypes = F.normalize(torch.stack([queue.mean(0) for queue in queues]))
        own, weak, strong = encode(encoder, x, *views)
        guesses, alignment = head(weak).detach().softmax(1), 0
        if progress >= WARM_UP:
            near, far = (
                F.normalize(view) @ prototypes.T / SIMILARITY_TEMPERATURE for view in (weak, strong)
            )
            semantic = near.detach().softmax(1)
            guesses = daso_blend(guesses, semantic, counts, temperature)
            alignment = F.cross_entropy(far, semantic)
        seen.append(guesses.argmax(1))
        if len(seen) == block:
            counts[:] = torch.cat(seen).bincount(minlength=N_CLASSES)
            seen.clear()
        return fixmatch_loss(head(own), y, head(strong), guesses) + alignment

    batches.descend(network, loss)
    return network


def cossl_shares(counts: Tensor, labels: Tensor) -> Tensor:
    """Each labelled row's share of its mix. The rarer its class, the more often it is mixed."""
    mixed = (1 - counts / counts.max())[labels].bernoulli()
    return 1 - mixed * (1 - LEAST_SHARE) * torch.rand_like(mixed)


def cossl(network: nn.Sequential, batches: Batches) -> nn.Sequential:
    """A second stage: a separate head learns from balanced, mixed features, and guides FixMatch."""
    encoder, head, balanced = network[:-1], network[-1], deepcopy(network[-1])
    teacher, everything = batches.average(encoder), torch.cat([batches.x, batches.u])
    balanced.reset_parameters()

    def head_loss(_progress: float) -> Tensor:
        rows = (1 / batches.counts)[batches.y].multinomial(BATCH, replacement=True)
        others, labels = everything[torch.randint(len(everything), (BATCH,))], batches.y[rows]
        with torch.no_grad():
            own, other = encode(teacher, batches.strong(batches.x[rows]), batches.strong(others))
        mixed = other.lerp(own, cossl_shares(batches.counts, labels)[:, None])
        return F.cross_entropy(balanced(mixed), labels)

    def loss(progress: float) -> Tensor:
        x, y, weak, strong = next(batches)
        teacher.update_parameters(encoder)
        with torch.no_grad():
            guesses = balanced(teacher(weak)).softmax(1)
        own, strong = encode(encoder, x, strong)
        return fixmatch_loss(head(own), y, head(strong), guesses) + head_loss(progress)

    batches.descend(balanced, head_loss, min(1, HEAD_STEPS / batches.steps))
    batches.descend(nn.ModuleList([network, balanced]), loss, SECOND_STAGE)
    return nn.Sequential(*teacher.module, balanced)
