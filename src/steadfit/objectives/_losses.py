"""Losses that lean training towards an objective. Each gives one value a row."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy


def logit_adjusted_loss(
    logits: Tensor, targets: Tensor, prior: Tensor, *, strength: float = 1.0
) -> Tensor:
    """Cross-entropy of `logits + strength * log(prior)` (Menon et al., 2021).

    Predict from the raw logits afterwards: they then serve balanced accuracy.

    Args:
        logits: Shape `(rows, classes)`.
        targets: Class indices, shape `(rows,)`.
        prior: The training frequency or count of each class.
        strength: The paper's tau; 0 gives plain cross-entropy.

    Examples:
        >>> logits, prior = torch.tensor([[2.0, 1.0, 0.0]]), torch.tensor([0.6, 0.3, 0.1])
        >>> logit_adjusted_loss(logits, torch.tensor([2]), prior)
        tensor([3.9795])
    """
    adjustment = strength * prior.float().clamp_min(1e-12).log().to(logits.device)
    return cross_entropy(logits + adjustment, targets, reduction="none")


def csst_loss(logits: Tensor, targets: Tensor, gain: Tensor) -> Tensor:
    """The hybrid loss of cost-sensitive self-training (Rangwani et al., 2022).

    Its minimiser predicts the class of highest expected gain. A diagonal gain is logit adjustment.

    Args:
        logits: Shape `(rows, classes)`.
        targets: Class indices, shape `(rows,)`.
        gain: H[true, predicted], at least 0, with a positive diagonal.
    """
    diagonal = gain.diagonal()
    return -(gain[targets] / diagonal * (logits - diagonal.log()).log_softmax(-1)).sum(-1)


def csst_mask(logits: Tensor, gain: Tensor, *, divergence: float = 0.05) -> Tensor:
    """Mark the unlabelled rows whose softmax is near the gain's row for their predicted class.

    For a diagonal gain, the default KL `divergence` asks for a confidence above 0.951.
    """
    wanted = (gain / gain.sum(1, keepdim=True))[logits.argmax(-1)]
    log_seen = logits.detach().log_softmax(-1)
    return (torch.xlogy(wanted, wanted) - wanted * log_seen).sum(-1) < divergence
