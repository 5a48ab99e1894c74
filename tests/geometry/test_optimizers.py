import copy
import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from steadfit import InputError
from steadfit.attacks import Threat, linear_robust_loss
from steadfit.geometry import PRGD, DiagonalLinear, PowerDecay, ScaleFreeAdam, SteepestDescent
from steadfit.geometry._norms import dual_norm
from steadfit.sharpness import SAM

INF = math.inf
OPTIMIZERS = {
    "coordinate": partial(SteepestDescent, lr=0.5, weight_norm=1),
    "norm 3": partial(SteepestDescent, lr=0.3, weight_norm=3, momentum=0.5),
    "unnormalised": partial(SteepestDescent, lr=1.0, weight_norm=1.5, normalize=False),
    "sign": partial(SteepestDescent, lr=0.1, weight_norm=INF, momentum=0.9),
    "prgd": partial(PRGD, lr=1.0, warmup=10, growth=1.1),
    "adam": partial(ScaleFreeAdam, lr=0.1),
}
each_optimizer = pytest.mark.parametrize("build", OPTIMIZERS.values(), ids=OPTIMIZERS)
INPUTS = torch.randn(40, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
TARGETS = INPUTS[:, :3].argmax(1)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)).double()


def fit(model, optimizer, steps, scheduler=None):
    def closure():
        optimizer.zero_grad()
        loss = cross_entropy(model(INPUTS), TARGETS)
        loss.backward()
        return loss

    for _ in range(steps):
        loss = optimizer.step(closure)
        if scheduler:
            scheduler.step()
    return loss.item()


def flat(model):
    return parameters_to_vector(model.parameters()).detach()


def path(build, gradients, dtype=torch.float64):
    """Give the weight, from zero, after each of these gradients."""
    weight = torch.zeros(len(gradients[0]), dtype=dtype, requires_grad=True)
    optimizer, visited = build([weight]), []
    for gradient in gradients:
        weight.grad = torch.as_tensor(gradient, dtype=dtype)
        optimizer.step()
        visited.append(weight.detach().clone())
    return torch.stack(visited)


@pytest.mark.parametrize(
    ("norm", "direction", "length"),
    [
        (1, [0, -1, 0], 4),
        (1.5, [0.441622, -0.785106, 0.049069], 4.514357),
        (2, [0.588348, -0.784465, 0.196116], 5.099020),
        (3, [0.715326, -0.825987, 0.412993], 5.862917),
        (INF, [1, -1, 1], 8),
    ],
)
def test_steepest_step_matches_known_values(norm, direction, length):
    for normalize, scale in [(True, 1), (False, length)]:
        build = partial(SteepestDescent, lr=1, weight_norm=norm, normalize=normalize)
        assert (-path(build, [[3, -4, 1]])[0] / scale).tolist() == pytest.approx(
            direction, abs=1e-6
        )


@given(
    st.lists(st.integers(-50, 50), min_size=1, max_size=6).filter(any),
    st.sampled_from([1, 1.001, 1.5, 2, 7, 500, INF]),
    st.sampled_from([1e-35, 1, 1e30]),
)
def test_steepest_step_has_norm_one_and_attains_the_dual_norm_at_any_scale(entries, norm, scale):
    gradient = torch.tensor(entries, dtype=torch.float64)
    build = partial(SteepestDescent, lr=1, weight_norm=norm)
    step = -path(build, [gradient * scale], torch.float32)[0].double()
    unit = gradient / gradient.abs().max()
    assert step.norm(norm) == pytest.approx(1, rel=1e-4)
    assert step @ unit == pytest.approx(unit.norm(dual_norm(norm)).item(), rel=1e-4)


def test_coordinate_descent_breaks_ties_by_lowest_index():
    assert path(OPTIMIZERS["coordinate"], [[1, -2, 2]]).tolist() == [[0, 0.5, 0]]


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_unnormalised_steps_in_the_2_norm_are_sgd(momentum):
    ours, theirs = network(), network()
    options = {"lr": 0.3, "momentum": momentum}
    fit(ours, SteepestDescent(ours.parameters(), weight_norm=2, normalize=False, **options), 8)
    fit(theirs, torch.optim.SGD(theirs.parameters(), dampening=momentum, **options), 8)
    assert_close(flat(ours), flat(theirs))


def test_momentum_carries_coordinate_descent_past_the_corners_of_a_robust_loss():
    def final_loss(momentum):
        torch.manual_seed(0)
        inputs, model = torch.randn(200, 4), nn.Linear(4, 3)
        problem = (inputs, inputs[:, :3].argmax(1), Threat(INF, [0.2, 0.2, 0, 0.5]))
        optimizer = SteepestDescent(model.parameters(), lr=1, momentum=momentum)
        scheduler = PowerDecay(optimizer)
        for _ in range(100):
            optimizer.zero_grad()
            loss = linear_robust_loss(model.weight, model.bias, *problem)
            loss.backward()
            optimizer.step()
            scheduler.step()
        return loss.item()

    assert final_loss(0.9) < 0.75 * final_loss(0)


