"""Steps worked by hand."""

import pytest
import torch
from torch import nn

from steadfit import InputError
from steadfit.models import StackedMLP
from steadfit.sharpness import SAM, Batch
from tests.sharpness.kit import Spy, assert_same, flat


def vector(*values):
    return torch.tensor(values, dtype=torch.float64)


class Bowl(nn.Module):
    """L = (a^2 + 4 b^2) / 2 at (3, 1), under gradient descent at rate 0.1."""

    def __init__(self, **options):
        super().__init__()
        self.a, self.b = nn.Parameter(vector(3.0)), nn.Parameter(vector(1.0))
        self.opt = SAM(torch.optim.SGD(self.parameters(), lr=0.1), self, rho=0.5, **options)
        self.visited = []

    def closure(self):
        self.visited.append(flat(self))
        loss = (self.a**2 + 4 * self.b**2).sum() / 2
        loss.backward()
        return loss


@pytest.mark.parametrize(
    ("options", "eps", "updated"),
    [
        ({}, (0.3, 0.4), (2.67, 0.44)),
        (
            {"adaptive": True, "adaptive_floor": 0},
            (1.370717323, 0.203069233),
            (2.562928268, 0.518772307),
        ),
        ({"adaptive": True}, (1.373776545, 0.206236054), (2.562622346, 0.517505578)),
        ({"gap_weight": 0.4}, (0.3, 0.4), (2.689086391, 0.428752663)),
    ],
    ids=["sam", "asam-0", "asam", "gsam"],
)
def test_one_step_in_the_bowl(options, eps, updated):
    bowl = Bowl(**options)
    assert bowl.opt.step(bowl.closure).item() == 6.5
    start, perturbed = bowl.visited
    assert_same(perturbed - start, vector(*eps), 1e-8)
    assert_same(flat(bowl), vector(*updated), 1e-8)


def test_rsam_perturbs_the_clean_weights_along_the_noise_and_its_gradient():
    bowl = Bowl(weight_noise=0.1)
    bowl.opt._passes.weights.noise = lambda *_: {0: vector(1.0), 1: vector(-1.0)}
    bowl.opt.step(bowl.closure)
    assert_same(bowl.visited[0], vector(4.0, 0.0))
    assert_same(flat(bowl), vector(2.650306, 0.622086), 1e-6)


def test_rsams_noise_follows_each_output_units_length_and_is_new_each_step():
    layer = nn.Linear(4000, 2, bias=False)
    start = layer.weight.data.copy_(torch.tensor([[1.0], [-3.0]]) / 4000**0.5).clone()
    opt, spy = SAM(torch.optim.SGD(layer.parameters(), lr=0), layer, weight_noise=0.01), Spy(layer)
    for _ in range(2):
        opt.minimize(Batch(torch.ones(1, 4000), torch.tensor([1])), forward=spy)
    first, later = (spy.seen[at][0] - start for at in (0, 2))
    assert first.std(1).tolist() == pytest.approx([0.01, 0.03], rel=0.05)
    assert (torch.cat([first, later]).corrcoef() - torch.eye(4)).abs().max() < 0.06


def test_rsam_refuses_what_would_leave_its_noise_out_or_mismeasure_it():
    bowl, peers = Bowl(weight_noise=0.1), StackedMLP(4, 3)
    bowl.closure()
    with pytest.raises(InputError, match="unperturbed"), bowl.opt.perturbed():
        bowl.closure()
    with pytest.raises(InputError, match="GSAM"):
        Bowl(weight_noise=0.1, gap_weight=0.4)
    opt = SAM(torch.optim.SGD(peers.parameters()), peers, weight_noise=0.1)
    with pytest.raises(InputError, match="stacked"):
        opt.minimize(Batch(torch.ones(2, 4), torch.arange(2)))


def test_looksam_reuses_its_direction_without_a_second_pass():
    bowl = Bowl(every=2)
    bowl.opt.step(bowl.closure)
    bowl.opt.step(bowl.closure)
    assert len(bowl.visited) == 3
    assert_same(flat(bowl), vector(2.582081836, 0.129688623), 1e-8)


def test_esam_perturbs_the_chosen_tensors_by_rho_over_beta():
    found = set()
    for seed in range(24):
        bowl = Bowl(perturb_share=0.5, seed=seed)
        bowl.opt.step(bowl.closure)
        found.add(tuple((bowl.visited[1] - bowl.visited[0]).round(decimals=9).tolist()))
    assert found == {(0, 0), (1, 0), (0, 1), (0.6, 0.8)}


@pytest.mark.parametrize(
    ("options", "size", "gradient"),
    [
        ({}, 4, (1.062018860, 0.916025147)),
        ({}, 1, (1.062018860, 0.916025147)),
        ({"scope": "micro_batch"}, 4, (1.062018860, 0.916025147)),
        ({"scope": "micro_batch"}, 2, (0.825, 0.65)),
        ({"scope": "micro_batch"}, 1, (0.875, 0.646446609)),
        ({"row_share": 0.5}, 4, (1.708012574, 2.554700196)),
        ({"row_share": 0.1}, 4, (3.416025147, 0)),
    ],
)
def test_gradient_of_a_small_regression(options, size, gradient):
    x, t = vector([1, 0], [0, 2], [1, 1], [1, -1]), vector(0, 0, 5, 1)
    model = nn.Linear(2, 1, bias=False).double()
    model.load_state_dict({"weight": vector([3, 1])})
    opt = SAM(torch.optim.SGD(model.parameters(), lr=1), model, rho=0.5, **options)
    step = opt.minimize(
        *map(Batch, x.split(size), t.split(size)), loss=lambda out, t: (out[:, 0] - t) ** 2 / 2
    )
    assert step.loss.item() == 1.875
    assert_same(vector(3, 1) - flat(model), vector(*gradient), 1e-8)


@pytest.mark.parametrize(("factor", "radius"), [(1, 0.5), (0.5, 0.3), (0, 0.1), (3, 0.5)])
def test_the_radius_follows_the_learning_rate(factor, radius):
    bowl = Bowl(rho_min=0.1)
    torch.optim.lr_scheduler.LambdaLR(bowl.opt, lambda _: factor)
    bowl.opt.step(bowl.closure)
    assert (bowl.visited[1] - bowl.visited[0]).norm().item() == pytest.approx(radius)


def test_asam_is_blind_to_rescaling_relu_layers():
    def perturbed_loss(c, adaptive):
        torch.manual_seed(0)
        first, second = nn.Linear(4, 8, bias=False), nn.Linear(8, 1, bias=False)
        model, x = nn.Sequential(first, nn.ReLU(), second).double(), torch.randn(9, 4).double()
        first.weight.data *= c
        second.weight.data /= c
        base = torch.optim.SGD(model.parameters(), lr=0)
        opt = SAM(base, model, rho=0.5, adaptive=adaptive, adaptive_floor=0)
        model(x).square().mean().backward()
        with opt.perturbed():
            loss = model(x).square().mean()
            loss.backward()
        return loss.item()

    assert perturbed_loss(10, True) == pytest.approx(perturbed_loss(1, True))
    assert perturbed_loss(10, False) > 2 * perturbed_loss(1, False)
