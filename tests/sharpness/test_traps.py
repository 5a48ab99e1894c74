"""Ways in which other implementations of SAM go wrong in real training loops."""

import copy
from dataclasses import asdict

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from steadfit import InputError, SteadfitWarning
from steadfit.sharpness import SAM, Batch, Sharpness
from tests.sharpness.kit import (
    VARIANTS,
    Spy,
    assert_same,
    batches,
    closure_for,
    flat,
    network,
    rows,
    stateful_network,
)


def sgd(model, lr=0.5, rho=0.3, **options):
    return SAM(torch.optim.SGD(model.parameters(), lr=lr), model, rho=rho, **options)


def perturbation(opt, loss):
    start = flat(opt.model)
    opt.zero_grad()
    loss().backward()
    with opt.perturbed():
        loss().backward()
        return flat(opt.model) - start


def test_the_closure_runs_twice_and_the_first_loss_comes_back():
    model, (x, y), losses = network(), rows(), []
    opt, closure = sgd(model), closure_for(model, x, y)
    opt.zero_grad()
    with torch.no_grad():
        returned = opt.step(lambda: losses.append(closure()) or losses[-1])
    assert isinstance(opt, torch.optim.Optimizer)
    assert len(losses) == 2
    assert returned is losses[0]
    assert losses[1] > losses[0]


def test_a_closure_need_not_clear_the_gradients():
    tidy, untidy, (x, y) = sgd(network()), sgd(network()), rows()
    for _ in range(3):
        tidy.step(closure_for(tidy.model, x, y))
        untidy.step(lambda: F.cross_entropy(untidy.model(x), y).backward())
    assert_same(flat(untidy.model), flat(tidy.model))


def test_a_step_without_a_second_pass_raises_every_time():
    opt, (x, y) = sgd(network()), rows()
    for _ in range(2):
        closure_for(opt.model, x, y)()
        with pytest.raises(InputError, match=r"step\(closure\).*steadfit.integrations"):
            opt.step()
        opt.minimize(Batch(x, y))


def test_gradients_that_the_closure_does_not_cover_are_not_dropped_in_silence():
    opt, (x, y) = sgd(network()), rows()
    opt.step(closure_for(opt.model, x, y))
    opt.zero_grad(set_to_none=False)
    opt.step(closure_for(opt.model, x, y))
    opt = sgd(opt.model)  # What earlier training left behind is no cause for a warning.
    opt.step(closure_for(opt.model, x, y))
    F.cross_entropy(opt.model(x[:8]), y[:8]).backward()
    with pytest.warns(SteadfitWarning, match="every micro-batch"):
        opt.step(closure_for(opt.model, x[8:], y[8:]))


def test_the_second_pass_has_the_same_masks_and_uses_batch_statistics():
    model, normalised, dropped = stateful_network(), [], []
    model[1].register_forward_hook(lambda *call: normalised.append(call[2] - model[1].bias))
    model[2].register_forward_hook(lambda *call: dropped.append(call[2] == 0))
    opt = sgd(model)
    for _ in range(2):
        opt.step(closure_for(model, *rows()))
    assert dropped[0].equal(dropped[1])
    assert not dropped[1].equal(dropped[2])
    assert normalised[1].mean(0).abs().max() < 1e-12


