import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode

from steadfit import InputError
from steadfit import objectives as o
from steadfit.objectives._bind import bind_goal
from steadfit.objectives._gain import logit_gradient, pair_chances
from steadfit.objectives._multipliers import instant_multipliers


def matrix(rows):
    return torch.tensor(rows, dtype=torch.float64)


T = matrix([[50, 6, 4], [8, 20, 2], [4, 3, 3]]) / 100
Z, W = matrix([[2, 0], [0, 1], [1, 1]]), matrix([[1, 0], [-1, 1], [0, 0.5]])
G = matrix(
    [[0.008992, 0.007615, 0.006705], [0.001037, 0.023293, 0.016469], [0.079038, 0.085985, 0.092434]]
)
COSTS = torch.arange(25.0).view(5, 5) % 7
ALL = torch.ones(3, 3, dtype=torch.bool)


def problem(seed, classes=5, features=7):
    generator = torch.Generator().manual_seed(seed)
    cells = torch.rand(classes, classes, generator=generator).double() + torch.eye(classes)
    cells *= torch.arange(1, classes + 1)[:, None]
    prototypes, weight = torch.randn(2, classes, features, generator=generator).double()
    return (
        cells / cells.sum(),
        prototypes,
        weight,
        torch.randn(classes, generator=generator).double(),
    )


def gain_by_autograd(function, confusion, prototypes, weight, bias):
    gain, weight = torch.zeros_like(confusion), weight.clone().requires_grad_()
    for i, j in itertools.product(range(len(gain)), repeat=2):
        mixed = 0.8 * prototypes[i] + 0.2 * prototypes[j]
        (step,) = torch.autograd.grad(
            -cross_entropy(weight @ mixed + bias, torch.tensor(i)), weight
        )
        t = torch.zeros((), dtype=torch.float64, requires_grad=True)
        moved = confusion.sum(1, keepdim=True) * (
            confusion.log() + t * prototypes @ step.T
        ).softmax(1)
        (gain[i, j],) = torch.autograd.grad(function(moved), t)
    return gain


def test_worked_examples():
    assert torch.allclose(o.selmix_gain("mean_recall", T, Z, W, None), G, atol=1e-6)
    f1 = o.selmix_gain("macro_f1", T, Z, W, torch.zeros(3))
    assert f1[1].tolist() == pytest.approx([-0.010713, 0.019342, 0.009353], abs=1e-6)
    pad = torch.nn.functional.pad
    with_bias = o.selmix_gain("mean_recall", T, pad(Z, (0, 1), value=1), pad(W, (0, 1)), None)
    assert with_bias[0].tolist() == pytest.approx([-0.002622, -0.010805, -0.008660], abs=1e-6)


def test_worked_multipliers_and_their_gradient():
    def multipliers(objective, require=(), **options):
        goal = bind_goal(objective, require, range(3), [6, 3, 1])
        return goal, instant_multipliers(goal, T, **options)

    for objective, expected in [
        ("min_recall", [0.056520, 0.130051, 0.813429]),
        ("head_tail_recall", [0.095349, 0.904651]),
    ]:
        assert multipliers(objective, omega=5)[1][0].tolist() == pytest.approx(expected, abs=1e-6)
    rule = f"coverage[*]>={0.95 / 3}"
    assert multipliers("mean_recall", rule)[1][1].tolist() == pytest.approx([0, 93.051655, 100])
    goal, (parts, rules) = multipliers("mean_recall", rule, width=0.1)
    assert rules.tolist() == pytest.approx([0, 23.407166, 89.634287])
    direction = logit_gradient(goal, T, parts, rules)
    assert direction[0].tolist() == pytest.approx([-0.045368, 0.009684, 0.035684], abs=1e-6)
    assert direction[2].tolist() == pytest.approx([-0.015408, -0.003808, 0.019216], abs=1e-6)


@pytest.mark.parametrize(
    ("objective", "function"),
    [
        *((name, getattr(o, name)) for name in ("accuracy", "balanced_accuracy", "g_mean")),
        *((name, getattr(o, name)) for name in ("h_mean", "macro_f1", "mcc", "quadratic_kappa")),
        ("min_recall", lambda c: -(-50 * o.recall(c)).logsumexp(0) / 50),
        (o.Cost(COSTS), lambda c: -(COSTS * c).sum()),
        (lambda c: c[0, 1] * c[2, 2].sqrt(),) * 2,
    ],
)
@pytest.mark.parametrize("scale", [1, 3000])
def test_the_closed_form_equals_autograd_even_for_huge_logits(objective, function, scale):
    confusion, prototypes, weight, bias = problem(0)
    arguments = confusion, prototypes, scale * weight, bias
    expected = gain_by_autograd(function, *arguments)
    assert torch.allclose(o.selmix_gain(objective, *arguments), expected, rtol=0, atol=1e-11)


