"""How much work `fit` does, in either mode."""

from typing import NamedTuple


class Effort(NamedTuple):
    """The sizes that trade time for accuracy. They are the same for every data set.

    Attributes:
        folds: Parts that are held out in turn.
        tree_rate: The learning rate of boosting.
        centres: Rows that the kernel learner compares with, where it does not take them all.
        width: Units in each hidden layer of a network among other learners.
        steps: Its updates on a table of ordinary size; 0 for no networks.
        peers: How many such networks each fold averages.
        network_width: As `width`, for the one network of `network` mode, as are all that follow.
        network_steps: As `steps`.
        radii: The radii that BiSAM tries.
        rates: Under a threat, the multiples of its usual learning rate that each optimiser tries.
        encoder_epochs: Passes over the rows when fine-tuning an encoder.
        attack_steps: Steps of PGD in adversarial training.
        held_rows: With fewer held-out rows than this, more parts take their turn at being held out.
        hurried: Whether the second round leaves out what would slow a short fit.
        exhaustive: Whether to take the larger text encoder, and even the learners that add little
            for their time.
    """

    folds: int
    tree_rate: float
    centres: int
    width: int
    steps: int
    peers: int
    network_width: int
    network_steps: int
    radii: tuple[float, ...]
    rates: tuple[float, ...]
    encoder_epochs: int
    attack_steps: int
    held_rows: int
    hurried: bool = False
    exhaustive: bool = False


EFFORTS = {
    "quick": Effort(3, 0.3, 700, 0, 0, 1, 128, 300, (0.2,), (1,), 1, 3, 0, hurried=True),
    "standard": Effort(5, 0.15, 1700, 128, 200, 1, 256, 1000, (0.1, 0.5), (0.5, 2), 3, 5, 2000),
    "thorough": Effort(
        10, 0.1, 3000, 128, 400, 4, 384, 3000, (0.05, 0.2, 0.8), (0.3, 1, 3), 5, 10, 5000
    )._replace(exhaustive=True),
}