def test_one_norm_spans_all_groups_that_share_it():
    a, b, c = (torch.zeros(2, requires_grad=True) for _ in range(3))
    groups = [{"params": [a]}, {"params": [b], "lr": 2}, {"params": [c], "weight_norm": INF}]
    optimizer = SteepestDescent(groups, lr=1, weight_norm=1)
    a.grad, b.grad, c.grad = torch.tensor([[1.0, 2.0], [3.0, 0.0], [9.0, -9.0]])
    optimizer.step()
    assert torch.stack([a, b, c]).tolist() == [[0, 0], [-2, 0], [-1, 1]]


@pytest.mark.parametrize(
    ("corrected", "expected"),
    [(False, [-0.217534, 0.135921]), (True, [-0.187265, 0.126670])],
)
def test_adam_matches_known_values(corrected, expected):
    build = partial(ScaleFreeAdam, lr=0.1, betas=(0.9, 0.99), bias_correction=corrected)
    visited = path(build, [[3, -4], [1, 2]]).flatten().tolist()
    assert visited == pytest.approx([-0.1, 0.1, *expected], abs=1e-6)


def test_adam_is_torchs_with_no_constant():
    ours, theirs = network(), network()
    fit(ours, ScaleFreeAdam(ours.parameters(), lr=0.05, betas=(0.8, 0.95)), 10)
    fit(theirs, torch.optim.Adam(theirs.parameters(), lr=0.05, betas=(0.8, 0.95), eps=0), 10)
    assert_close(flat(ours), flat(theirs))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_adam_ignores_a_scale_whose_square_float32_cannot_hold(scale):
    scaled = path(OPTIMIZERS["adam"], INPUTS * scale, torch.float32)
    assert_close(scaled, path(OPTIMIZERS["adam"], INPUTS, torch.float32))


def test_adam_without_memory_is_sign_descent():
    sign = path(partial(SteepestDescent, lr=0.1, weight_norm=INF), INPUTS)
    assert_close(path(partial(ScaleFreeAdam, lr=0.1, betas=(0, 0)), INPUTS), sign)


def test_adam_stops_moving_a_unit_that_has_died():
    build = partial(ScaleFreeAdam, lr=0.1, betas=(0.9, 0.9))
    visited = path(build, [[1e-36]] + [[0]] * 400, torch.float32)
    assert visited[-1] == visited[-200]


def test_power_decay_follows_its_formula_for_each_group():
    groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": lr} for lr in (1, 3)]
    optimizer = torch.optim.SGD(groups)
    scheduler = PowerDecay(optimizer, exponent=0.3)
    for step in range(4):
        rates = [group["lr"] for group in optimizer.param_groups]
        assert rates == pytest.approx([(step + 2) ** -0.3, 3 * (step + 2) ** -0.3])
        optimizer.step()
        scheduler.step()


@each_optimizer
@pytest.mark.parametrize("rho", [None, 0.05])
def test_training_converges_and_resumes_alone_and_under_sam(build, rho):
    def start():
        model = network()
        optimizer = build(model.parameters())
        optimizer = SAM(optimizer, model, rho=rho) if rho else optimizer
        return model, optimizer, PowerDecay(optimizer, exponent=0.3)

    model, optimizer, scheduler = first = start()
    fit(model, optimizer, 25, scheduler)
    second = start()
    for restored, original in zip(second, first, strict=True):
        restored.load_state_dict(copy.deepcopy(original.state_dict()))
    assert fit(model, optimizer, 15, scheduler) < 0.5
    fit(*second[:2], 15, second[2])
    assert torch.equal(flat(second[0]), flat(model))


@each_optimizer
def test_sam_hands_over_the_gradient_at_the_perturbed_weights(build):
    model, probe = network(), network()
    before = flat(model)
    fit(model, SAM(build(model.parameters()), model, rho=0.5), 1)

    def gradient(weights):
        nn.utils.vector_to_parameters(weights, probe.parameters())
        loss = cross_entropy(probe(INPUTS), TARGETS)
        return parameters_to_vector(torch.autograd.grad(loss, list(probe.parameters())))

    perturbed = before + 0.5 * gradient(before) / gradient(before).norm()
    assert_close(flat(model) - before, path(build, [gradient(perturbed)])[0], atol=1e-6, rtol=1e-5)


@each_optimizer
def test_groups_change_nothing_but_their_own_options(build):
    whole, split, frozen = network(), network(), network()
    fit(whole, build(whole.parameters()), 5)
    fit(split, build([{"params": [parameter]} for parameter in split.parameters()]), 5)
    assert torch.equal(flat(split), flat(whole))
    groups = [{"params": frozen[0].parameters(), "lr": 0}, {"params": frozen[2].parameters()}]
    fit(frozen, build(groups), 5)
    assert torch.equal(flat(frozen[0]), flat(network()[0]))


@pytest.mark.parametrize("build", [each for each in OPTIMIZERS.values() if each.func is not PRGD])
def test_a_torch_scheduler_that_cycles_momentum_works(build):
    model = network()
    optimizer = build(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, optimizer.defaults["lr"], 40)
    assert fit(model, optimizer, 40, scheduler) < 0.8


