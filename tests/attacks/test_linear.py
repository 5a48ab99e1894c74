import math
from itertools import product

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from steadfit import InputError
from steadfit.attacks import Threat, linear_robust_loss, linear_worst_case
from steadfit.attacks._linear import linear_robust_logits

INF = math.inf
NORMS = (1, 2, INF)


def problem(n_classes=4):
    torch.manual_seed(0)
    weight, bias = torch.randn(n_classes, 3).double(), torch.randn(n_classes).double()
    return weight, bias, torch.rand(8, 3).double(), torch.arange(8) % max(n_classes, 2)


@pytest.mark.parametrize(
    ("norm", "margin", "loss", "point"),
    [
        (INF, 2.625, 0.069936, [1.75, -0.25, 0.75]),
        (2, 2.927178, 0.052163, [1.890891, -0.281782, 0.945446]),
        (1, 3.0, 0.048587, [2, -0.25, 1]),
    ],
)
@pytest.mark.parametrize("weight", [[1, -2, 0.5], [[1, -2, 0.5]], [[0, 1, 0], [1, -1, 0.5]]])
def test_two_classes_match_known_values_however_they_are_written(norm, margin, loss, point, weight):
    inputs, threat = torch.tensor([[2, -0.5, 1]]), Threat(norm, 0.25)
    arguments = (torch.tensor(weight), None, inputs, torch.tensor([1]), threat)
    assert linear_robust_logits(*arguments).diff().item() == pytest.approx(margin, abs=1e-6)
    assert linear_robust_loss(*arguments).item() == pytest.approx(loss, abs=1e-6)
    assert linear_worst_case(*arguments)[0].tolist() == pytest.approx(point, abs=1e-6)


def test_three_classes_match_known_values():
    weight = torch.tensor([[1.0, 0], [0, 1], [-1, -1]])
    arguments = (weight, None, torch.tensor([[1, 0.2]]), torch.tensor([0]))
    assert linear_robust_loss(*arguments, Threat(INF, 0.25)).item() == pytest.approx(0.680765)
    winners = [linear_robust_logits(*arguments, Threat(INF, r)).argmax() for r in (0.399, 0.401)]
    assert winners == [0, 1]


@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_infinity_norm_answer_is_the_worst_corner_of_the_box(bounds):
    weight, bias, inputs, targets = problem()
    radius = torch.tensor([0.3, 0, 0.6]).double()
    corners = inputs + radius * torch.tensor(list(product([-1, 1], repeat=3)))[:, None]
    scores = (corners.clamp(*bounds) if bounds else corners) @ weight.T + bias
    expected = (scores - scores[:, range(8), targets, None]).amax(0)
    logits = linear_robust_logits(weight, bias, inputs, targets, Threat(INF, radius, bounds))
    assert_close(logits - logits[range(8), targets, None], expected)


@pytest.mark.parametrize(("norm", "bounds"), list(product(NORMS, [None, (0, 1)])))
def test_worst_case_is_allowed_and_attains_the_robust_margin(norm, bounds):
    weight, bias, inputs, targets = problem()
    radius = torch.tensor([0.3, 0.1, 0.6]).double()
    arguments = (weight, bias, inputs, targets, Threat(norm, radius, bounds))
    worst = linear_worst_case(*arguments)
    assert ((worst - inputs) / radius).norm(norm, dim=1).max() <= 1 + 1e-12

    def margins(logits):
        rivals = logits.scatter(1, targets[:, None], -INF)
        return logits[range(8), targets] - rivals.amax(1)

    assert_close(margins(worst @ weight.T + bias), margins(linear_robust_logits(*arguments)))


@pytest.mark.parametrize(("norm", "bounds"), list(product(NORMS, [None, (0, 1)])))
def test_loss_starts_at_the_plain_one_rises_with_the_radius_and_has_right_gradients(norm, bounds):
    weight, bias, inputs, targets = problem()
    threats = [Threat(norm, radius, bounds) for radius in (0, 0.1, 0.5)]
    losses = [
        linear_robust_loss(weight, bias, inputs, targets, t, reduction="none") for t in threats
    ]
    assert_close(losses[0], cross_entropy(inputs @ weight.T + bias, targets, reduction="none"))
    assert (torch.stack(losses).diff(dim=0) > 0).all()
    assert torch.autograd.gradcheck(
        lambda w, b: linear_robust_loss(w, b, inputs, targets, threats[-1]),
        (weight.requires_grad_(), bias.requires_grad_()),
        fast_mode=True,
    )


@pytest.mark.parametrize(("norm", "bounds"), list(product(NORMS, [None, (0, 1)])))
def test_a_zero_weight_has_the_plain_gradient(norm, bounds):
    _, _, inputs, targets = problem()
    weight = torch.zeros(4, 3, dtype=torch.float64, requires_grad=True)
    robust = linear_robust_loss(weight, None, inputs, targets, Threat(norm, 0.5, bounds))
    plain = cross_entropy(inputs @ weight.T, targets)
    assert_close(torch.autograd.grad(robust, weight), torch.autograd.grad(plain, weight))


def test_gradient_keeps_its_direction_at_a_margin_that_float32_rounds_to_certainty():
    weight, inputs = torch.tensor([20.0, 20.0], requires_grad=True), torch.tensor([[2.0, 1.0]])
    linear_robust_loss(weight, None, inputs, torch.ones(1), Threat(INF, 0.5)).backward()
    assert (weight.grad / math.exp(-40)).tolist() == pytest.approx([-1.5, -0.5], rel=1e-4)


def test_tied_weights_share_one_charge_in_the_gradient():
    weight = torch.ones(4, requires_grad=True)
    logits = linear_robust_logits(weight, None, torch.zeros(1, 4), torch.ones(1), Threat(1, 0.5))
    logits[0, 0].backward()
    assert weight.grad.sum() == 0.5


@pytest.mark.parametrize("norm", NORMS)
def test_a_missing_cell_is_a_zero_that_cannot_move(norm):
    weight, bias, inputs, targets = problem()
    gaps = inputs.clone()
    gaps[0, 1], inputs[0, 1] = math.nan, 0
    found = linear_robust_logits(weight, bias, gaps, targets, Threat(norm, 0.5))
    for rows, radius in [(slice(1), [0.5, 0, 0.5]), (slice(1, None), 0.5)]:
        expected = linear_robust_logits(weight, bias, inputs, targets, Threat(norm, radius))
        assert_close(found[rows], expected[rows])
    worst = linear_worst_case(weight, bias, gaps, targets, Threat(norm, 0.5))
    assert torch.equal(worst.isnan(), gaps.isnan())


@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_a_model_too_large_for_one_chunk_gives_the_same_answer(bounds, monkeypatch):
    arguments = (*problem(), Threat(2, 0.3, bounds))
    expected = linear_robust_logits(*arguments)
    monkeypatch.setattr("steadfit.geometry._scores._CHUNK_CELLS", 40)
    assert_close(linear_robust_logits(*arguments), expected)


def test_bad_shapes_and_options_are_refused():
    weight, bias, inputs, targets = problem()
    with pytest.raises(InputError, match="Did you mean 'mean'"):
        linear_robust_loss(weight, bias, inputs, targets, Threat(2, 1), reduction="means")
    with pytest.raises(InputError, match=r"\(3, 4\) and \(8, 3\)"):
        linear_robust_loss(weight.T, bias, inputs, targets, Threat(2, 1))
    with pytest.raises(InputError, match="bias must have 4"):
        linear_robust_loss(weight, bias[:1], inputs, targets, Threat(2, 1))
