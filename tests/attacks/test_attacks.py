import copy
import math
from functools import partial
from itertools import product

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from steadfit import InputError
from steadfit.attacks import (
    Threat,
    apgd,
    evaluate_robustness,
    fgsm,
    linear_worst_case,
    pgd,
    robust_accuracy,
)
from steadfit.attacks._linear import linear_robust_logits
from steadfit.attacks._losses import logit_ratio
from steadfit.geometry import DiagonalLinear

INF = math.inf
NORMS = (1, 2, INF)
ATTACKS = {"fgsm": fgsm, "pgd": partial(pgd, steps=4, restarts=2), "apgd": partial(apgd, steps=6)}
ENTRIES = {**ATTACKS, "evaluate": partial(robust_accuracy, steps=3)}
each_attack = pytest.mark.parametrize("attack", ATTACKS.values(), ids=ATTACKS)
each_entry = pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)
each_threat = pytest.mark.parametrize(("norm", "bounds"), list(product(NORMS, [None, (-2, 2)])))


def linear_case(n_logits):
    """Give a linear model and rows that it gets right, many of them with cells on the bounds."""
    torch.manual_seed(0)
    model, inputs = nn.Linear(6, n_logits).double(), (2 * torch.randn(60, 6).double()).clamp(-2, 2)
    logits = model(inputs)
    return model, inputs, logits.argmax(1) if n_logits > 1 else (logits[:, 0] > 0).long()


def network_case():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout())
    model, inputs = model.append(nn.Linear(16, 3)).eval(), (2 * torch.randn(40, 6)).clamp(-2, 2)
    return model, inputs, model(inputs).argmax(1)


@each_threat
@pytest.mark.parametrize(
    ("attack", "share"), [(fgsm, 1 - 1e-9), (partial(pgd, steps=20), 0.95), (apgd, 0.99)]
)
def test_attacks_reach_the_exact_answer_for_a_linear_model(attack, share, norm, bounds):
    model, inputs, targets = linear_case(1)
    threat = Threat(norm, [0.5, 0.5, 0, 1, 0.2, 0.5], bounds)
    exact = linear_worst_case(model.weight, model.bias, inputs, targets, threat)
    found = attack(model, inputs, targets, threat)
    shares = (model(found) - model(inputs)) / (model(exact) - model(inputs))
    assert shares.mean() >= share
    assert shares.max() <= 1 + 1e-9


@pytest.mark.parametrize(("norm", "random_start"), [(INF, True), (2, False), (1, False)])
def test_pgd_with_its_defaults_lands_on_the_exact_point(norm, random_start):
    model, inputs, targets = linear_case(2)
    exact = linear_worst_case(model.weight, model.bias, inputs, targets, Threat(norm, 0.3))
    assert_close(pgd(model, inputs, targets, Threat(norm, 0.3), random_start=random_start), exact)


@each_threat
@pytest.mark.parametrize("n_logits", [1, 2, 3, 5])
def test_searched_and_solved_evaluations_agree_row_by_row(n_logits, norm, bounds):
    model, inputs, targets = linear_case(n_logits)
    threat = Threat(norm, 0.6 / 6 ** (0.5 - 1 / norm), bounds)
    logits = linear_robust_logits(model.weight, model.bias, inputs, targets, threat)
    solved = evaluate_robustness(model, inputs, targets, threat, batch_size=25)
    searched = evaluate_robustness(nn.Sequential(model), inputs, targets, threat, steps=1)
    assert (solved.exact, searched.exact) == (True, False)
    assert 0 < solved.accuracy < solved.clean_accuracy == 1
    assert torch.equal(solved.predictions == targets, logits.argmax(1) == targets)
    assert torch.equal(searched.predictions == targets, logits.argmax(1) == targets)


@each_attack
@each_threat
def test_results_respect_radii_bounds_and_missing_cells(attack, norm, bounds):
    network, inputs, targets = network_case()
    inputs[::3, 0], inputs[1] = math.nan, math.nan
    radius, original = torch.tensor([0.5, 0.5, 0, 3, 0.2, 0.5]), inputs.clone()
    found = attack(
        lambda x: network(x.nan_to_num(0)), inputs, targets, Threat(norm, radius, bounds)
    )
    assert_close(inputs, original, equal_nan=True, atol=0, rtol=0)
    assert not found.requires_grad
    assert torch.equal(found.isnan(), inputs.isnan())
    assert torch.equal(found[:, 2].nan_to_num(), inputs[:, 2].nan_to_num())
    assert 0.99 < ((found - inputs) / radius).nan_to_num(0).norm(norm, dim=1).max() <= 1 + 1e-5
    assert (found.nan_to_num(0).abs().max() <= 2) == bool(bounds)


