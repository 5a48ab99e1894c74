"""Stateless rules on per-row losses."""

import numpy as np
import torch
from torch import Tensor

from steadfit._arrays import Array, as_floats, as_labels, as_tensor
from steadfit._errors import InputError
from steadfit.geometry.internal import check_targets

_ROUNDING = 1e-4  # (1 - 0.9) * 10 must count as one row, in float32 too.


def small_loss_mask(
    losses: Array,
    *,
    keep: float | Array,
    labels: Array | None = None,
    among: Array | None = None,
) -> Tensor:
    """Mark the rows with the smallest loss, as in co-teaching (Han et al., 2018).

    Ties go to the earlier row, and NaN ranks last.

    Args:
        losses: Per-row losses, shape `(batch,)` or `(peers, batch)`.
        keep: Share to keep (R), in `(0, 1]`: rounded down, but never to no rows. Or an array with
            one share per class, applied within each given label and rounded up, which stops
            rare classes from being dropped for their high loss.
        labels: The given labels, shape `(batch,)`. Needed with a share per class.
        among: Boolean, shape `(batch,)`. Only these rows are counted and can be kept.

    Returns:
        A boolean mask of the shape of `losses`.

    Examples:
        >>> small_loss_mask(torch.tensor([0.3, 2.0, 0.1, 0.9]), keep=0.5).tolist()
        [True, False, True, False]
    """
    losses, keep = as_floats(losses, "losses"), _as_shares(keep)
    among = None if among is None else as_tensor(among, "among", like=losses).bool()
    order = losses.detach().argsort(stable=True)
    if isinstance(keep, Tensor) and keep.ndim:
        if labels is None:
            raise InputError("A share per class needs the given labels: pass labels=.")
        shares = keep.float().to(losses.device)
        groups = _as_groups(labels, losses, len(shares))
    elif among is None:
        count = max(1, int(keep * losses.shape[-1] + _ROUNDING))
        return torch.zeros_like(order, dtype=torch.bool).scatter_(-1, order[..., :count], True)
    else:
        count_among = (keep * among.sum() + _ROUNDING).floor().clamp(min=1)
        return among & (_ranks(order, (~among).long()) < count_among)

    if among is not None:  # The other rows form a last class, of which nothing is kept.
        groups = groups.masked_fill(~among, len(shares))
        shares = torch.cat([shares, shares.new_zeros(1)])
    sizes = torch.zeros_like(shares).index_add_(0, groups, shares.new_ones(len(groups)))
    limits = sizes.cumsum(0) - sizes + (shares * sizes - _ROUNDING).ceil()
    return _ranks(order, groups) < limits[groups]


def _as_shares(keep: float | Array) -> float | Tensor:
    if isinstance(keep, Tensor):
        return keep
    shares = np.asarray(keep) if isinstance(keep, float) else as_floats(keep, "keep").numpy()
    if not ((shares > 0) & (shares <= 1)).all():
        raise InputError(f"keep must be in (0, 1], got {keep}; to drop 20% pass keep=0.8.")
    return torch.from_numpy(shares) if shares.ndim else float(shares)


def _as_groups(labels: Array, losses: Tensor, n_classes: int) -> Tensor:
    if isinstance(labels, Tensor):  # Looking at its values would make every step wait for a GPU.
        return labels.long()
    groups = as_labels(labels, "labels")
    check_targets(groups, losses.shape[-1], n_classes)
    return groups.long().to(losses.device)


def _ranks(order: Tensor, groups: Tensor) -> Tensor:
    """Give each row's place when the rows are sorted by group, and within a group by `order`."""
    order = order.gather(-1, groups[order].argsort(stable=True))
    places = torch.arange(order.shape[-1], device=order.device).expand_as(order)
    return torch.empty_like(order).scatter_(-1, order, places)


def mean_of_others(scores: Tensor) -> Tensor:
    """Give each peer the mean score of the other peers; shape `(peers, batch)`."""
    # Subtracting a peer's own score from the total would let its infinity or NaN leak in.
    return torch.stack([scores.roll(shift, 0) for shift in range(1, len(scores))]).mean(0)


def jocor_loss(losses: Array, logits: Array, *, agreement: float = 0.85) -> Tensor:
    """Join the peers' losses with their disagreement, as in JoCoR (Wei et al., 2020).

    For two peers this is `(1 - agreement) (l_f + l_g) + agreement (KL(p||q) + KL(q||p))`. With
    more, the divergences of all pairs are summed and divided by `peers - 1`.

    Args:
        losses: Per-row losses against the given labels, shape `(peers, batch)`.
        logits: Shape `(peers, batch, classes)`.
        agreement: Weight of the divergence (lambda), in `[0, 1)`.

    Returns:
        One loss per row, shape `(batch,)`, which both selects the rows and trains all peers.
    """
    if not 0 <= agreement < 1:
        raise InputError(f"agreement must be in [0, 1), got {agreement}; 1 ignores the labels.")
    logits = as_floats(logits, "logits", like=losses if isinstance(losses, Tensor) else None)
    losses, n_peers = as_floats(losses, "losses", like=logits), len(logits)
    if logits.ndim != 3 or n_peers < 2:
        raise InputError(
            f"JoCoR needs logits of shape (peers, batch, classes) from two or more peers, got "
            f"{tuple(logits.shape)}. Join the peers' outputs with torch.stack."
        )
    log_p = logits.log_softmax(-1)
    p = log_p.exp()
    divergence = ((p - p.mean(0)) * (log_p - log_p.mean(0))).sum((0, 2)) * n_peers / (n_peers - 1)
    return (1 - agreement) * losses.sum(0) + agreement * divergence
