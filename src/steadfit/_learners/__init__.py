"""The learners of `blend` mode: one file each, with its training and its fitted form."""

from importlib import import_module

from steadfit._learners.learner import Learner

import_module(f"{__name__}.probabilities")  # No default, but a stored model may need its kind.

# Each of these modules has a tuple `LEARNERS`.
_BUILT_IN = (
    "trees",
    "linear",
    "networks",
    "kernel",
    "corrected_kernel",
    "self_training",
    "mixture",
    "corrected_mixture",
    "neighbours",
    "prototypes",
    "target_encoding",
)

DEFAULT_LEARNERS: tuple[Learner, ...] = tuple(
    learner for name in _BUILT_IN for learner in import_module(f"{__name__}.{name}").LEARNERS
)
