import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from steadfit import InputError
from steadfit.sharpness import SAM, Batch, bisam_loss
from tests.sharpness.kit import assert_same, closure_for, flat, paper_bound, rows

every_phi = pytest.mark.parametrize("phi", ["log", "tanh", "mix"])


def tensor(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def problem(seed=0, scale=3.0, shape=(8, 5)):
    generator = torch.Generator().manual_seed(seed)
    logits = scale * torch.randn(shape, generator=generator, dtype=torch.float64)
    labels = torch.randint(shape[1], (shape[0], *shape[2:]), generator=generator)
    return logits.requires_grad_(), labels


@pytest.mark.parametrize(
    ("logits", "phi", "value", "gradient"),
    [
        ((2, 1, -1), "log", 0.442049946, (-0.301568375, 0.253757442, 0.047810932)),
        ((2, 1, -1), "tanh", 0.035305438, (-0.029164743, 0.025673324, 0.003491419)),
        ((0, 3, 1), "log", 1.642786512, (-0.162950458, 0.038172806, 0.124777652)),
        ((8, 0, -1), "log", 0.000725545, (-0.000725164, 0.000530102, 0.000195062)),
        ((-8, 0, -1), "log", 1.861090419, (-0.000903619, 0.000243372, 0.000660247)),
    ],
)
def test_values_and_gradients_worked_by_hand(logits, phi, value, gradient):
    logits = tensor([logits])
    loss = bisam_loss(logits, torch.tensor([0]), phi=phi)
    loss.backward()
    assert loss.item() == pytest.approx(value, abs=1e-8)
    assert logits.grad[0].tolist() == pytest.approx(gradient, abs=1e-8)


@every_phi
@given(seed=st.integers(0, 999), scale=st.floats(0.01, 5))
def test_equals_the_formula(phi, seed, scale):
    logits, labels = problem(seed, scale)
    ours = bisam_loss(logits, labels, phi=phi, reduction="none")
    paper = paper_bound(logits, labels, phi)
    assert_same(ours, paper, 1e-8)
    assert_same(*(torch.autograd.grad(q.sum(), logits) for q in (ours, paper)), 1e-8)


@pytest.mark.parametrize("phi", ["log", "tanh"])
@given(seed=st.integers(0, 999), scale=st.floats(0.01, 1e4), mu=st.sampled_from([0.5, 1, 10, 100]))
def test_bounds_the_error_from_below_and_pushes_towards_errors(phi, seed, scale, mu):
    logits, labels = problem(seed, scale)
    before = logits.detach().clone()
    q = bisam_loss(logits, labels, phi=phi, mu=mu, reduction="none")
    (gradient,) = torch.autograd.grad(q.sum(), logits)
    assert (q >= -1e-12).all()
    assert (q - math.log(5) / mu <= (logits.argmax(1) != labels) + 1e-12).all()
    assert (gradient[F.one_hot(labels, 5) == 0] >= 0).all()
    assert gradient.sum(1).abs().max() < 1e-12
    assert_same(bisam_loss(logits + 7, labels, phi=phi, mu=mu, reduction="none"), q, 1e-9)
    assert_same(logits.detach(), before)


def test_mix_takes_the_larger_bound():
    logits, labels = problem()
    for mu, phi, own in [((1.0, 10.0), "tanh", 10), ((50.0, 0.5), "log", 50)]:
        expected = bisam_loss(logits, labels, phi=phi, mu=own) - math.log(5) / own
        assert_same(bisam_loss(logits, labels, phi="mix", mu=mu), expected, 1e-12)


def test_soft_labels_weight_each_class():
    loss = bisam_loss(tensor([[2, 1, -1]]), torch.tensor([[0.7, 0.3, 0]], dtype=torch.float64))
    assert loss.item() == pytest.approx(0.625096185, abs=1e-8)


@pytest.mark.parametrize(
    ("label", "phi", "value"),
    [(1, "log", 0.271870691), (1, "tanh", 0.020345655), (0, "log", 1.086852615)],
)
def test_one_logit_in_every_spelling(label, phi, value):
    for logits, targets in [
        ([1.5], [label]),
        ([[1.5]], [label]),
        ([[1.5]], [[float(label)]]),
        ([1.5], [bool(label)]),
    ]:
        loss = bisam_loss(tensor(logits), torch.tensor(targets), phi=phi)
        assert loss.item() == pytest.approx(value, abs=1e-8)


def test_minimize_applies_bisam_to_one_logit():
    (x, y), results = rows(), []
    y = (y == 0).double()
    for whole in (True, False):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 1), nn.Flatten(0)).double()
        opt = SAM(torch.optim.SGD(model.parameters(), lr=1), model, rho=0.5, ascent="log")
        if whole:
            opt.minimize(Batch(x, y), loss=nn.BCEWithLogitsLoss(reduction="none"))
        else:
            descent = closure_for(model, x, y, F.binary_cross_entropy_with_logits)
            opt.step(descent, closure_for(model, x, y, bisam_loss))
        results.append(flat(model))
    assert_same(*results, 1e-12)


