"""How many rows each checked row stands for, going by how it was drawn."""

import torch
from scipy.special import bdtr, chdtrc
from torch import Tensor

from steadfit.noise._labels import Draw, Labels

LEAST_SAMPLE = 20  # Fewer rows than this measure nothing of use.
_PER_STRATUM = 10  # Checks. With fewer, one row would stand for too many.
_LEAST_UNSUSPECTED, _LEAST_UNSUSPECTED_SHARE = 15, 0.15  # Half suspects and half random give 0.25.
_UNLIKELY = 1e-3  # A p-value, so that a truly random sample is seldom refused.
_UNEVEN = 1.933  # Anderson and Darling's statistic, which one random sample in ten exceeds.


def sample_weights(labels: Labels, suspicion: Tensor) -> Tensor | None:
    """Give each row the number of rows that it stands for; None if the checks are no sample.

    Args:
        labels: The rows. A trusted one stands for itself.
        suspicion: How unexpected each given label is, for checks with no record of their draw.
    """
    if (weights := recorded_weights(labels)) is not None:
        return weights
    own = ~labels.is_trusted
    found = _by_rank(labels.take(own), suspicion[own])
    return None if found is None else (~own).double().masked_scatter(own, found)


def recorded_weights(labels: Labels) -> Tensor | None:
    """The same where the draws were recorded: the rounds' estimates, averaged by their sizes.

    In each, the rows checked earlier stand for themselves, and its sample for all the others (Des
    Raj, 1956). That is unbiased however the suspects were chosen, and whether or not anyone looked
    at them.
    """
    own, sampled = ~labels.is_trusted, labels.drawn == Draw.SAMPLE
    if own.any() and labels.is_checked.all():
        return torch.ones(len(labels), dtype=torch.float64)
    if sampled.sum() < LEAST_SAMPLE:
        return None
    known, rounds = labels.is_checked & own, labels.rounds
    earlier = torch.searchsorted(rounds[known].sort().values, rounds)
    later = sampled.sum() - torch.searchsorted(rounds[sampled].sort().values, rounds, right=True)
    weights = (sampled * (own.sum() - earlier) + known * later).double() / sampled.sum()
    return weights.masked_fill(~own, 1)


def _by_rank(labels: Labels, suspicion: Tensor) -> Tensor | None:
    """Take unrecorded checks for a sample, if they look like top suspects and random rows.

    The rows are ranked by suspicion and cut into strata of a few checks each, which share out their
    stratum. Rows that are known to have been listed as suspects stand for themselves. Checks that
    are spread evenly make one stratum, since unequal weights widen every interval.
    """
    weights = (labels.drawn == Draw.SUSPECT).double()
    order = suspicion.argsort(stable=True)
    order = order[weights[order] == 0]
    ranks = labels.is_checked[order].nonzero()[:, 0]
    if not _looks_random(labels.take(order), ranks):
        return None
    # A stratum reaches up to its last checked row, so sparse checks below a block of fully
    # checked suspects do not pass their rows on to it.
    sparse = int((ranks != len(order) - len(ranks) + torch.arange(len(ranks))).sum())
    sparse = sparse or len(ranks)  # With none below the block, it must stand for the rest.
    weights[order[ranks[sparse:]]], start = 1, 0
    n_open = len(order) - len(ranks) + sparse
    is_even = _is_even((ranks[:sparse] + 0.5) / n_open)
    strata = ranks[:sparse].tensor_split(1 if is_even else max(1, sparse // _PER_STRATUM))
    for stratum in strata:
        end = n_open if stratum is strata[-1] else int(stratum[-1]) + 1
        weights[order[stratum]], start = (end - start) / len(stratum), end
    return weights


def _is_even(places: Tensor) -> bool:
    """Test rising places between 0 and 1. It is keenest at the ends, where suspects would crowd."""
    logs = places.double().log() + (1 - places.double()).flip(0).log()
    return bool(-len(logs) - ((2 * torch.arange(len(logs)) + 1) * logs).mean() < _UNEVEN)


def _looks_random(ranked: Labels, ranks: Tensor) -> bool:
    """Rule out checks of suspects alone, of some classes alone, and of labels already corrected."""
    n_rows, low = len(ranked), ranks[2 * ranks < len(ranked)]
    if len(low) < max(_LEAST_UNSUSPECTED, _LEAST_UNSUSPECTED_SHARE * len(ranks)):
        return False
    lowest, highest = int((4 * ranks < n_rows).sum()), int((8 * ranks >= 7 * n_rows).sum())
    thin = min(bdtr(lowest, len(low), 1 / 2), bdtr(highest, len(ranks), 1 / 8))
    expected = ranked.take(slice((n_rows + 1) // 2)).counts.double()
    expected *= len(low) / expected.sum()
    gaps = (ranked.take(low).counts - expected).square() / (expected + 1)  # Steadied for rare ones.
    lopsided = chdtrc(max(int((expected > 0).sum()) - 1, 1), float(gaps.sum()))
    return bool(min(thin, lopsided) > _UNLIKELY and not ranked.is_wrong[ranks].all())