def test_a_badly_missed_rule_takes_over_and_a_met_one_has_no_say():
    def lagrangian(c):
        return (o.accuracy(c) + 100 * o.precision(c)[0]) / 101

    missed = o.selmix_gain("accuracy", *problem(0), require="precision[0]>=0.99")
    assert torch.allclose(missed, gain_by_autograd(lagrangian, *problem(0)))
    met = o.selmix_gain("accuracy", *problem(0), require="precision[0]>=0.01")
    assert torch.equal(met, o.selmix_gain("accuracy", *problem(0)))


@given(st.integers(0, 1000), st.floats(0.1, 10))
def test_rotating_features_or_shifting_logits_changes_nothing_and_scale_squares(seed, scale):
    confusion, prototypes, weight, bias = problem(seed)
    rotation = torch.linalg.qr(weight.T @ prototypes + torch.eye(7))[0]
    changed = confusion, scale * prototypes @ rotation, weight @ rotation / scale, bias + 5
    expected = scale**2 * o.selmix_gain("h_mean", *problem(seed))
    assert torch.allclose(o.selmix_gain("h_mean", *changed), expected)


@pytest.mark.parametrize("objective", ["mean_recall", "min_recall", "g_mean", "h_mean"])
def test_a_dead_class_is_worth_training_on(objective):
    dead = matrix([[59, 1, 0], [1, 29, 0], [5, 5, 0]])
    gain = o.selmix_gain(objective, dead, torch.eye(3), torch.eye(3), None)
    assert gain.sum(1).argmax() == 2


def test_a_class_below_the_least_recall_has_the_gradient_it_would_have_there():
    goal = bind_goal("mean_recall", (), range(3), [1, 1, 1])
    behind = matrix([[90, 10, 0], [0, 100, 0], [66, 33, 1]])
    direction = logit_gradient(goal, behind, matrix([1]), matrix([]), least_recall=0.25)
    rows = matrix([[0.9, 0.1, 0], [0, 1, 0], [0.5, 0.25, 0.25]])
    assert torch.allclose(direction, rows.diagonal()[:, None] / 3 * (torch.eye(3) - rows))


def test_no_tensor_outgrows_a_square_of_the_classes():
    class Largest(TorchDispatchMode):
        cells = 0

        def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            self.cells = max(self.cells, result.numel() if torch.is_tensor(result) else 0)
            return result

    with Largest() as largest:
        o.selmix_gain("min_recall", *problem(0, classes=60), require="coverage[*]>=0.01")
    assert largest.cells == 60**2


def test_policies():
    worked = (pair_chances(G, ALL, "selmix") - 0.1 / 9) ** G.max()  # At the paper's temperature.
    assert (worked / worked.sum())[2].tolist() == pytest.approx(
        [0.159940, 0.171447, 0.182868], abs=1e-5
    )
    assert pair_chances(G, ALL, "greedy")[2, 2] == 1
    assert pair_chances(G - 0.01, ALL, "selmix")[0].tolist() == pytest.approx([0.1 / 9] * 3)
    for gain, policy in [(G, "uniform"), (-G, "selmix"), (0 * G, "greedy")]:
        assert torch.allclose(pair_chances(gain, ALL, policy), matrix(1 / 9))
    assert pair_chances(G, ALL & (torch.arange(3) < 2), "greedy")[2, 1] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("accuracy", T, Z, W.T, None), "as in nn.Linear"),
        (("accuracy", T * matrix([[1], [0], [1]]), Z, W, None), "Class 1 has no rows"),
        (("accuracy", T, Z / 0, W, None), "NaN"),
        (("accuracy", T - 0.03, Z, W, None), "negative"),
        ((lambda c: c.trace().item(), T, Z, W, None), "needs its gradient"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        o.selmix_gain(*arguments)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_agrees_with_the_cpu():
    rules = ["coverage[*]>=0.15", "recall[@tail]>=0.9"]
    gain = o.selmix_gain("head_tail_recall", *(t.cuda() for t in problem(0)), require=rules)
    assert torch.allclose(gain.cpu(), o.selmix_gain("head_tail_recall", *problem(0), require=rules))
