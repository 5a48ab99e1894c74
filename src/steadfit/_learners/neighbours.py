"""A vote of the nearest training rows by angle, for wide rows such as embeddings.

Like the mixture, it follows the rows' own clusters. On narrow tables it adds nothing.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import normalize, one_hot

from steadfit._learners.fold import Fold, Inputs
from steadfit._learners.learner import FittedLearner, Learner

_NEIGHBOURS, _LEAST_SHARE = 20, 0.02  # Stored models rely on both.
# A label's reach fades by the first at each step, to a sixth after the last.
_PASSED_ON, _SPREADINGS = 0.8, 8


def nearness(cosines: Tensor) -> Tensor:
    """Weigh the nearest few, falling to 0 at the last, so that ties need no breaking."""
    edge = cosines.topk(min(_NEIGHBOURS, cosines.shape[1])).values[:, -1:]
    return (cosines - edge).add_(1e-3).clamp_(min=0)


@dataclass(frozen=True, eq=False)
class Neighbours(FittedLearner, kind="neighbours"):
    """Averages the `votes` of the `centres` nearest to `(x - mean) * scale`.

    The centres have unit length and half precision. A vote sums to its row's weight.
    """

    mean: Tensor
    scale: Tensor
    centres: Tensor
    votes: Tensor

    def logits(self, inputs: Inputs) -> Tensor:
        rows = normalize((inputs.dense.double() - self.mean) * self.scale)
        votes = nearness(rows @ self.centres.double().T) @ self.votes.double()
        return (normalize(votes, p=1) + _LEAST_SHARE).log()


def fit_neighbours(fold: Fold) -> Neighbours:
    """Spread each label over the graph of nearest rows (Zhou et al., 2004)."""
    dense, labels, weights = fold.sample(3 * fold.effort.centres)
    mean = dense.mean(0)
    rows = normalize((dense - mean) * fold.column_weights)
    links = normalize(nearness((rows @ rows.T).fill_diagonal_(-1)).mul_(weights), p=1)
    votes = own = one_hot(labels, fold.n_classes).float()
    for _ in range(_SPREADINGS):
        votes = own.lerp(links @ votes, _PASSED_ON)
    return Neighbours(mean, fold.column_weights, rows.half(), votes * weights[:, None])


LEARNERS = (
    Learner(
        "neighbours",
        fit_neighbours,
        lambda fold: fold.wide and not fold.crowded,
        "A vote of the nearest rows",
    ),
)
