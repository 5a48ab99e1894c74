"""Minus the log-likelihood of the labels, with its gradient. A fit asks for it very often."""

from typing import NamedTuple

import torch
from torch import Tensor

from steadfit.noise._evidence import Evidence

_BLOCK_CELLS = 2**16  # Rows times classes, to stay in the processor's cache.


class Slopes(NamedTuple):
    """The misfit's gradient, by what it is for."""

    weights: Tensor
    bias: Tensor
    log_transition: Tensor | None


class _Block(NamedTuple):
    """Some rows of `Evidence`, which run along the last axis: sums over few classes are slow."""

    rows: slice
    log_probs: Tensor
    labels: Tensor
    weights: Tensor
    likelihood: Tensor
    classes: Tensor | None
    log_counts: Tensor | None


class Misfit:
    """The misfit to some rows. Its gradient is p - q, several times quicker than autograd's.

    Args:
        evidence: The rows.
        log_transition: As `Evidence.log_transition` gives it, if it is the same in every call.
    """

    def __init__(self, evidence: Evidence, log_transition: Tensor | None = None) -> None:
        self._blocks = []
        step = max(1, _BLOCK_CELLS // evidence.allowed.shape[1])
        for start in range(0, len(evidence.labels), step):
            part = evidence.take(rows := slice(start, start + step))
            log_probs, allowed = part.log_probs.mT.flatten(1), part.allowed.T.contiguous()
            shortlist = (part.classes, part.log_counts)
            turned = (each if each is None else each.T.contiguous() for each in shortlist)
            block = _Block(rows, log_probs, part.labels, part.weights, allowed, *turned)
            if log_transition is not None:
                block = block._replace(likelihood=_likelihood(block, log_transition))
            self._blocks.append(block)

    def __call__(
        self, weights: Tensor, bias: Tensor, log_transition: Tensor | None = None
    ) -> tuple[float, Slopes]:
        """Pass `log_transition` here unless it is fixed. No tensor may require a gradient."""
        misfit, of_weights, of_bias = 0.0, torch.zeros_like(weights), torch.zeros_like(bias)
        of_cells = None if log_transition is None else torch.zeros_like(log_transition)
        for block in self._blocks:
            rows, log_probs, labels, counted, likelihood, classes, log_counts = block
            p = (weights @ log_probs).view_as(likelihood)
            p += bias[:, None] if log_counts is None else bias[classes].add_(log_counts)
            p = p.sub_(p.amax(0)).clamp_(min=-200).exp_()
            q = p * (likelihood if log_transition is None else _likelihood(block, log_transition))
            totals, explained = p.sum(0), q.sum(0)
            errors = p.mul_(counted / totals).sub_(q.mul_(counted / explained))
            misfit += float(counted @ totals.div_(explained).log_())
            of_weights.addmv_(log_probs, errors.view(-1))
            if classes is None:
                of_bias += errors.sum(1)
            else:
                of_bias += classes.view(-1).bincount(errors.view(-1), len(bias))
            if of_cells is not None and classes is None:
                of_cells.scatter_add_(1, labels.expand_as(q), q.neg_())
            elif of_cells is not None:
                of_cells[rows] = q.neg_().T
        return misfit, Slopes(of_weights, of_bias, of_cells)


def _likelihood(block: _Block, log_transition: Tensor) -> Tensor:
    """The chance of each row's labels, were its class that of each column."""
    if block.classes is not None:
        return block.likelihood * log_transition[block.rows].T.exp()
    flips = log_transition.exp().gather(1, block.labels.expand_as(block.likelihood))
    return flips.mul_(block.likelihood)