class Odd(nn.Module):
    """Buffers that are replaced, absent, expanded, sparse or made in inference mode."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.tensor(0))
        self.register_buffer("absent", None)
        self.register_buffer("expanded", torch.ones(1).expand(3))
        self.register_buffer("sparse", torch.eye(2).to_sparse())
        with torch.inference_mode():
            self.register_buffer("cache", torch.ones(2))

    def forward(self, x):
        self.calls = self.calls + 1
        return x


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.BatchNorm1d(6, momentum=None),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6)),
        nn.LazyBatchNorm1d,
        Odd,
    ],
)
def test_every_kind_of_buffer_is_as_after_one_forward_pass(layer):
    def build():
        torch.manual_seed(1)
        return network(layer(), dtype=torch.float32)

    model, plain, (x, y) = build(), build(), rows(dtype=torch.float32)
    sgd(model).step(closure_for(model, x, y))
    plain(x)
    assert_same(dict(model.named_buffers()), dict(plain.named_buffers()))


@pytest.mark.parametrize("options", [{}, {"gap_weight": 0.4}, {"every": 2}])
def test_a_parameter_that_only_one_pass_uses_is_restored(options):
    model = nn.ParameterList([torch.ones(2) for _ in range(3)])
    opt, order = sgd(model, lr=0, **options), iter([1, 2, 2, 1])
    for _ in range(2):
        opt.step(lambda: (model[0] * model[next(order)] ** 2).sum().backward())
    assert flat(model).tolist() == [1] * 6


def test_weights_may_change_type_between_steps():
    opt, (x, y) = sgd(network(dtype=torch.float32), lr=0), rows()
    opt.minimize(Batch(x.float(), y))
    opt.model.double()[0].weight.data += 1e-12
    before = flat(opt.model)
    opt.minimize(Batch(x, y))
    assert_same(flat(opt.model), before)


def test_a_usual_mixed_precision_loop_needs_only_the_second_pass_added():
    x, y = rows(dtype=torch.float32)

    def run(scaler):
        model = network(dtype=torch.float32)
        opt = sgd(model)

        def backward():
            with torch.autocast("cpu", torch.float16):
                loss = F.cross_entropy(model(x), y)
            scaler.scale(loss).backward()

        while opt.steps < 3:
            model.zero_grad()
            backward()
            with opt.perturbed():
                backward()
            scaler.unscale_(opt)
            nn.utils.clip_grad_norm_(model.parameters(), 0.2)
            scaler.step(opt)
            scaler.update()
        return flat(model)

    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
    assert_same(run(scaler), run(torch.amp.GradScaler("cpu", enabled=False)), 1e-3)
    assert scaler.get_scale() < 2**24


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_parameters_warn_and_their_norm_does_not_overflow(dtype):
    model = nn.ParameterList([torch.zeros(100, dtype=dtype)])
    with pytest.warns(SteadfitWarning, match="half-precision"):
        opt = sgd(model, rho=10)
    eps = perturbation(opt, lambda: (model[0] * 30_000).sum())
    assert eps.float().norm().item() == pytest.approx(10, rel=0.02)


def test_four_micro_batches_equal_one_batch():
    whole, split, (x, y) = sgd(network()), sgd(network()), rows(64)
    whole.minimize(Batch(x, y))
    step = split.minimize(*batches(x, y, 16))
    assert_same(flat(split.model), flat(whole.model), 1e-12)
    assert_same(torch.cat(step.outputs), network()(x), 1e-12)


@pytest.mark.parametrize("name", ["m-sam", "m-gsam", "m-looksam"])
def test_blocks_accumulate_with_one_perturbation_each(name):
    by_hand, whole = (sgd(network(), **asdict(VARIANTS[name])) for _ in range(2))
    for seed in range(3):
        parts = batches(*rows(seed=seed), 4)
        whole.minimize(*parts)
        by_hand.zero_grad()
        for part in parts:
            (F.cross_entropy(by_hand.model(part.inputs), part.targets) / 4).backward()
            with by_hand.perturbed(more=part is not parts[-1]):
                (F.cross_entropy(by_hand.model(part.inputs), part.targets) / 4).backward()
        by_hand.step()
    assert_same(flat(by_hand.model), flat(whole.model), 1e-10)


def test_old_gradients_cannot_bend_the_next_perturbation():
    opt, (x, y) = sgd(network()), rows()
    perturbation(opt, lambda: F.cross_entropy(opt.model(x), y))
    F.cross_entropy(opt.model(x), y).backward()
    with pytest.raises(InputError, match="more=True"), opt.perturbed():
        pass


@pytest.mark.parametrize("on_base", [False, True])
def test_schedulers_reach_the_base_optimiser_without_a_warning(on_base):
    model = network()
    opt = SAM(torch.optim.AdamW(model.parameters()), model)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(opt.base if on_base else opt, 0.1, 10)
    for _ in range(2):
        opt.minimize(Batch(*rows()))
        scheduler.step()
    group = opt.base.param_groups[0]
    assert (group["lr"], group["betas"][0]) == pytest.approx((0.1, 0.85))


def test_hooks_fire_once_and_a_scheduled_optimiser_can_be_copied():
    opt, calls = sgd(network()), []
    torch.optim.lr_scheduler.StepLR(opt, 1)
    opt.register_step_post_hook(lambda *_: calls.append("step"))
    opt.register_state_dict_pre_hook(lambda _: calls.append("save"))
    opt.minimize(Batch(*rows()))
    opt.state_dict()
    copied = copy.deepcopy(opt)
    copied.minimize(Batch(*rows()))
    assert (calls, opt.steps, copied.steps) == (["step", "save"], 1, 2)


def test_adadelta_keeps_its_own_rho():
    model = network()
    opt = SAM(torch.optim.Adadelta(model.parameters()), model, rho=0.05)
    opt.minimize(Batch(*rows()))
    assert opt.param_groups[0]["rho"] == 0.9


@pytest.mark.parametrize("on_base", [False, True])
def test_a_group_added_later_is_perturbed_too(on_base):
    model, (x, y) = network(), rows()
    opt = SAM(torch.optim.AdamW(model[0].parameters()), model)
    opt.minimize(Batch(x, y), forward=(spy := Spy(model)))
    assert spy.moved() == [True, True, False, False]
    (opt.base if on_base else opt).add_param_group({"params": model[2].parameters()})
    opt.minimize(Batch(x, y), forward=(spy := Spy(model)))
    assert spy.moved() == [True] * 4


def test_checkpoints_pass_between_sam_and_its_base():
    model = network()
    opt, base = (
        SAM(torch.optim.Adam(model.parameters()), model),
        torch.optim.Adam(model.parameters()),
    )
    opt.minimize(Batch(*rows()))
    base.load_state_dict(opt.state_dict())
    fresh = SAM(torch.optim.Adam(model.parameters()), model)
    fresh.load_state_dict(base.state_dict())
    assert_same(fresh.state[model[0].weight], opt.state[model[0].weight])


def test_a_pass_without_gradients_raises():
    opt, (x, y) = sgd(network()), rows()
    with pytest.raises(InputError, match=r"first pass\. Call backward"):
        opt.step(lambda: F.cross_entropy(opt.model(x), y))
    closure_for(opt.model, x, y)()
    with pytest.raises(InputError, match="second pass"), opt.perturbed():
        pass
    assert_same(flat(opt.model), flat(network()))


@pytest.mark.parametrize("options", [{}, {"adaptive": True}, {"scope": "micro_batch"}])
def test_sparse_gradients_with_repeated_indices_equal_dense_ones(options):
    def run(sparse):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(5, 4, sparse=sparse), nn.Linear(4, 3)).double()
        parts = batches(torch.tensor([1, 1, 3, 1]), torch.tensor([0, 0, 2, 1]), 2)
        sgd(model, clip_norm=0.1, **options).minimize(*parts)
        assert model[0].weight.grad.is_sparse == sparse
        return flat(model)

    assert_same(run(True), run(False), 1e-12)


@pytest.mark.parametrize("options", [{"gap_weight": 0.1}, {"every": 2}])
def test_projections_refuse_sparse_gradients(options):
    with pytest.raises(InputError, match="sparse=False"):
        sgd(nn.Embedding(5, 3, sparse=True), **options).minimize(Batch(*[torch.tensor([1])] * 2))


def test_tied_weights_count_once():
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    model = nn.Sequential(first, second).double()
    with pytest.warns(UserWarning, match="duplicate"):
        base = torch.optim.SGD([*first.parameters(), *second.parameters()])
    eps = perturbation(SAM(base, model, rho=0.3), lambda: model(rows()[0]).square().sum())
    assert eps.norm().item() == pytest.approx(0.3)


@given(st.floats(1e-3, 1e6), st.floats(1e-3, 5), st.integers(0, 99))
def test_the_perturbation_has_length_rho_whatever_the_scale_of_the_loss(scale, rho, seed):
    opt, (x, y) = sgd(network(), rho=rho), rows(seed=seed)
    eps = perturbation(opt, lambda: scale * F.cross_entropy(opt.model(x), y))
    assert eps.norm().item() == pytest.approx(rho)
    assert_same(eps, perturbation(opt, lambda: F.cross_entropy(opt.model(x), y)), 1e-7)


def test_a_view_of_a_weight_sees_the_perturbation_and_the_way_back():
    model = nn.ParameterList([torch.ones(4, dtype=torch.float64)])
    view, opt = model[0].detach()[:2], sgd(model, rho=2)
    model[0].sum().backward()
    with opt.perturbed():
        assert view.tolist() == pytest.approx([2, 2])
        model[0].sum().backward()
    assert view.tolist() == [1, 1]


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("clip_norm", [None, 1.0])
def test_looksam_skips_a_bad_gradient_between_its_refreshes(bad, clip_norm):
    opt = sgd(network(), every=5, clip_norm=clip_norm)
    x, y = rows()
    opt.minimize(Batch(x, y))
    before = flat(opt.model)
    opt.model[0].bias.register_hook(lambda gradient: gradient * bad)
    with pytest.warns(SteadfitWarning, match="not finite"):
        assert opt.minimize(Batch(x, y)).skipped
    assert_same(flat(opt.model), before)


def test_looksam_really_skips_passes():
    opt, calls = sgd(network(), every=10), []
    closure = closure_for(opt.model, *rows())
    for _ in range(20):
        opt.step(lambda: calls.append(closure()))
    assert len(calls) == 22


def test_looksam_does_not_magnify_rounding_noise():
    tiny, plain = (sgd(network(dtype=torch.float32), rho=rho, every=5) for rho in (1e-7, 0))
    for opt in (tiny, plain) * 5:
        opt.minimize(Batch(*rows(dtype=torch.float32)))
    assert_same(flat(tiny.model), flat(plain.model), 1e-5)


def test_esam_back_propagates_only_its_share_of_nested_inputs():
    opt, sizes, (x, y) = sgd(network(), row_share=0.29), [], rows(100)

    def forward(inputs):
        sizes.append((len(inputs["x"][0]), torch.is_grad_enabled()))
        return opt.model(inputs["x"][0])

    opt.minimize(Batch({"x": (x, "tag")}, y), forward=forward)
    assert sizes == [(100, True), (100, False), (29, True)]


def test_esam_takes_a_last_batch_of_two_rows_through_batch_norm():
    opt = sgd(stateful_network(), row_share=0.5)
    assert not opt.minimize(Batch(*rows(2))).skipped


def test_esam_leaves_the_global_generators_alone():
    opt = sgd(network(), perturb_share=0.5)
    before = torch.get_rng_state()
    opt.minimize(Batch(*rows()))
    assert_same(torch.get_rng_state(), before)


def test_settings_can_follow_a_schedule():
    opt, (x, y) = sgd(network()), rows()
    opt.settings = Sharpness(rho=0.7)
    eps = perturbation(opt, lambda: F.cross_entropy(opt.model(x), y))
    assert eps.norm().item() == pytest.approx(0.7)
