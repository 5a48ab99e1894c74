"""Stacking: from the learners' logits to the probabilities of the true class."""

from typing import NamedTuple

import torch
from torch import Tensor

from steadfit.noise._inverse import inverse_of

_UNMIXED_SOFTNESS = 0.03  # Undoing T can give shares below 0. Stored models rely on it.


class Relabeller(NamedTuple):
    """A model of p(true | x, label), for mistakes that are made consistently.

    Its logits are `weights . learners + bias + log p(label | x) mix + by_label[label]`, where
    `given_weights` and `given_bias` stack the learners into p(label | x).
    """

    given_weights: Tensor
    given_bias: Tensor
    weights: Tensor
    bias: Tensor
    mix: Tensor
    by_label: Tensor

    def log_given(self, log_probs: Tensor) -> Tensor:
        """Give log p(label | x) from the learners' log-probabilities."""
        return _stack(log_probs, self.given_weights, self.given_bias)

    def logits(self, log_probs: Tensor, labels: Tensor) -> Tensor:
        """Of p(true | x, label)."""
        return self._scores(log_probs) + self.by_label[labels]

    def probabilities(self, log_probs: Tensor) -> Tensor:
        """Give p(true | x), the mean over the labels that a row might get."""
        shared, by_label = self._scores(log_probs).softmax(1), self.by_label.exp()
        return shared * (self.log_given(log_probs).exp() / (shared @ by_label.T) @ by_label)

    def _scores(self, log_probs: Tensor) -> Tensor:
        mixed = self.log_given(log_probs) @ self.mix
        return torch.tensordot(self.weights, log_probs, 1) + self.bias + mixed


class Combiner(NamedTuple):
    """p(true | x) = softmax(sum_m weights[m] log p_m(x) + bias).

    Attributes:
        weights: One for each learner; if twice as many, then also for each with T undone.
        bias: One for each class.
        transition: The T[true, given] that it was fitted with.
        relabeller: Where checked rows showed consistent mistakes, a second opinion.
        share: How much of the result is the relabeller's.
    """

    weights: Tensor
    bias: Tensor
    transition: Tensor
    relabeller: Relabeller | None = None
    share: float = 1.0

    def log_true(self, log_probs: Tensor) -> Tensor:
        """Give log p(true | x) from `floored_log_probs`, shape `(learners, rows, classes)`."""
        if self.relabeller is not None:
            own = self._replace(relabeller=None).log_true(log_probs).exp()
            return own.lerp(self.relabeller.probabilities(log_probs), self.share).log()
        if len(self.weights) > len(log_probs):
            log_probs = with_unmixed(log_probs, self.transition)
        return _stack(log_probs, self.weights, self.bias)

    def uses(self, learner: int, n_learners: int) -> bool:
        """Tell whether a learner has any say."""
        return self.relabeller is not None or bool(self.weights[learner::n_learners].any())


def floored_log_probs(logits: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """Normalise each learner's logits, and limit how far one learner can veto a class."""
    return logits.to(dtype).log_softmax(-1).clamp_(min=-14)


def with_unmixed(log_probs: Tensor, transition: Tensor) -> Tensor:
    """Follow the learners' log-probabilities with the same again, the flips taken out.

    A learner of the given labels predicts p T. Sharpening undoes flips that go everywhere alike,
    but only T's inverse undoes those that go to one class.
    """
    unmixed = soft_log(log_probs.exp() @ inverse_of(transition), _UNMIXED_SOFTNESS)
    return torch.cat([log_probs, unmixed.log_softmax(-1)])


def soft_log(estimates: Tensor, softness: float) -> Tensor:
    """The logarithm, up to a constant, of estimated shares that may have come out below 0."""
    return (estimates / softness).asinh()


def _stack(log_probs: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return (torch.tensordot(weights.to(log_probs), log_probs, 1) + bias.to(log_probs)).log_softmax(
        1
    )
