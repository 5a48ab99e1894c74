"""Selection by small loss, in a framework's own training step."""

from dataclasses import replace

from torch import Tensor
from torch.nn.functional import cross_entropy

from steadfit._errors import InputError
from steadfit.teaching import Teaching, small_loss_mask
from steadfit.teaching.internal import default_ramp

_IGNORED = -100  # The label that torch's cross-entropy skips.


def checked_teaching(teaching: Teaching | None) -> Teaching | None:
    """A framework has one network, and nothing that could estimate the noise."""
    if teaching is not None and (
        not isinstance(teaching, Teaching)
        or teaching.method != "small_loss"
        or teaching.forget is None
    ):
        raise InputError(
            f"teaching must be like Teaching('small_loss', forget=0.2), got {teaching!r}. For "
            "co-teaching and the other methods, pass the models to steadfit.train."
        )
    return teaching


class Selection:
    """The rows of one micro-batch. Its first pass chooses them, and SAM's second keeps to them."""

    def __init__(self, teaching: Teaching, epoch: int, n_epochs: int | None) -> None:
        ramp = default_ramp(n_epochs) if teaching.ramp is None else teaching.ramp
        self._keep = replace(teaching, ramp=ramp).keep(epoch)
        self._targets: Tensor | None = None

    def targets(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The targets, with -100 for each row that is dropped."""
        if (
            logits.ndim != 2
            or logits.shape[1] < 2
            or targets.ndim != 1
            or targets.is_floating_point()
        ):
            raise InputError(
                "Selection by small loss needs a logit for each class and one class index a row, "
                f"got the shapes {[*logits.shape]} and {[*targets.shape]}. Leave out teaching."
            )
        if self._targets is None:
            rows = (targets != _IGNORED).nonzero()[:, 0]
            self._targets = targets.clone()
            if len(rows):
                losses = cross_entropy(logits.detach()[rows], targets[rows], reduction="none")
                kept = small_loss_mask(losses, keep=self._keep, labels=targets[rows])
                self._targets[rows[~kept]] = _IGNORED
        return self._targets


def mean_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The cross-entropy over the rows that are left; 0 if none is."""
    return cross_entropy(logits, targets, reduction="sum") / (targets != _IGNORED).sum().clamp(
        min=1
    )
