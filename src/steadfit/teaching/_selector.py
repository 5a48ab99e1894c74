"""Every teaching method behind one call: per-row losses in, each peer's training rows out."""

import math

import torch
from torch import Tensor, nn

from steadfit._arrays import Array, as_floats, as_labels, as_tensor
from steadfit._errors import InputError
from steadfit.teaching._cnlcu import hard_bound, soft_bound
from steadfit.teaching._rules import mean_of_others, small_loss_mask
from steadfit.teaching._settings import Teaching

_CNLCU = {"cnlcu_soft": (soft_bound, 3), "cnlcu_hard": (hard_bound, 7)}  # With epochs remembered.
_BONUS_EPOCHS = 80  # As in CNLCU's code.
_THRESHOLD_DECAY = 0.5  # As in MentorNet's code.
# The summed loss is divided by the number of kept rows, but by at least this share of the batch.
_LEAST_DIVISOR = {"self_paced": 1.0, "decoupling": 0.1}


def check_peer_count(teaching: Teaching, n_peers: int) -> None:
    """Refuse a method for peers on a single network."""
    if teaching._needs_peers and n_peers < 2:
        raise InputError(
            f"{teaching.method!r} needs two or more networks, got {n_peers}. Pass a list of models "
            "or a stacked model; for one network use 'small_loss' or 'self_paced'."
        )


