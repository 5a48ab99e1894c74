"""What the rest of steadfit may use of this package, beyond its public names. It may change."""

from steadfit.noise._combiner import Combiner, Relabeller, floored_log_probs, soft_log
from steadfit.noise._design_effect import class_effects, design_effect
from steadfit.noise._draws import LEAST_SAMPLE, recorded_weights
from steadfit.noise._labels import TINY_CLASS, Draw, Labels
from steadfit.noise._minimise import minimise, normal_cost
from steadfit.noise._model import Inference, NoiseModel
from steadfit.noise._relabel import (
    cross_fit_relabeller,
    fit_relabeller,
    relabeller_share,
    revise_posterior,
)
from steadfit.noise._tally import Tally, count, tally_checked, tally_given
from steadfit.noise._transition import (
    NoiseFit,
    Source,
    as_transition,
    forget_rates,
    forward_corrected_loss,
    stated_transition,
)
from steadfit.noise._votes import Votes