@each_attack
@each_threat
def test_radius_zero_and_an_empty_batch_give_the_inputs_back(attack, norm, bounds):
    model, inputs, targets = network_case()
    assert torch.equal(attack(model, inputs, targets, Threat(norm, 0, bounds)), inputs)
    assert attack(model, inputs[:0], targets[:0], Threat(norm, 1, bounds)).shape == (0, 6)


@each_attack
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_images_with_a_radius_per_channel_keep_their_shape_and_type(attack, dtype):
    model = nn.Sequential(nn.Conv2d(2, 3, 4), nn.Flatten()).to(dtype)
    inputs = torch.full((5, 2, 4, 4), 0.1, dtype=dtype).to(memory_format=torch.channels_last)
    threat = Threat(INF, [[[0.25]], [[0]]], bounds=(None, 0.1))
    found = attack(model, inputs, torch.zeros(5, dtype=torch.long), threat)
    assert found.dtype == dtype
    assert (found != inputs).any((0, 2, 3)).tolist() == [True, False]


@each_entry
def test_a_model_in_training_is_attacked_in_eval_mode_and_left_as_it_was(entry):
    model, inputs, targets = network_case()
    torch.manual_seed(1)
    expected = entry(model, inputs, targets, Threat(INF, 0.1))
    model.train()[0].eval()
    model[0].weight.grad = torch.ones(16, 6)
    state, modes = copy.deepcopy(model.state_dict()), [m.training for m in model.modules()]
    torch.manual_seed(1)
    assert_close(entry(model, inputs.requires_grad_(), targets, Threat(INF, 0.1)), expected)
    with pytest.raises(InputError, match="class indices from 0 to 2"):
        entry(model, inputs, targets + 3, Threat(INF, 0.1))
    assert [module.training for module in model.modules()] == modes
    assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert (model[0].weight.grad == 1).all()
    assert inputs.grad is model[-1].weight.grad is None


@each_entry
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_attacks_work_where_gradients_are_switched_off(entry, context):
    model, inputs, targets = network_case()
    torch.manual_seed(1)
    expected = entry(model, inputs, targets, Threat(2, 0.5, (-2, 2)))
    torch.manual_seed(1)
    with context():
        assert_close(
            entry(model, inputs.clone(), targets.clone(), Threat(2, 0.5, (-2, 2))), expected
        )
        assert not torch.is_grad_enabled()


def test_a_recurrent_model_is_attacked_and_cudnn_is_restored():
    class Reader(nn.GRU):
        def forward(self, inputs):
            assert not torch.backends.cudnn.enabled
            return super().forward(inputs)[1][0]

    inputs = torch.zeros(2, 4, 3)
    assert fgsm(Reader(3, 2, batch_first=True), inputs, torch.ones(2), Threat(2, 1)).any()
    assert torch.backends.cudnn.enabled


@pytest.mark.parametrize("attack", [pgd, partial(apgd, steps=2)])
def test_a_generator_decides_the_result_and_spares_the_global_one(attack):
    arguments, state = (*network_case(), Threat(2, 1)), torch.get_rng_state()
    a, b, c = (attack(*arguments, generator=torch.Generator().manual_seed(s)) for s in (0, 0, 1))
    robust_accuracy(*arguments, steps=2)
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert torch.equal(torch.get_rng_state(), state)


def test_restarts_escape_a_flat_spot():
    def model(inputs):
        return 0.1 - (inputs - 0.5).relu()

    arguments = (model, torch.zeros(20, 1), torch.ones(20), Threat(INF, 1))
    torch.manual_seed(0)
    assert (model(pgd(*arguments, steps=2, random_start=False)) > 0).all()
    assert (model(pgd(*arguments, steps=2, random_start=False, restarts=40)) < 0).all()


def test_apgd_shrinks_its_step_to_find_a_maximum_inside_the_ball():
    def model(inputs):
        return (inputs - 0.3).square().sum(1)

    torch.manual_seed(0)
    found = apgd(model, torch.zeros(20, 4), torch.ones(20), Threat(INF, 1))
    assert (found - 0.3).abs().max() < 0.02


def test_a_misclassified_point_is_kept_over_one_with_a_higher_loss():
    def loss(logits, targets):
        return logits[:, 1]  # Leads away from the mistake that the clean input already is.

    inputs, options = torch.tensor([[-0.1]]), {"loss": loss, "random_start": False}
    assert pgd(lambda x: x, inputs, torch.ones(1), Threat(INF, 1), **options) == inputs


