"""How the second round learns the true class from labels of which some are wrong."""

from typing import NamedTuple, Self

from torch import Tensor

from steadfit.noise.internal import TINY_CLASS, NoiseFit, forward_corrected_loss


class Correction(NamedTuple):
    """One step of EM inside each update: the target of a row is its posterior q.

    A label that the learner can explain as a flip then stops pulling it. Under noise most rows with
    a rare label are flips, and the few others would be outvoted, so each true class is weighted by
    one over the square root of its share. The scores are the logits plus `log_weights`.

    Attributes:
        transition: T[true, given].
        prior: The true class shares.
        log_weights: The logarithm of each class's weight.
    """

    transition: Tensor
    prior: Tensor
    log_weights: Tensor

    @classmethod
    def of(cls, noise: NoiseFit, n_rows: int) -> Self:
        """Weigh the classes, so that the mean row has weight 1."""
        weights = noise.prior.clamp(min=TINY_CLASS / n_rows).rsqrt()
        log_weights = (weights / (weights @ noise.prior)).log()
        return cls(
            noise.transition.clamp(min=1e-6), noise.prior.clamp(min=0.5 / n_rows), log_weights
        )

    def targets(self, softmax: Tensor, labels: Tensor) -> Tensor:
        """Give q times the class weights, from the softmax of the scores."""
        likelihood = self.transition.T.to(softmax)
        joint = softmax.clamp(min=1e-20) * likelihood.index_select(0, labels)
        return joint / (joint @ (-self.log_weights).exp().to(softmax))[..., None]

    def slopes(self, softmax: Tensor, labels: Tensor) -> Tensor:
        """The gradient of `loss` by the scores."""
        targets = self.targets(softmax, labels)
        return softmax * targets.sum(-1, keepdim=True) - targets

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Each row's forward-corrected loss, times the expected weight of its true class."""
        weights = self.targets(scores.detach().softmax(1), labels).sum(1)
        return weights * forward_corrected_loss(scores, labels, self.transition)
