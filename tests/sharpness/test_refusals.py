import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from steadfit import InputError
from steadfit.sharpness import SAM, Batch, Sharpness
from tests.sharpness.kit import closure_for, network, rows


def sgd(model, **options):
    return SAM(torch.optim.SGD(model.parameters()), model, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rho": -1}, "rho must be.*-1"),
        ({"rho": float("nan")}, "rho must be"),
        ({"rho": "0.1"}, "rho must be"),
        ({"rho": []}, "rho must be"),
        ({"rho": [0.1, -0.1]}, "rho must be"),
        ({"ascent": "tan"}, "Did you mean 'tanh'"),
        ({"scope": "microbatch"}, "Did you mean 'micro_batch'"),
        ({"row_share": 0}, r"row_share must be in \(0, 1\]"),
        ({"perturb_share": 60}, "perturb_share must be"),
        ({"every": 2.5}, "whole number"),
        ({"rho_min": 0.5}, "exceeds rho"),
        ({"gap_weight": 0.1, "every": 2}, "second pass in every step"),
        ({"gap_weight": 0.1, "ascent": "log"}, "training loss's gradient"),
        ({"every": 2, "ascent": "log"}, "training loss's gradient"),
        ({"every": 2, "row_share": 0.5}, "same rows"),
    ],
)
def test_bad_settings_are_refused_with_the_reason(options, message):
    with pytest.raises(InputError, match=message):
        Sharpness(**options)


def test_settings_are_plain_values():
    settings = Sharpness(rho=np.array([0.1, 0.2]))
    assert Sharpness(**json.loads(json.dumps(asdict(settings)))) == settings
    assert (settings.rho, Sharpness().rho) == ((0.1, 0.2), 0.05)


def test_bad_arguments_are_refused_up_front():
    model = network()
    base = torch.optim.SGD(model.parameters())
    for build, message in [
        (lambda: SAM(model.parameters(), torch.optim.SGD), r"Write SAM\(torch"),
        (lambda: SAM(SAM(base, model), model), "plain optimiser"),
        (lambda: SAM(base, model, 0.05), "rho="),
        (lambda: SAM(base, model, clip_norm=0), "clip_norm"),
        (lambda: SAM(base, network()), "none of the model's parameters"),
        (lambda: SAM(torch.optim.LBFGS(model.parameters()), model), "L-BFGS"),
        (lambda: SAM(base, model, rho=[0.1, 0.2]), "2 radii"),
    ]:
        with pytest.raises(InputError, match=message):
            build()


def test_every_stacked_parameter_needs_the_peer_dimension():
    model = network()
    model.n_peers = 6
    with pytest.raises(InputError, match=r"'2\.weight', '2\.bias'"):
        sgd(model)


def test_closures_refuse_what_they_cannot_give():
    model = network()
    closure = closure_for(model, *rows())
    with pytest.raises(InputError, match="ascent_closure"):
        sgd(model, ascent="log").step(closure)
    with pytest.raises(InputError, match="training loss's gradient"):
        sgd(model, every=2).step(closure, closure)
    with pytest.raises(InputError, match="row_share"):
        sgd(model, row_share=0.5).step(closure)


def test_minimize_names_the_wrong_shape():
    opt, (x, y) = sgd(network()), rows()
    with pytest.raises(InputError, match=r"Batch\(x, y\)"):
        opt.minimize(x, y)
    with pytest.raises(InputError, match='reduction="none"'):
        opt.minimize(Batch(x, y), loss=F.cross_entropy)
    with pytest.raises(InputError, match=r"class_weights\[targets\]"):
        opt.minimize(Batch(x, y, weights=torch.ones(3)))
    with pytest.raises(InputError, match="one logit"):
        sgd(nn.Linear(4, 1).double()).minimize(Batch(x, y))


@pytest.mark.parametrize("weights", [None, torch.ones(4)])
@pytest.mark.parametrize(
    ("shape", "message"),
    [((4,), "logit per class"), ((4, 1), "logit per class"), ((4, 4, 3), "one value per row")],
)
def test_minimize_refuses_logits_of_another_shape(shape, message, weights):
    model = nn.Linear(1, 1)
    opt = SAM(torch.optim.SGD(model.parameters()), model)
    batch = Batch(torch.ones(shape), torch.zeros(4, dtype=torch.long), weights=weights)
    with pytest.raises(InputError, match=message):
        opt.minimize(batch, forward=lambda inputs: inputs * model.bias)
