"""The kernel learner again, with each row weighted by the chance that its label is right.

Wrong labels force a ridge to be smooth. Without them it can follow the classes' finer edges. Only
the fold's own rows judge a label, so no held-out label has a say.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from steadfit._learners.fold import Fold
from steadfit._learners.kernel import (
    Kernel,
    log_shares,
    may_be_refitted,
    place,
    random_signs,
    similarity_blocks,
    solve,
    training_rows,
    try_on_a_few,
)
from steadfit._learners.learner import Constant, Learner
from steadfit.noise.internal import Labels, NoiseModel

_LEAST_CHANCE = 0.1  # A row that counts for less is not worth its time.
_MOST_LEVERAGE = 0.9  # Nearer to 1, the error of its estimate would swamp what is left.


def fit_corrected_kernel(fold: Fold) -> Kernel | Constant:
    """Judge each label by the first round's kernel, and fit again with the same metric."""
    plain, correction = fold.fitted["kernel"], fold.correction
    if not isinstance(plain, Kernel) or plain.probed is None or correction is None:
        return Constant.of(fold)
    dense, labels, weights = training_rows(fold)
    rows, given = place(dense, plain.metric), one_hot(labels, fold.n_classes)
    logits = log_shares(from_the_others(plain, rows, given, random_signs(fold, len(rows))))
    model = NoiseModel([logits], Labels.of(labels, fold.n_classes, weights=weights))
    right = 1 - model.infer(model.fit(correction.transition), "stated")[1].p_wrong.float()

    kept = right > _LEAST_CHANCE
    weights = (weights * right * correction.log_weights.exp().float()[labels])[kept]
    weights *= right[kept].mean() / weights.mean()
    counts = labels[kept].bincount(weights, fold.n_classes) + 0.5
    problem = rows[kept], given[kept] - (prior := counts / counts.sum()), weights.sqrt()[:, None]
    return Kernel(plain.metric, *solve(*problem, *try_on_a_few(fold, *problem)), prior)


def from_the_others(fit: Kernel, rows: Tensor, given: Tensor, signs: Tensor) -> Tensor:
    """About what a fit would estimate for each of its placed rows, had it not seen that row.

    A row's leverage is how much of its own target comes back in its estimate. The random signs
    show that, where the exact figure would need the Gram matrix's inverse.
    """
    assert fit.probed is not None
    both = torch.cat([fit.coefficients, fit.probed]).T
    estimates = torch.cat([block @ both for block in similarity_blocks(rows, fit.centres.float())])
    own, echoes = estimates.split([len(fit.prior), signs.shape[1]], 1)
    leverages = (echoes * signs).mean(1, keepdim=True).clamp(0, _MOST_LEVERAGE)
    return (own + fit.prior - leverages * given) / (1 - leverages)


def _applies(fold: Fold) -> bool:
    return isinstance(fold.fitted.get("kernel"), Kernel) and may_be_refitted(fold)


LEARNERS = (Learner("corrected-kernel", fit_corrected_kernel, _applies, corrected=True),)
