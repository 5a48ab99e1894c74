"""Categories of many levels, such as a shop or a postcode, by the labels that each level had.

The other learners see only the commonest levels. This one counts a fold's own labels, so it is
cross-fitted like them: no row's answer owes anything to its label.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import cross_entropy

from steadfit._data.columns import Column
from steadfit._data.features import Features
from steadfit._data.inference import MAX_LEVELS
from steadfit._errors import listing
from steadfit._learners.fold import Fold, Inputs, Subset
from steadfit._learners.learner import FittedLearner, Learner, pack_sparse, unpack_sparse
from steadfit._notes import note
from steadfit.noise.internal import minimise, normal_cost

_LEAST_RARE = 50  # Where the levels are not too many, fewer that share a code lose next to nothing.
_USUAL_SMOOTHING = 2.0  # Rows' worth of the class shares that each level starts with.
_SMOOTHING_SPREAD, _TRUST_SPREAD = 1.5, 1.0  # Of the priors; the first is on the log scale.
_MOST_CELLS = 2_000_000  # Columns x rows x classes; two parameters a column need no more.


@dataclass(frozen=True, eq=False)
class TargetEncoding(FittedLearner, kind="target_encoding"):
    """Adds each of a row's levels' evidence to the log of the class shares. Unseen ones have none.

    Attributes:
        names: The columns.
        levels: Those of each column.
        log_shares: Shape `(classes,)`.
        cells: The row and the class of each piece of `evidence`. The rows are all the levels.
        evidence: What a level adds to a class's logit.
    """

    names: list[str]
    levels: list[list[str]]
    log_shares: Tensor
    cells: Tensor
    evidence: Tensor

    def raw_columns(self) -> list[str]:
        return self.names

    def logits(self, inputs: Inputs) -> Tensor:
        evidence = _indicators(self._columns, inputs) @ self._table
        return torch.from_numpy(evidence.toarray()).add_(self.log_shares)

    @cached_property
    def _columns(self) -> list[Column]:
        pairs = zip(self.names, self.levels, strict=True)
        return [Column(name, "category", tuple(own)) for name, own in pairs]

    @cached_property
    def _table(self) -> sparse.csr_array:
        shape = sum(map(len, self.levels)), len(self.log_shares)
        return unpack_sparse(self.cells, self.evidence, shape)


def _many_levelled(fold: Fold) -> list[Column]:
    """The categories whose levels the dense inputs cannot tell apart, with a code for each."""
    return [
        replace(column, levels=column.levels + column.rare, rare=())
        for column in fold.columns
        if len(column.levels) + len(column.rare) > MAX_LEVELS or len(column.rare) >= _LEAST_RARE
    ]


def fit_target_encoding(fold: Fold) -> TargetEncoding:
    """Multiply the columns' smoothed odds, each to a power that the validation rows choose."""
    columns, shares = _many_levelled(fold), fold.label_shares
    named = listing(f"{column.name} ({len(column.levels):,})" for column in columns)
    note(f"Learnt the many levels of {named} by cross-fitted target encoding.")
    met = _indicators(columns, fold.train.source)
    column_of = np.repeat(np.arange(len(columns)), [len(column.levels) for column in columns])

    def ratios(rows: Subset) -> sparse.csr_array:
        """The weight of each level's rows of each class, over that class's share."""
        counts = sparse.csr_array(met[rows.rows].T @ rows.by_class(fold.n_classes))
        counts.data /= shares.numpy()[counts.indices]
        return counts

    # Log smoothing and trust, both as departures from what serves without validation.
    free = [shares.new_zeros(len(columns), requires_grad=True) for _ in range(2)]

    def evidence(ratio: Tensor, column: Tensor) -> Tensor:
        trust = len(columns) ** -0.5 + free[1][column]
        return trust * (ratio / (_USUAL_SMOOTHING * free[0][column].exp())).log1p()

    if fold.validation is not fold.train:
        most = max(1, _MOST_CELLS // (len(columns) * fold.n_classes))
        shuffled = np.random.default_rng(fold.seed).permutation(len(fold.validation))
        rows, trained = fold.validation.take(shuffled[:most]), ratios(fold.train)
        own = met[rows.rows].tocoo()
        pieces, ratio = pack_sparse(trained[own.col])
        row, column = (torch.tensor(of[pieces[0].numpy()]) for of in (own.row, column_of[own.col]))

        def cost() -> Tensor:
            logits = shares.log().expand(len(rows), -1)
            logits = logits.index_put((row, pieces[1]), evidence(ratio.double(), column), True)
            misfit = cross_entropy(logits, rows.labels, reduction="none") @ rows.weights
            return misfit + sum(map(normal_cost, free, (_SMOOTHING_SPREAD, _TRUST_SPREAD)))

        minimise(cost, free, rows.weights.sum())
    cells, ratio = pack_sparse(ratios(fold.whole))
    return TargetEncoding(
        names=[column.name for column in columns],
        levels=[list(column.levels) for column in columns],
        log_shares=shares.log(),
        cells=cells,
        evidence=evidence(ratio, torch.tensor(column_of)[cells[0]]).detach().float(),
    )


def _indicators(columns: list[Column], inputs: Inputs) -> sparse.csr_array:
    """Mark each row's levels, shape `(rows, the levels of all columns)`."""
    codes = Features(columns).transform(inputs.frame).codes
    starts = np.cumsum([0, *(len(column.levels) for column in columns)])
    rows, places = np.nonzero(codes >= 0)
    levels = starts[places] + codes[rows, places]
    return sparse.csr_array((np.ones(len(rows)), (rows, levels)), (len(codes), starts[-1]))


LEARNERS = (
    Learner(
        "target-encoding",
        fit_target_encoding,
        lambda fold: bool(_many_levelled(fold)),
        "The labels that each level of a large category had",
    ),
)
