"""The rows that the likelihood is fitted to: with every class, or a shortlist of each row's."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from steadfit._crowded import CROWDED, row_blocks, zeros
from steadfit.noise._combiner import Combiner, floored_log_probs
from steadfit.noise._labels import Labels

Logits = Tensor | Sequence[Tensor]  # For each learner, shape `(rows, classes)`.

_LIKELIEST = 24  # Classes; those after them are each a small part of a row's probability.
_DRAWN = 12  # Classes that stand for all of those.


def safe_log(transition: Tensor) -> Tensor:
    """The logarithm of T, floored so that a checked row may contradict a zero cell."""
    return transition.clamp(min=1e-12).log()


class Evidence(NamedTuple):
    """Each row has a column for each class or, among crowded classes, for each on its shortlist.

    Attributes:
        log_probs: Shape `(learners, rows, columns)`.
        labels: The given ones.
        weights: How much each row counts.
        allowed: From `Labels.likelihood`, shape `(rows, columns)`.
        n_classes: The classes of the whole problem.
        classes: The class in each column of a shortlist.
        log_counts: The logarithm of how many classes that column stands for.
    """

    log_probs: Tensor
    labels: Tensor
    weights: Tensor
    allowed: Tensor
    n_classes: int
    classes: Tensor | None = None
    log_counts: Tensor | None = None

    def take(self, rows: Tensor | slice) -> "Evidence":
        """Pick rows by position, mask or slice."""
        by_row = (each[rows] if isinstance(each, Tensor) else each for each in self[1:])
        return Evidence(self.log_probs[:, rows], *by_row)  # type: ignore[arg-type]

    @property
    def own(self) -> Tensor:
        """Marks the one column of each row that holds its given label."""
        if self.classes is None or self.log_counts is None:
            return self.labels[:, None] == torch.arange(self.n_classes)
        return (self.labels[:, None] == self.classes) & self.log_counts.isfinite()

    def offsets(self, bias: Tensor) -> Tensor:
        """What a bias for each class adds to each column's logit."""
        if self.classes is None or self.log_counts is None:
            return bias
        return bias.index_select(0, self.classes.flatten()).view_as(self.classes) + self.log_counts

    def log_true(self, combiner: Combiner) -> Tensor:
        """Give log p(true | x) for each column."""
        return combiner._replace(bias=self.offsets(combiner.bias)).log_true(self.log_probs)

    def log_transition(self, transition: Tensor) -> Tensor:
        """Give log T or, for a shortlist, only log T[each column's class, the row's label]."""
        return safe_log(transition if self.classes is None else transition[self.cells])

    @property
    def cells(self) -> tuple[Tensor, Tensor]:
        """The cells of T that a shortlist meets."""
        assert self.classes is not None
        return self.classes, self.labels[:, None]

    def top(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's highest probability of a single class, and that class."""
        if self.classes is None or self.log_counts is None:
            return probabilities.max(1)
        highest, column = (probabilities / self.log_counts.exp().clamp(min=1)).max(1)
        return highest, self.classes.gather(1, column[:, None])[:, 0]

    def mean(self, probabilities: Tensor, weights: Tensor | None = None) -> Tensor:
        """Average over the rows, for each class."""
        weights = torch.ones_like(self.weights) if weights is None else weights
        if self.classes is None:
            return weights @ probabilities / weights.sum()
        cells = (weights[:, None] * probabilities).flatten()
        return self.classes.flatten().bincount(cells, self.n_classes) / weights.sum()

    def spread(self, probabilities: Tensor) -> Tensor:
        """Give each class its column. From a shortlist they are many, and float32."""
        if self.classes is None:
            return probabilities
        whole = zeros(len(self.labels), self.n_classes, dtype=torch.float32)
        return whole.scatter_add_(1, self.classes, probabilities.float())


def log_probs_of(logits: Logits, rows: Tensor | slice) -> Tensor:
    """The learners' floored log-probabilities for some rows; float32 among crowded classes."""
    stacked = torch.stack([each[rows] for each in logits]).detach().cpu()
    dtype = torch.float32 if stacked.shape[-1] > CROWDED else torch.float64
    return floored_log_probs(stacked, dtype)


def gather_evidence(logits: Logits, labels: Labels) -> Evidence:
    """Among crowded classes, shortlist a row's likeliest, its labels, and a sample of the rest.

    The sample is weighted so that sums over all classes stay unbiased, as in sampled softmax
    (Bengio and Senecal, 2008). A step of the optimiser then costs the same for any number of them.
    """
    n_classes = labels.n_classes
    known = labels.given, labels.weights
    if n_classes <= CROWDED:
        return Evidence(log_probs_of(logits, slice(None)), *known, labels.likelihood(), n_classes)
    generator, parts = torch.Generator().manual_seed(0), []
    starts = torch.randint(n_classes, (len(labels), 1), generator=generator)
    drawn = (starts + torch.arange(_DRAWN) * n_classes // _DRAWN) % n_classes
    listed = torch.cat([labels.given[:, None], labels.best[:, None], drawn], 1)
    for rows in row_blocks(len(labels), n_classes * len(logits)):
        log_probs = log_probs_of(logits, rows)
        own = torch.cat([log_probs.sum(0).topk(_LIKELIEST).indices, listed[rows]], 1)
        parts.append((own, log_probs.gather(2, own.expand(len(logits), -1, -1))))
    classes = torch.cat([own for own, _ in parts])
    counts = torch.ones(classes.shape, dtype=torch.float64)
    counts[:, -_DRAWN:] = n_classes / _DRAWN
    for column in range(_LIKELIEST, classes.shape[1]):  # No class may count twice.
        counts[:, column] *= (classes[:, :column] != classes[:, column, None]).all(1)
    log_probs = torch.cat([each for _, each in parts], 1).double()
    allowed = labels.likelihood(classes) * (counts > 0)
    return Evidence(log_probs, *known, allowed, n_classes, classes, counts.log())
