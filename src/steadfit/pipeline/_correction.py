"""How the second round learns the true class from labels of which some are wrong."""

from typing import NamedTuple, Self

from torch import Tensor

from steadfit.noise.internal import TINY_CLASS


class Correction(NamedTuple):
    """One step of EM inside each update: the target of a row is its posterior q.

    A label that the learner can explain as a flip then stops pulling it. Under noise most rows with
    a rare label are flips, and the few others would be outvoted, so each true class is weighted by
    one over the square root of its share. The learner's scores are its logits plus `lean`.

    Attributes:
        transition: T[true, given].
        prior: The true class shares.
        lean: The logarithm of each class's weight.
    """

    transition: Tensor
    prior: Tensor
    lean: Tensor

    @classmethod
    def of(cls, transition: Tensor, prior: Tensor, n_rows: int) -> Self:
        """Weigh the classes, so that the mean row has weight 1."""
        weights = prior.clamp(min=TINY_CLASS / n_rows).rsqrt()
        return cls(transition, prior.clamp(min=0.5 / n_rows), (weights / (weights @ prior)).log())

    def targets(self, leaning: Tensor, labels: Tensor) -> Tensor:
        """Give q times the class weights, from the softmax of the scores."""
        likelihood = self.transition.clamp(min=1e-6).T.to(leaning)
        joint = leaning.clamp(min=1e-20) * likelihood.index_select(0, labels)
        return joint / (joint @ (-self.lean).exp().to(leaning))[:, None]

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Each row's cross-entropy. With equal weights its gradient is the forward correction's."""
        log_probs = scores.log_softmax(1)
        return -(self.targets(log_probs.detach().exp(), labels) * log_probs).sum(1)
