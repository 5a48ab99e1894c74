"""Whether to believe a fitted transition matrix.

Classes that overlap give the same labels as separable classes with flips, so a clean but hard
problem reads as noisy. The two can only be told apart where most rows are beyond doubt.
"""

import torch

from steadfit.noise._likelihood import (
    Evidence,
    Fit,
    blend_log_probs,
    fit_blend,
    joint_log_probs,
    safe_log,
)

_LEAST_SEPARATION = 0.78
_LEAST_PREDICTED = 10  # Rows, for a class to count as one that is predicted.
_LEAST_GAIN = 15.0  # In log-likelihood, over knowing nothing but the shares of the labels.


def can_tell_noise_from_overlap(evidence: Evidence, fit: Fit) -> bool:
    """Require real signal, and a top probability near 0.8 when averaged by predicted class.

    A higher rate always makes the classes look more separable, so they must look so at a rate one
    standard error lower. And two classes must be predicted: otherwise a rare class that is hard to
    find is explained away as flips from the common one.
    """
    n_rows, n_classes = evidence.weights.sum(), len(fit.transition)
    log_true = blend_log_probs(evidence.log_probs, fit.blend, fit.bias)
    likelihood = joint_log_probs(evidence, log_true, safe_log(fit.transition)).logsumexp(1)
    shares = evidence.labels.bincount(evidence.weights, n_classes) / n_rows
    if evidence.weights @ (likelihood - safe_log(shares)[evidence.labels]) < _LEAST_GAIN:
        return False

    rate = log_true.exp().mean(0) @ (1 - fit.transition.diagonal())
    # Two classes are told apart by the surest quarter of their own rows alone.
    error = (rate * (1 - rate) / (n_rows * 2 / n_classes / 4)).sqrt()
    cautious = fit.transition.lerp(torch.eye(n_classes).double(), (error / rate).clamp(max=1))
    fit = fit_blend(evidence, cautious, start=fit)
    confidence, predicted = blend_log_probs(evidence.log_probs, fit.blend, fit.bias).exp().max(1)
    sizes = predicted.bincount()
    means = (predicted.bincount(confidence) / sizes)[sizes >= _LEAST_PREDICTED]
    return len(means) >= 2 and bool(means.mean() >= _LEAST_SEPARATION)
