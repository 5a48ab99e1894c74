"""What steps 2 and 3 hand on, in either mode."""

from dataclasses import dataclass, field

from torch import Tensor

from steadfit.pipeline._attack import Contest
from steadfit.pipeline._held_out import HeldOut
from steadfit.predictor._predictor import Model


@dataclass(frozen=True, eq=False)
class Learnt:
    """A trained model, and what is known of the labels.

    Attributes:
        model: Gives the probabilities of the true class.
        held_out: Predictions for the rows that it did not see.
        noise_rate: The share of wrong labels, or NaN if it cannot be told.
        p_wrong: For each labelled row, how likely its label is wrong.
        suggested: For each labelled row, its likeliest class.
        stages: In order, the name of each stage that the report compares, and its predictions for
            the held-out rows. The first is a plain baseline.
        notes: What the user should know.
        table: Under a threat, the network's inputs for the held-out rows, to attack them.
        contest: Under a threat, how the model was chosen.
    """

    model: Model
    held_out: HeldOut
    noise_rate: float
    p_wrong: Tensor
    suggested: Tensor
    stages: dict[str, Tensor]
    notes: list[str] = field(default_factory=list)
    table: Tensor | None = None
    contest: Contest | None = None