class Selector(nn.Module):
    """Apply a `Teaching` to one batch after another. What it remembers is in its `state_dict`.

    Args:
        teaching: The method and its schedule.
        n_peers: The number of networks.
        n_rows: The size of the training set. Only CNLCU needs it.

    Examples:
        >>> selector = Selector(Teaching("co_teaching", forget=0.5, ramp=0), n_peers=2)
        >>> losses = torch.tensor([[0.1, 0.2, 3.0, 4.0], [5.0, 0.5, 0.25, 6.0]])
        >>> kept = selector(losses, epoch=0)
        >>> kept.int().tolist()
        [[0, 1, 1, 0], [1, 1, 0, 0]]
        >>> (losses * selector.weights(kept)).sum(-1)
        tensor([1.6000, 2.7500])
    """

    threshold: Tensor
    history: Tensor
    picked: Tensor
    visited: Tensor

    def __init__(self, teaching: Teaching, *, n_peers: int, n_rows: int | None = None) -> None:
        super().__init__()
        method = teaching.method
        check_peer_count(teaching, n_peers)
        if teaching.forget is None and method != "decoupling":
            raise InputError(f"{method!r} needs the share of wrong labels: set Teaching(forget=).")
        self.teaching, self.n_peers = teaching, n_peers
        if method == "self_paced":
            self.register_buffer("threshold", torch.full((n_peers, 1), math.nan).float())
        if method in _CNLCU:
            if n_rows is None:
                raise InputError("CNLCU remembers each row's losses: pass n_rows=len(dataset).")
            window = _CNLCU[method][1]
            self.register_buffer("history", torch.zeros(n_peers, n_rows, window).float())
            self.register_buffer("picked", torch.zeros_like(self.history, dtype=torch.bool))
            self.register_buffer("visited", torch.full((n_rows, window), -1))

    def forward(
        self,
        losses: Array,
        *,
        epoch: int,
        labels: Array | None = None,
        predictions: Array | None = None,
        rows: Array | None = None,
    ) -> Tensor:
        """Mark the rows that each peer learns from. Call it once a step, not once a SAM pass.

        Args:
            losses: Shape `(peers, batch)`. For JoCoR, the result of `jocor_loss`.
            epoch: Counted from 0.
            labels: The given labels, shape `(batch,)`, for a forget rate per class.
            predictions: Each peer's predicted class, shape `(peers, batch)`, for co-teaching+ and
                Decoupling. If these mark no row, skip the optimiser's step.
            rows: The rows' places in the training set, shape `(batch,)`, for CNLCU. It remembers
                one loss per row and epoch, so a repeated row replaces its earlier visit.

        Returns:
            A boolean mask, shape `(peers, batch)`.
        """
        method, keep = self.teaching.method, self.teaching.keep(epoch)
        losses = as_floats(losses, "losses", like=next(self.buffers(), None)).detach()
        if method == "jocor" and losses.ndim == 1:
            return small_loss_mask(losses, keep=keep, labels=labels).expand(self.n_peers, -1)
        if method == "jocor" or losses.ndim != 2 or len(losses) != self.n_peers:
            wanted = "the result of jocor_loss" if method == "jocor" else "one row of losses a peer"
            raise InputError(f"{method!r} takes {wanted}, got shape {tuple(losses.shape)}.")
        if method == "small_loss":
            return small_loss_mask(losses, keep=keep, labels=labels)
        if method == "self_paced":
            return self._under_threshold(losses, float(keep))
        if method in _CNLCU:
            return self._by_history(losses, keep, labels, rows, epoch)
        if self.teaching._needs_predictions and epoch >= self.teaching.warmup:
            return self._in_disagreement(losses, keep, labels, predictions)
        return self._exchange(losses, keep, labels)

    def weights(self, kept: Array, row_weights: Array | None = None) -> Tensor:
        """Turn a mask into weights, such that a peer's loss is the weighted sum of its rows'.

        This is the mean over the kept rows, except that self-paced selection divides by the size
        of the batch, and Decoupling by at least a tenth of it.
        """
        weights = kept = as_tensor(kept, "kept").float()
        if row_weights is not None:
            row_weights = as_floats(row_weights, "row_weights", like=kept)
            weights = kept * row_weights
        divisor = weights.sum(-1, keepdim=True)
        if least := _LEAST_DIVISOR.get(self.teaching.method):
            whole = kept.shape[-1] if row_weights is None else row_weights.sum()
            divisor = divisor.clamp(min=least * whole)
        return weights / divisor.clamp(min=1e-30)

    def _exchange(
        self,
        scores: Tensor,
        keep: float | Tensor,
        labels: Array | None,
        among: Tensor | None = None,
    ) -> Tensor:
        advice = scores.roll(-1, 0) if self.teaching.exchange == "ring" else mean_of_others(scores)
        return small_loss_mask(advice, keep=keep, labels=labels, among=among)

    def _under_threshold(self, losses: Tensor, keep: float) -> Tensor:
        if keep == 1:
            return torch.ones_like(losses, dtype=torch.bool)
        quantile = losses.float().nanquantile(keep, dim=-1, keepdim=True)
        smoothed = quantile.lerp(self.threshold.float(), _THRESHOLD_DECAY)
        self.threshold.copy_(smoothed.where(self.threshold.isfinite(), quantile))
        return losses.float() <= self.threshold

    def _in_disagreement(
        self,
        losses: Tensor,
        keep: float | Tensor,
        labels: Array | None,
        predictions: Array | None,
    ) -> Tensor:
        if predictions is None:
            raise InputError(f"{self.teaching.method!r} needs predictions=logits.argmax(-1).")
        predictions = as_labels(predictions, "predictions", like=losses)
        disputed = (predictions != predictions[0]).any(0)
        kept = self._exchange(losses, keep, labels, among=disputed)
        if isinstance(keep, Tensor):
            return kept
        return kept | (disputed & (keep * disputed.sum() < 0.9999))  # Too few to choose among.

    def _by_history(
        self,
        losses: Tensor,
        keep: float | Tensor,
        labels: Array | None,
        rows: Array | None,
        epoch: int,
    ) -> Tensor:
        if rows is None:
            raise InputError("CNLCU needs rows=, each row's place in the training set.")
        rows = as_tensor(rows, "rows", like=losses).long()
        bound, window = _CNLCU[self.teaching.method]
        place = epoch % window
        self.visited[rows, place] = epoch
        seen = self.visited[rows] >= epoch - place  # The memory starts afresh with each window.
        history = self.history[:, rows]
        history[..., place] = losses
        trials = 1 + (self.picked[:, rows] & seen)[..., :place].sum(-1)
        bonus = self.teaching.bonus * max(0.0, 1 - epoch / _BONUS_EPOCHS)
        scores = bound(history, seen, trials, bonus)
        self.history[:, rows, place] = history[..., place]
        self.picked[:, rows, place] = small_loss_mask(scores, keep=keep, labels=labels)
        return self._exchange(scores, keep, labels)
