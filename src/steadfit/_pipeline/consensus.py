"""What annotators' votes add to step 3: a consensus of them and the model for each row."""

import torch
from torch import Tensor

from steadfit._crowded import CROWDED, row_blocks
from steadfit.noise.internal import Inference, Labels, revise_posterior

_LEAST_CHANCE = 1e-4  # So that the model alone rules out no class.


def with_consensus(
    inference: Inference, probabilities: Tensor, prior: Tensor, labels: Labels
) -> Inference:
    """Let the votes, and not the given label alone, speak for the rows that have any.

    `probabilities` are of the true class, from folds that saw none of the row's votes.
    """
    if (votes := labels.votes) is None:
        return inference
    strengths, posterior = votes.strengths(labels.sampled), inference.posterior.clone()
    voted = votes.counts > 0
    for rows in row_blocks(len(labels), labels.n_classes):
        logits = votes.log_likelihood(strengths, rows, labels.n_classes)
        # The model has learnt from the same annotators, so it too counts for half.
        logits += ((probabilities[rows] + _LEAST_CHANCE) * (prior + _LEAST_CHANCE)).log() / 2
        posterior[rows] = logits.softmax(1).to(posterior).where(voted[rows, None], posterior[rows])
    fresh = labels.is_checked & voted
    if fresh.any() and labels.n_classes <= CROWDED:
        posterior = revise_posterior(posterior, probabilities, labels, fresh)
    # The noise model has settled the checked rows and those of tiny classes.
    open_rows = voted & ~labels.is_checked & ~labels.tiny[labels.given]
    posterior *= ~labels.tiny
    posterior /= posterior.sum(1, keepdim=True)
    posterior[~open_rows] = inference.posterior[~open_rows]
    p_wrong = 1 - posterior.gather(1, labels.given[:, None])[:, 0].double()
    return inference._replace(
        posterior=posterior,
        p_wrong=p_wrong.where(open_rows, inference.p_wrong),
        suggested=posterior.argmax(1).where(open_rows, inference.suggested),
    )


def confidence(inference: Inference, labels: Labels) -> Tensor:
    """The chance of each row's suggested class, in step with any shift of p_wrong.

    It is NaN for a row with neither a vote nor a check.
    """
    assert labels.votes is not None
    given, told = labels.given, (labels.votes.counts > 0) | labels.is_checked
    own, best = (
        inference.posterior.gather(1, each[:, None])[:, 0].double()
        for each in (given, inference.suggested)
    )
    other = inference.p_wrong * (best / (1 - own).clamp(min=1e-12)).clamp(max=1)
    return other.where(inference.suggested != given, 1 - inference.p_wrong).where(told, torch.nan)
