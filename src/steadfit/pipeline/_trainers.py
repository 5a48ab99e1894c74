"""The learners of `blend` mode by name, in the order in which each fold trains them."""

from collections.abc import Callable, Mapping

from steadfit.pipeline._fit_kernel import fit_kernel
from steadfit.pipeline._fit_linear import fit_linear
from steadfit.pipeline._fit_networks import fit_co_taught_networks, fit_networks
from steadfit.pipeline._fit_trees import fit_trees
from steadfit.pipeline._lesson import Lesson
from steadfit.predictor._learner import Learner

# A trainer returns None where it has nothing to learn from.
Trainers = Mapping[str, Callable[[Lesson], Learner | None]]
FIRST_ROUND: Trainers = {
    "trees": fit_trees,
    "kernel": fit_kernel,
    "linear": fit_linear,
    "networks": fit_networks,
}
SECOND_ROUND: Trainers = {
    "corrected-trees": fit_trees,
    "co-taught-networks": fit_co_taught_networks,
}
