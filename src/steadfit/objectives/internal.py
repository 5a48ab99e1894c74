"""What the rest of steadfit may use of this package, beyond its public names. It may change."""

from steadfit.objectives._bind import bind_goal, bind_to_outputs, checked_objective
from steadfit.objectives._custom import UnsavedFunction
from steadfit.objectives._decision import bayes_rule, needs_rows, tune_rule
from steadfit.objectives._gain import LEAST_MIX, Policy, logit_gradient, pair_chances, pair_gains
from steadfit.objectives._goal import DESCRIPTIONS, SPECS, Goal, as_number, find_class
from steadfit.objectives._interval import LEVEL, interval
from steadfit.objectives._losses import csst_loss, csst_mask, logit_adjusted_loss
from steadfit.objectives._metrics import ratio, shares, soft_targets
from steadfit.objectives._multipliers import Multipliers, check_differentiable, instant_multipliers
from steadfit.objectives._specs import (
    Objective,
    Require,
    floor_of,
    is_ceiling,
    requirements,
    with_floor,
)
from steadfit.objectives._verdict import (
    Status,
    Verdict,
    as_shown,
    rule_bounds,
    rule_figures,
    shortfall,
    status_of,
    verdicts,
    warn_if_missed,
)