@every_phi
def test_ignored_targets_are_left_out_even_among_a_hundred_classes(phi):
    logits, labels = problem(shape=(6, 120))
    labels[:2] = -100
    expected = bisam_loss(logits[2:], labels[2:], phi=phi)
    assert_same(bisam_loss(logits, labels, phi=phi), expected, 1e-12)
    other = bisam_loss(logits, labels.where(labels >= 0, 255), phi=phi, ignore_index=255)
    assert_same(other, expected, 1e-12)
    nothing = bisam_loss(logits, torch.full((6,), -100), phi=phi)
    assert nothing.item() == 0
    assert not torch.autograd.grad(nothing, logits)[0].any()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("shape", [(8, 5), (4, 5, 2, 3)])
def test_weights_and_shapes_work_as_in_cross_entropy(reduction, soft, shape):
    """As alpha shrinks with mu * alpha = 1, mu times the tanh form tends to cross-entropy."""
    logits, targets = problem(shape=shape)
    if soft:
        targets = problem(1, shape=shape)[0].detach().softmax(1)
    else:
        targets.view(-1)[0] = -100
    options = {"weight": torch.linspace(0.5, 3, 5).double(), "reduction": reduction}
    ours = 1e6 * bisam_loss(logits, targets, phi="tanh", alpha=1e-6, mu=1e6, **options)
    assert_same(ours, F.cross_entropy(logits, targets, **options), 1e-6)


@every_phi
def test_sample_weights_are_frequencies(phi):
    (logits, labels), counts = problem(), torch.tensor([0, 1, 2, 3, 1, 0, 1, 4])
    repeated = [part.repeat_interleave(counts, 0) for part in (logits, labels)]
    weighted = bisam_loss(logits, labels, phi=phi, sample_weight=counts)
    assert_same(weighted, bisam_loss(*repeated, phi=phi), 1e-12)


@every_phi
def test_half_precision_logits_are_computed_in_float32(phi):
    logits = torch.tensor([[6e4, -6e4, 0]] * 2, dtype=torch.float16, requires_grad=True)
    loss = bisam_loss(logits, torch.tensor([0, 1]), phi=phi)
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite()
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"phi": "-log"}, "Did you mean 'log'"),
        ({"reduction": "average"}, "Unknown reduction"),
        ({"mu": 0}, "positive"),
        ({"weight": torch.ones(8)}, "one entry per class"),
        ({"sample_weight": torch.ones(5)}, r"shape \[8\]"),
        ({"targets": torch.zeros(8)}, "integer targets"),
        ({"targets": torch.zeros(8, 1, dtype=torch.long)}, r"\[8, 1\]"),
    ],
)
def test_bad_arguments_are_named(options, message):
    logits, labels = problem()
    with pytest.raises(InputError, match=message):
        bisam_loss(logits, **{"targets": labels, **options})
