"""Maximum-margin problems as linear and quadratic programmes, for SciPy.

A model is one vector here: the weights of each logit in turn, then the biases.
"""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, nnls

from steadfit._errors import InputError, SteadfitWarning

_NEGLIGIBLE = 1e-9  # A margin below this share of the largest input counts as none.
_GAP = 1e-6  # Refinement stops when the margin is this close to its upper bound, relatively.
_ROUNDS = 60  # Of cutting planes, at most.


@dataclass(frozen=True)
class Problem:
    """The linear maps from a model to the quantities that make up its margin.

    Attributes:
        leads: To z_y - z_j, with one row for each row of data and each of its wrong classes.
        differences: To w_y - w_j, with one map for each pair of classes.
        pair_of_lead: Which of those pairs each lead belongs to.
        n_weights: How many entries of the model come before the biases.
        unit: The largest input; the solvers' tolerances are relative to it.
    """

    leads: sparse.csr_array
    differences: list[sparse.csr_array]
    pair_of_lead: np.ndarray
    n_weights: int
    unit: float


def pose(inputs: np.ndarray, targets: np.ndarray, n_logits: int, bias: bool) -> Problem:
    """Build the problem of separating `inputs` by `targets`."""
    n_features = inputs.shape[1]
    logit_of_class = np.eye(n_logits) if n_logits > 1 else np.array([[0.0], [1.0]])
    n_biases = n_logits if bias else 0
    leads, differences = [], []
    for first, second in combinations(range(len(logit_of_class)), 2):
        contrast = logit_of_class[[first]] - logit_of_class[[second]]
        rows = (targets == first) | (targets == second)
        signs = np.where(targets[rows] == first, 1.0, -1.0)[:, None]
        weights = sparse.kron(sparse.coo_array(contrast), signs * inputs[rows], format="csr")
        leads.append(sparse.hstack([weights, sparse.csr_array(signs * contrast[:, :n_biases])]))
        difference = sparse.kron(contrast, sparse.eye_array(n_features), format="csr")
        differences.append(sparse.hstack([difference, sparse.csr_array((n_features, n_biases))]))
    return Problem(
        leads=sparse.csr_array(sparse.vstack(leads)),
        differences=[sparse.csr_array(difference) for difference in differences],
        pair_of_lead=np.repeat(np.arange(len(leads)), [part.shape[0] for part in leads]),
        n_weights=n_logits * n_features,
        unit=float(np.abs(inputs).max()) or 1.0,
    )


def solve(
    problem: Problem, weight_norm: float, charged_norm: float, radius: float, *, free_bias: bool
) -> np.ndarray:
    """Find a model with the largest margin, at any scale; zero if no margin is positive.

    Args:
        problem: What to separate.
        weight_norm: The norm r of the model.
        charged_norm: The norm q of w_y - w_j that the threat charges for.
        radius: The threat's radius.
        free_bias: Leave the biases out of the model's norm.
    """
    size = problem.leads.shape[1]
    n_measured = problem.n_weights if free_bias else size
    one_logit = problem.differences[0].shape[0] == problem.n_weights
    if one_logit and size == problem.n_weights and weight_norm == charged_norm:
        radius = 0  # Every model pays the same, so the clean solution is the robust one.
    if (
        weight_norm == 2
        and n_measured == size
        and (not radius or (one_logit and charged_norm == 1))
    ):
        return _solve_quadratic(problem, radius)
    return _solve_linear(problem, weight_norm, charged_norm, radius, n_measured)


def _solve_quadratic(problem: Problem, radius: float) -> np.ndarray:
    """Find the shortest model whose leads are all 1 or more; zero if there is none.

    A radius above 0 is for one logit and an infinity-norm threat: with the model split into its
    positive and negative parts, that threat's charge is linear.
    """
    rows = problem.leads.toarray() / problem.unit
    n_leads, size = rows.shape
    if radius:
        charge = radius / problem.unit * (np.arange(size) < problem.n_weights)
        rows = np.vstack([np.hstack([rows - charge, -rows - charge]), np.eye(2 * size)])
    # The least-distance programme of Lawson and Hanson, by non-negative least squares.
    system = np.vstack([rows.T, np.arange(len(rows)) < n_leads])
    goal = np.append(np.zeros(rows.shape[1]), 1.0)
    multipliers, distance = nnls(system, goal, maxiter=30 * len(rows))
    model = rows.T @ multipliers * (distance > _NEGLIGIBLE)
    return model[:size] - model[size:] if radius else model