@each_optimizer
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_zero_gradient_moves_nothing(build, dtype):
    visited = path(build, [[0, 0], [1, 0]], dtype)
    assert visited.sign().tolist() == [[0, 0], [-1, 0]]


@each_optimizer
@pytest.mark.parametrize("bad", [math.nan, INF])
def test_a_gradient_that_is_not_finite_shows_in_the_weights(build, bad):
    assert not path(build, [[1, bad]]).isfinite().all()


@each_optimizer
def test_sparse_and_missing_gradients(build):
    table, unused = nn.Embedding(3, 2, sparse=True), torch.ones(1, requires_grad=True)
    before = table.weight.detach().clone()
    table(torch.tensor([1])).sum().backward()
    build([table.weight, unused]).step()
    assert (table.weight != before).any(1).tolist() == [False, True, False]
    assert unused == 1


@each_optimizer
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_step_on_cuda_matches_the_cpu(build):
    weight = torch.zeros(4, dtype=torch.float64, device="cuda", requires_grad=True)
    weight.grad = INPUTS[0].cuda()
    build([weight]).step()
    assert_close(weight.detach().cpu(), path(build, INPUTS[:1])[0])


@pytest.mark.parametrize(
    ("optimizer", "option", "value"),
    [
        (SteepestDescent, "weight_norm", 0.5),
        (SteepestDescent, "weight_norm", "inf"),
        (SteepestDescent, "weight_norm", math.nan),
        (SteepestDescent, "momentum", 1),
        (SteepestDescent, "lr", -1),
        (ScaleFreeAdam, "betas", (0.9, 1)),
    ],
)
def test_bad_options_are_refused_in_groups_too(optimizer, option, value):
    with pytest.raises(InputError, match=option):
        optimizer(network().parameters(), **{"lr": 1, option: value})
    with pytest.raises(InputError, match=option):
        optimizer([{"params": network().parameters(), option: value}], lr=1)


def test_diagonal_network_step_matches_known_values():
    layer = DiagonalLinear(2, 1, bias=False)
    layer.load_state_dict(
        {"positive": torch.tensor([[1, 0.5]]), "negative": torch.tensor([[0.5, 1]])}
    )
    margins = layer(torch.tensor([[3.0, 1.0], [1.0, 2.0]])) - 0.5 * layer.weight.abs().sum()
    loss = (-margins).exp().sum()
    loss.backward()
    torch.optim.SGD(layer.parameters(), lr=0.01).step()
    assert loss.item() == pytest.approx(4.954056)
    assert flat(layer).tolist() == pytest.approx([1.068435, 0.619128, 0.465782, 0.761745], abs=1e-6)


def test_diagonal_network_with_classes_and_bias_leaves_a_useless_feature_out():
    layer = DiagonalLinear(4, 3).double()
    assert not layer(INPUTS).any()
    assert fit(layer, torch.optim.SGD(layer.parameters(), lr=0.5), 150) < 0.15
    assert layer.bias.any()
    assert layer.weight[:, 3].abs().max() < 0.01 * layer.weight.abs().max()


def test_settings_under_which_nothing_could_be_learned_are_refused():
    with pytest.raises(InputError, match="scale"):
        DiagonalLinear(2, 2, scale=0)
    with pytest.raises(InputError, match="at least one input"):
        DiagonalLinear(0, 2)
    with pytest.raises(InputError, match="exponent"):
        PowerDecay(ScaleFreeAdam(network().parameters()), exponent=2)


def rescaled(rows, start, steps, dtype=torch.float64, **options):
    rows, weight = (
        torch.tensor(rows, dtype=dtype),
        torch.tensor(start, dtype=dtype).requires_grad_(),
    )
    optimizer = PRGD([weight], **options)
    for _ in range(steps):
        optimizer.zero_grad()
        (-rows @ weight).logsumexp(0).backward()
        optimizer.step()
    return weight.detach(), float((rows @ weight.detach()).min() / weight.detach().norm())


def test_prgd_stretches_and_then_steps_within_the_ball():
    weight, _ = rescaled([[1, 0], [0, 1]], [3, 4], 2, warmup=0, growth=2)
    assert weight.tolist() == pytest.approx([6.465281, 7.628902], abs=1e-6)


def test_prgd_closes_the_margins_gap_far_sooner_than_normalised_descent_and_stays_finite():
    rows = [[0.5, 0.75**0.5]] * 2 + [[0.5, -(0.75**0.5)]]
    assert 0.5 - rescaled(rows, [0, 0], 301, warmup=1)[1] == pytest.approx(1e-5, abs=3e-6)
    assert 0.5 - rescaled(rows, [0, 0], 301, warmup=301)[1] == pytest.approx(2.3e-3, abs=1e-4)
    assert rescaled(rows, [0, 0], 3000, torch.float32, warmup=1)[1] == pytest.approx(0.5, abs=1e-4)
