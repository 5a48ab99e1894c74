"""How much work `fit` does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    """The sizes that trade time for accuracy. They are the same for every data set.

    Attributes:
        folds: Parts that are held out in turn.
        tree_rate: The learning rate of boosting.
        centres: Rows that the kernel learner compares with, where it does not take them all.
        width: Units in each hidden layer of a network.
        steps: Updates of a network on a table of ordinary size; 0 for no networks.
        sharp: Whether networks take sharpness-aware steps, and some are co-taught.
    """

    folds: int
    tree_rate: float
    centres: int
    width: int
    steps: int
    sharp: bool = False


EFFORTS = {
    "quick": Effort(3, 0.3, 700, 0, 0),
    "standard": Effort(5, 0.15, 1700, 128, 200),
    "thorough": Effort(10, 0.06, 3000, 192, 600, sharp=True),
}
