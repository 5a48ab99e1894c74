"""What a run remembers of its epochs, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from steadfit._torch_defaults import default_modes
from steadfit.objectives.internal import Verdict
from steadfit.training._data import Reader, Rows, labels_of
from steadfit.training._peers import Peers, input_dtype
from steadfit.training._world import World


@dataclass(frozen=True, eq=False)
class Trained:
    """The result of `train`.

    Attributes:
        models: The modules that were passed in, trained, in eval mode and on the training device.
        history: One dict an epoch, ready for `pandas.DataFrame`. Always "epoch", "lr" and "loss",
            the mean over all clean training rows. With teaching, the share of rows "kept" and
            "kept_by_class". With validation, the mean "score" and each peer's "scores"; with
            rules, their validation "margins", which are negative where missed.
        best_epochs: For each peer, the epoch whose weights it ends with, counted from 0. Peers
            that teach each other share one. Without validation it is the last.
        rules: For each rule: `rule`, `status`, `met`, `value`, `margin` and the value's 90%
            `interval`. They judge the peers' mean probabilities on rows that had no part in the
            run.
        suspicion: For each training row, how badly its label was fitted, from 0 to 1: one minus
            `exp(-loss)`, averaged over peers and epochs. Under cross-entropy that is one minus the
            probability of the given label. It ranks rows; it is no probability of a wrong label.
            Rows of weight 0 are never seen, and get 0.
        transition: The noise matrix T[true, given] that was given or estimated, if any.
        noise_rate: The share of wrong labels that was given or estimated; NaN if the estimate was
            not to be believed, and None without `noise`.
    """

    models: tuple[nn.Module, ...] = field(repr=False)
    history: list[dict[str, Any]] = field(repr=False)
    best_epochs: tuple[int, ...]
    rules: tuple[Verdict, ...]
    suspicion: Tensor = field(repr=False)
    transition: Tensor | None = field(repr=False)
    noise_rate: float | None

    @property
    def best_epoch(self) -> int:
        """The best epoch of the first peer, and so of a single network."""
        return self.best_epochs[0]

    def predict_proba(
        self, inputs: Any, *, batch_size: int = 512, collate: Callable | None = None
    ) -> Tensor:
        """Average the peers' probabilities for tensors or a Dataset; shape `(rows, classes)`."""
        peers = Peers(self.models).eval()
        world = World(next(peers.parameters()).device)
        read = Reader(world.device, input_dtype(peers), collate, generator=torch.Generator())
        with default_modes():
            rows = read.unlabelled(inputs, "inputs")
            return peers.logits(rows, world, batch_size).softmax(-1).mean(0)


class Record:
    """The history of a run and the running total behind each row's suspicion."""

    def __init__(self, data: Rows, n_classes: int) -> None:
        self.labels, self.n_classes = labels_of(data.targets), n_classes
        self.history: list[dict[str, Any]] = []
        self.misfit = torch.zeros(len(data), dtype=torch.float32)

    @property
    def suspicion(self) -> Tensor:
        return self.misfit / len(self.history)

    def add(
        self, order: Tensor, steps: Sequence[tuple[Tensor, Tensor | None]], lr: float
    ) -> tuple[dict[str, Any], Tensor]:
        """Sum up an epoch's steps. Return its entry, and the rows that each peer learnt from."""
        all_losses, masks = zip(*steps, strict=True)
        losses = torch.cat(all_losses, 1).cpu().float()
        misfit = -(-losses.clamp(min=0)).expm1().nan_to_num(-1).mean(0)
        self.misfit.index_add_(0, order, misfit)
        entry: dict[str, Any] = {"epoch": len(self.history), "lr": lr, "loss": losses.mean().item()}
        kept = torch.zeros(len(losses), len(self.labels), dtype=torch.bool)
        kept[:, order] = True if masks[0] is None else torch.cat(masks, 1).cpu()
        if masks[0] is not None:
            share, labels = kept[:, order].float().mean(0), self.labels[order]
            by_class = labels.bincount(share, self.n_classes)
            by_class /= labels.bincount(minlength=self.n_classes)
            entry |= {"kept": share.mean().item(), "kept_by_class": by_class.tolist()}
        self.history.append(entry)
        return entry, kept

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "misfit": self.misfit}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self.misfit = state["history"], state["misfit"]
