"""The learners of `blend` mode by name, in the order in which they are started."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from steadfit.pipeline._fit_clusters import fit_mixture, fit_neighbours
from steadfit.pipeline._fit_kernel import fit_kernel
from steadfit.pipeline._fit_linear import fit_linear
from steadfit.pipeline._fit_networks import (
    fit_co_taught_networks,
    fit_corrected_networks,
    fit_networks,
)
from steadfit.pipeline._fit_trees import fit_trees
from steadfit.pipeline._lesson import Lesson
from steadfit.predictor._learner import Learner


class Trainer(NamedTuple):
    """How one learner is trained.

    Attributes:
        fit: It returns None where it has nothing to learn from, or nothing to add.
        after: The learner that it needs. Most weigh the columns as the fold's trees did.
        alone: Whether it calls `train`, which borrows the global random generator.
    """

    fit: Callable[[Lesson], Learner | None]
    after: str | None = "trees"
    alone: bool = False


Trainers = Mapping[str, Trainer]
FIRST_ROUND: Trainers = {
    "trees": Trainer(fit_trees, after=None),
    "linear": Trainer(fit_linear),
    "networks": Trainer(fit_networks, alone=True),
    "kernel": Trainer(fit_kernel),
    "mixture": Trainer(fit_mixture),
    "neighbours": Trainer(fit_neighbours),
}
SECOND_ROUND: Trainers = {
    "corrected-networks": Trainer(fit_corrected_networks, alone=True),
    "co-taught-networks": Trainer(fit_co_taught_networks, alone=True),
    "corrected-trees": Trainer(fit_trees),
}