def _solve_linear(
    problem: Problem, weight_norm: float, charged_norm: float, radius: float, n_measured: int
) -> np.ndarray:
    """Maximise the margin over models whose first `n_measured` entries have norm 1.

    With norms of 1 and infinity this is one linear programme. Any other norm is replaced by its
    tangents, and more are added at each solution until the margin reaches the programme's bound.
    """
    size = problem.leads.shape[1]
    measured = sparse.eye_array(n_measured, size, format="csr")
    charged = problem.differences if radius else []
    lengths = [size, 1, *(part.shape[0] + 1 for part in [measured, *charged])]
    model, least_lead, *spare = _variables(lengths)
    unit_ball = _NormBound(measured @ model, weight_norm, spare[0])
    charges = [
        _NormBound(difference @ model, charged_norm, variables)
        for difference, variables in zip(charged, spare[1:], strict=True)
    ]
    leads = problem.leads @ model
    if charges:
        leads -= radius * sparse.vstack([c.bound for c in charges], "csr")[problem.pair_of_lead]
    rows = [least_lead[[0] * leads.shape[0]] - leads / problem.unit]
    rows += [row for norm in [unit_ball, *charges] for row in norm.first_rows()]

    for _ in range(_ROUNDS):
        solution = _maximise(least_lead, rows, unit_ball.bound, n_signed=size)
        ceiling = solution[size] * problem.unit
        if solution[size] <= _NEGLIGIBLE:
            return np.zeros(size)
        reached = problem.leads @ solution[:size]
        if charges:
            reached -= radius * np.array([c.value(solution) for c in charges])[problem.pair_of_lead]
        shortfall = ceiling - reached.min() / unit_ball.value(solution)
        if shortfall <= _GAP * ceiling + 10 * _NEGLIGIBLE * problem.unit:
            break
        rows += [row for norm in [unit_ball, *charges] for row in norm.rows_at(solution)]
    else:
        message = f"The solver stopped with a margin that may be {shortfall:.2g} below the largest."
        warnings.warn(message, SteadfitWarning, stacklevel=4)
    return solution[:size]


def _variables(lengths: list[int]) -> list[sparse.csr_array]:
    """Give, for each run of the programme's variables, the matrix that picks it out."""
    identity = sparse.eye_array(sum(lengths), format="csr")
    return [identity[end - n : end] for n, end in zip(lengths, np.cumsum(lengths), strict=True)]


class _NormBound:
    """The constraint |vector|_p <= bound, as rows that must be at most 0.

    It holds if shares with share_k >= bound * |vector_k / bound|^p add up to at most the bound.
    Tangents to those curves, one entry at a time, close in much faster than tangents to the ball.
    """

    def __init__(self, vector: sparse.csr_array, norm: float, variables: sparse.csr_array) -> None:
        self.vector, self.norm = vector, norm
        self.bound, self.shares = variables[:1], variables[1:]
        self.length = vector.shape[0]
        self.bounds = self.bound[[0] * self.length]

    def value(self, solution: np.ndarray) -> float:
        return float(np.linalg.norm(self.vector @ solution, self.norm))

    def first_rows(self) -> list[sparse.csr_array]:
        if self.norm == math.inf:
            return [self.vector - self.bounds, -self.vector - self.bounds]
        total = sparse.csr_array(np.ones((1, self.length))) @ self.shares - self.bound
        even = np.full(self.length, self.length ** (-1 / self.norm))
        return [total, self._tangents(even), self._tangents(-even)]

    def rows_at(self, solution: np.ndarray) -> list[sparse.csr_array]:
        if self.norm in (1, math.inf) or not self.value(solution):
            return []
        tangents = self._tangents(self.vector @ solution / self.value(solution))
        return [tangents[np.flatnonzero(tangents @ solution > 0)]]

    def _tangents(self, point: np.ndarray) -> sparse.csr_array:
        slopes = sparse.diags_array(self.norm * np.sign(point) * np.abs(point) ** (self.norm - 1))
        offsets = sparse.diags_array((1 - self.norm) * np.abs(point) ** self.norm)
        return sparse.csr_array(slopes @ self.vector + offsets @ self.bounds - self.shares)


def _maximise(
    goal: sparse.csr_array, rows: Iterable[sparse.csr_array], one: sparse.csr_array, n_signed: int
) -> np.ndarray:
    """Maximise `goal` with `rows` <= 0 and `one` = 1; only the first variables may be negative."""
    constraints = sparse.vstack(rows)
    n_rows, n_variables = constraints.shape
    result = linprog(
        -goal.toarray()[0],
        A_ub=constraints,
        b_ub=np.zeros(n_rows),
        A_eq=one,
        b_eq=[1],
        bounds=[(None, None)] * n_signed + [(0, None)] * (n_variables - n_signed),
        options={"primal_feasibility_tolerance": _NEGLIGIBLE},
    )
    if not result.success:
        raise InputError(
            f"The margin could not be solved for; rescale the inputs. {result.message}"
        )
    return result.x
