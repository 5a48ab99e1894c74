"""How much work `fit` does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    """The sizes that trade time for accuracy. They are the same for every data set.

    Attributes:
        folds: Parts that are held out in turn.
        tree_rate: The learning rate of boosting.
        centres: Rows that the kernel learner compares with, at most.
        width: Units in each hidden layer of a network.
        steps: Updates of a network on a table of ordinary size.
        radii: The SAM radii that the first round's peers try.
        second_round: Whether to learn again once the noise is known.
    """

    folds: int
    tree_rate: float
    centres: int
    width: int
    steps: int
    radii: tuple[float, ...]
    second_round: bool


EFFORTS = {
    "quick": Effort(3, 0.2, 500, 64, 150, (0.3,), second_round=False),
    "standard": Effort(5, 0.12, 1000, 128, 300, (0.1, 0.4), second_round=True),
    "thorough": Effort(10, 0.06, 2000, 192, 700, (0.05, 0.25, 0.7), second_round=True),
}