def test_a_confident_model_does_not_hide_its_gradient():
    model, inputs, targets = network_case()
    threat = Threat(INF, 0.2)
    found = fgsm(lambda x: 1e6 * model(x), inputs, targets, threat)
    assert_close(found, fgsm(model, inputs, targets, threat, loss="margin"))


def test_named_cross_entropy_is_torchs():
    arguments = (*network_case(), Threat(2, 0.5))
    assert_close(fgsm(*arguments), fgsm(*arguments, loss=partial(cross_entropy, reduction="none")))


def test_dlr_loss_by_hand_and_with_too_few_classes():
    logits, target, rival = torch.tensor([[5.0, 3, 1, 0]]), torch.tensor([0]), torch.tensor([2])
    assert logit_ratio(logits, target) == -2 / 4
    assert logit_ratio(logits, target, toward=rival).item() == pytest.approx(-4 / 4.5)
    assert logit_ratio(logits[:, :2], target) == -2
    assert logit_ratio(logits[:, :3], target, toward=rival) == -4


def test_evaluation_reports_each_row_and_each_class():
    inputs = torch.tensor([[3.0, 0, 0], [1, 0, 0.5], [0, 3, 0], [0, 0, 3]])
    result = evaluate_robustness(nn.Identity(), inputs, [0, 0, 1, 1], Threat(INF, 0.4), steps=2)
    assert result.clean_predictions.tolist() == [0, 0, 1, 2]
    assert result.predictions.tolist() == [0, 2, 1, 2]
    assert (result.clean_accuracy, result.accuracy) == (0.75, 0.5)
    assert (4 * result.confusion).tolist() == [[1, 0, 1], [0, 1, 1], [0, 0, 0]]
    assert_close(result.recall, torch.tensor([0.5, 0.5, math.nan]), equal_nan=True)


def test_a_tie_is_not_robust_and_a_hook_is_not_exact():
    arguments = (DiagonalLinear(2, 2), torch.ones(2, 2), torch.arange(2), Threat(2, 0))
    result = evaluate_robustness(*arguments)
    assert (result.accuracy, result.exact) == (0, True)
    arguments[0].register_forward_hook(lambda module, inputs, logits: logits.sin())
    assert not evaluate_robustness(*arguments).exact


@each_entry
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"threat": Threat(INF, 0.1, (0, 1))}, r"outside the threat's bounds \[0, 1\]"),
        ({"threat": Threat(INF, [1, 1])}, r"radius has shape \(2,\).*\(6,\)"),
        ({"threat": "linf:0.1"}, "Threat.parse"),
        ({"inputs": torch.ones(40, 6, dtype=torch.long)}, "floating-point"),
        ({"inputs": torch.ones(40)}, "rows, features"),
        ({"inputs": torch.full((40, 6), INF)}, "infinite"),
        ({"targets": torch.ones(40, 1)}, "one class index per row"),
        ({"model": lambda x: x[:, :3].detach()}, "no gradient"),
        ({"model": lambda x: (x,)}, "tensor of logits"),
    ],
)
def test_bad_input_is_refused(entry, change, message):
    model, inputs, targets = network_case()
    arguments = {"model": model, "inputs": inputs, "targets": targets, "threat": Threat(2, 1)}
    with pytest.raises(InputError, match=message):
        entry(**arguments | change)


@pytest.mark.parametrize(
    ("entry", "options", "message"),
    [
        (pgd, {"steps": 0}, "steps"),
        (pgd, {"step_size": 0}, "step_size"),
        (apgd, {"restarts": 1.5}, "restarts"),
        (fgsm, {"loss": "crossentropy"}, "Did you mean"),
        (fgsm, {"loss": cross_entropy}, "one value per row"),
        (robust_accuracy, {"rivals": -1}, "rivals"),
    ],
)
def test_bad_options_are_refused(entry, options, message):
    with pytest.raises(InputError, match=message):
        entry(*network_case(), Threat(2, 1), **options)


def test_evaluation_refuses_to_score_nan_or_nothing():
    model, inputs, targets = network_case()
    with pytest.raises(InputError, match="fill them in"):
        robust_accuracy(model, inputs * math.nan, targets, Threat(2, 1))
    with pytest.raises(InputError, match="no rows"):
        robust_accuracy(model, inputs[:0], targets[:0], Threat(2, 1))


@each_threat
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_model_on_cuda_takes_inputs_and_a_generator_on_the_cpu(norm, bounds):
    model, inputs, targets = linear_case(3)
    expected = robust_accuracy(model, inputs, targets, Threat(norm, 0.3, bounds))
    wrapped = nn.Sequential(model).cuda()
    assert robust_accuracy(wrapped, inputs, targets, Threat(norm, 0.3, bounds), steps=3) == expected
