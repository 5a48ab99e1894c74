"""What must hold for every variant."""

import copy
import io
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from steadfit import SteadfitWarning
from steadfit.sharpness import SAM, Batch
from tests.sharpness.kit import (
    VARIANTS,
    Reference,
    Spy,
    assert_same,
    batches,
    closures_for,
    flat,
    network,
    rows,
    sgd,
    stateful_network,
)


@pytest.fixture(params=VARIANTS)
def settings(request):
    return VARIANTS[request.param]


def adam(model, settings, **options):
    return SAM(torch.optim.AdamW(model.parameters(), lr=0.02), model, settings, **options)


def train(opt, seeds, dtype=torch.float64, **options):
    for seed in seeds:
        torch.manual_seed(seed)
        opt.minimize(*batches(*rows(seed=seed, dtype=dtype)), **options)
    return flat(opt.model)


def test_follows_the_papers_formulas_over_uneven_micro_batches(settings):
    model = network()
    opt, reference = sgd(model, settings), Reference(network(), settings, lr=0.5)
    for seed in range(5):
        parts, spy = batches(*rows(seed=seed)), Spy(model)
        opt.minimize(*parts, forward=spy)
        mask = spy.moved() if settings.perturb_share < 1 else None
        noise = torch.cat([each.flatten() for each in spy.seen[0]]) - reference.w
        chunks = [(part.inputs, part.targets) for part in parts]
        reference.step(chunks, mask, noise if settings.weight_noise else 0)
        assert_same(flat(model), reference.w, 1e-9)


def test_learns_and_is_not_the_base_optimiser(settings):
    x, y = rows(64, dtype=torch.float32)
    model, plain = network(dtype=torch.float32), network(dtype=torch.float32)
    opt, base = adam(model, settings), adam(plain, settings, rho=0, rho_min=None)
    for _ in range(40):
        opt.minimize(Batch(x, y))
        base.minimize(Batch(x, y))
    assert (model(x).argmax(1) == y).float().mean() > 0.65
    assert (flat(model) - flat(plain)).abs().max() > 0.02


def test_closures_and_blocks_give_the_same_step_as_minimize(settings):
    settings = replace(settings, row_share=1)
    whole, closed, blocks = (adam(stateful_network(), settings) for _ in range(3))
    for seed in range(4):
        x, y = rows(seed=seed)
        torch.manual_seed(seed)
        whole.minimize(Batch(x, y))
        torch.manual_seed(seed)
        closed.step(*closures_for(closed.model, x, y, settings))
        torch.manual_seed(seed)
        descent, ascent = closures_for(blocks.model, x, y, settings)
        with blocks.unperturbed():
            (ascent or descent)()
        with blocks.perturbed():  # Ignoring "not needed" must be harmless.
            descent()
        blocks.step()
    # The first bias feeds BatchNorm, so its gradient is rounding noise, which Adam magnifies.
    assert_same(closed.model.state_dict(), whole.model.state_dict(), 1e-8)
    assert_same(blocks.model.state_dict(), closed.model.state_dict())


def test_radius_zero_is_the_base_optimiser_bit_for_bit_in_one_pass(settings):
    model, plain = stateful_network(), stateful_network()
    opt, spy = adam(model, settings, rho=0, rho_min=None), Spy(model)
    base, (x, y) = torch.optim.AdamW(plain.parameters(), lr=0.02), rows()
    torch.manual_seed(1)
    for _ in range(4):
        opt.minimize(Batch(x, y), forward=spy)
    random = torch.get_rng_state()
    torch.manual_seed(1)
    for _ in range(4):
        base.zero_grad()
        F.cross_entropy(plain(x), y).backward()
        base.step()
    assert len(spy.seen) == 4
    assert_same(model.state_dict(), plain.state_dict())
    assert_same(random, torch.get_rng_state())


def test_at_rate_zero_all_is_as_after_plain_forward_passes(settings):
    """Weights, their storage, buffers and the random state."""
    model, plain = stateful_network(torch.float32), stateful_network(torch.float32)
    storage = [p.data_ptr() for p in model.parameters()]
    train(sgd(model, settings, lr=0), range(10), torch.float32)
    random = torch.get_rng_state()
    for seed in range(10):
        torch.manual_seed(seed)
        for part in batches(*rows(seed=seed, dtype=torch.float32)):
            plain(part.inputs)
    assert_same(flat(model), flat(plain))
    if not settings.weight_noise:  # Its first pass, which the buffers follow, is at other weights.
        assert_same(model.state_dict(), plain.state_dict())
    assert_same(random, torch.get_rng_state())
    assert storage == [p.data_ptr() for p in model.parameters()]


@pytest.mark.parametrize("graph", [True, False])
def test_a_forward_pass_made_earlier_is_the_first_pass(settings, graph):
    usual, early = sgd(stateful_network(), settings), sgd(stateful_network(), settings)
    train(usual, range(3))
    for seed in range(3):
        torch.manual_seed(seed)
        with torch.set_grad_enabled(graph):
            parts = [
                replace(b, first=early.first_pass(b.inputs)) for b in batches(*rows(seed=seed))
            ]
        torch.rand(5)  # A selection rule may draw numbers of its own.
        early.minimize(*parts)
    assert_same(early.model.state_dict(), usual.model.state_dict())


def test_ignored_and_unweighted_rows_count_for_nothing(settings):
    (x, y), kept = rows(), torch.arange(16) % 3 > 0
    dropped, ignored, masked = (sgd(network(), settings) for _ in range(3))
    halves = [slice(0, 10), slice(10, 16)]
    for _ in range(3):
        expected = dropped.minimize(*(Batch(x[h][kept[h]], y[h][kept[h]]) for h in halves))
        ignored.minimize(*batches(x, y.masked_fill(~kept, -100)))
        step = masked.minimize(*(Batch(x[h], y[h], weights=kept[h]) for h in halves))
    assert_same(flat(ignored.model), flat(dropped.model), 1e-10)
    assert_same(flat(masked.model), flat(dropped.model), 1e-10)
    assert_same(step.loss, expected.loss, 1e-10)


@pytest.mark.parametrize("n_ignored", [0, 2])
def test_a_single_batch_takes_the_same_step_without_weights_as_with_ones(settings, n_ignored):
    x, y = rows(13, dtype=torch.float32)
    y[:n_ignored] = -100
    bare, weighted = (sgd(network(dtype=torch.float32), settings) for _ in range(2))
    for _ in range(3):
        expected = weighted.minimize(Batch(x, y, weights=torch.ones(13)))
        step = bare.minimize(Batch(x, y))
        assert_same(step.loss, expected.loss, 1e-6)
        assert torch.equal(*step.outputs, *expected.outputs)
        assert not any(each.requires_grad for each in (step.loss, *step.outputs))
    assert torch.equal(flat(bare.model), flat(weighted.model))


def test_a_batch_without_valid_rows_moves_nothing(settings):
    opt, (x, y) = sgd(network(), settings), rows()
    for _ in range(2):
        step = opt.minimize(Batch(x, torch.full_like(y, -100)))
    assert (step.loss.item(), step.skipped) == (0, False)
    assert_same(flat(opt.model), flat(network()))


def test_one_hot_probabilities_equal_class_indices(settings):
    hard, soft, (x, y) = sgd(network(), settings), sgd(network(), settings), rows()
    hard.minimize(Batch(x, y))
    soft.minimize(Batch(x, F.one_hot(y).double()))
    assert_same(flat(soft.model), flat(hard.model), 1e-12)


def test_a_grad_scaler_changes_nothing_and_is_updated_once_a_step(settings):
    scaler = torch.amp.GradScaler("cpu", init_scale=256, growth_interval=1)
    models = [network(nn.Dropout(0.3), dtype=torch.float32) for _ in range(2)]
    opts = [sgd(model, settings, clip_norm=0.2) for model in models]
    scaled = train(opts[0], range(4), torch.float32, scaler=scaler)
    assert_same(scaled, train(opts[1], range(4), torch.float32), 1e-6)
    assert scaler.get_scale() == 256 * 2**4


def test_clipping_shortens_the_final_gradient_and_keeps_its_direction(settings):
    start = flat(network())
    free = train(sgd(network(), settings, lr=1), [0]) - start
    clipped = train(sgd(network(), settings, lr=1, clip_norm=0.01), [0]) - start
    assert_same(clipped, 0.01 * free / free.norm(), 1e-7)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("bad_call", [1, 2])
def test_an_infinite_gradient_skips_the_step_and_leaves_no_trace(settings, bad_call, scaled):
    settings = replace(settings, perturb_share=1)
    opt, undisturbed = (adam(network(dtype=torch.float32), settings) for _ in range(2))
    scaler = torch.amp.GradScaler("cpu", init_scale=256) if scaled else None
    train(opt, range(6), torch.float32, scaler=scaler)
    before, calls = copy.deepcopy(opt.state_dict()), iter(range(1, 9))
    hook = opt.model[0].bias.register_hook(lambda g: g / 0 if next(calls) == bad_call else g)
    batch = Batch(*rows(dtype=torch.float32))
    if scaled:
        assert opt.minimize(batch, scaler=scaler).skipped
        assert scaler.get_scale() == 128
    else:
        with pytest.warns(SteadfitWarning, match="not finite"):
            assert opt.minimize(batch).skipped
    hook.remove()
    assert_same(opt.state_dict()["state"], before["state"])
    assert_same(opt.state_dict()["sharpness"], before["sharpness"])
    after = train(opt, [6, 7], torch.float32, scaler=scaler)
    assert_same(after, train(undisturbed, range(8), torch.float32), 1e-6)


def test_an_exception_in_the_second_pass_leaves_no_trace(settings):
    opt = sgd(network(), settings)

    def failing(x):
        if not flat(opt.model).equal(flat(network())):
            raise KeyboardInterrupt
        return opt.model(x)

    with pytest.raises(KeyboardInterrupt):
        opt.minimize(*batches(*rows()), forward=failing)
    assert_same(flat(opt.model), flat(network()))
    assert_same(train(opt, range(2)), train(sgd(network(), settings), range(2)))


def test_resumes_bit_for_bit(settings):
    stopped, file = adam(stateful_network(), settings, seed=7), io.BytesIO()
    train(stopped, range(5))
    torch.save([stopped.model.state_dict(), stopped.state_dict()], file)
    file.seek(0)
    weights, state = torch.load(file, weights_only=True)
    resumed = adam(stateful_network(), settings)
    resumed.model.load_state_dict(weights)
    resumed.load_state_dict(state)
    copied = copy.deepcopy(stopped)
    for opt in (stopped, resumed, copied):
        opt.param_groups[0]["lr"] = 0.001
        train(opt, range(5, 10))
        assert opt.base.param_groups[0]["lr"] == 0.001
    assert_same(resumed.model.state_dict(), stopped.model.state_dict())
    assert_same(copied.model.state_dict(), stopped.model.state_dict())


@pytest.mark.parametrize("options", [{}, {"rho": 0, "rho_min": None}])
def test_one_autocast_block_around_many_steps_equals_one_for_each_pass(settings, options):
    outer, inner = (sgd(network(dtype=torch.float32), settings, **options) for _ in range(2))
    for opt, cached in [(outer, True), (inner, False)]:
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=cached):
            train(opt, range(3), torch.float32)
    assert_same(flat(outer.model), flat(inner.model))
    assert not flat(outer.model).equal(flat(network(dtype=torch.float32)))


def test_a_step_ignores_the_default_device(settings):
    opt, other, batch = sgd(network(), settings), sgd(network(), settings), Batch(*rows())
    other.minimize(batch)
    with torch.device("meta"):
        opt.minimize(batch)
    assert_same(flat(opt.model), flat(other.model))


def test_frozen_and_unused_parameters_stay_as_they_are(settings):
    model = network()
    model.unused = nn.Parameter(torch.ones(3, dtype=torch.float64))
    model[0].weight.requires_grad_(False)
    train(adam(model, settings), range(4))
    assert (model.unused.grad, model.unused.tolist()) == (None, [1, 1, 1])
    assert_same(model[0].weight, network()[0].weight)
    assert [p.requires_grad for p in model.parameters()] == [True, False, True, True, True]


def test_parameter_groups_share_one_norm(settings):
    model = network()
    groups = [{"params": [p]} for p in model.parameters()]
    grouped = SAM(torch.optim.SGD(groups, lr=0.5), model, settings)
    assert_same(train(grouped, range(4)), train(sgd(network(), settings), range(4)))


class Stacked(nn.Module):
    def __init__(self, peers):
        super().__init__()
        self.n_peers = len(peers)
        for name, index in [("first", 0), ("last", 2)]:
            for kind in ("weight", "bias"):
                stack = torch.stack([getattr(peer[index], kind).detach() for peer in peers])
                setattr(self, f"{name}_{kind}", nn.Parameter(stack))

    def forward(self, x):
        hidden = torch.tanh(x @ self.first_weight.mT + self.first_bias[:, None])
        return hidden @ self.last_weight.mT + self.last_bias[:, None]


@pytest.mark.parametrize("radii", [(0.3,), (0.4, 0.1, 0.2)])
def test_stacked_peers_equal_separate_networks(settings, radii):
    settings = replace(settings, weight_noise=0)  # R-SAM refuses stacked peers.
    peers = [network() for _ in radii]
    for number, peer in enumerate(peers):
        peer[0].weight.data *= 1 + number
    stacked = sgd(Stacked(peers), settings, rho=radii, clip_norm=0.4)
    separate = [sgd(p, settings, rho=r, clip_norm=0.4) for p, r in zip(peers, radii, strict=True)]
    for seed in range(4):
        (x, y), masks = rows(seed=seed), torch.rand(len(radii), 16) > 0.3
        halves = [slice(0, 10), slice(10, 16)]
        step = stacked.minimize(*(Batch(x[h], y[h], weights=masks[:, h]) for h in halves))
        losses = [
            opt.minimize(*(Batch(x[h], y[h], weights=mask[h]) for h in halves)).loss
            for opt, mask in zip(separate, masks, strict=True)
        ]
        assert_same(step.loss, torch.stack(losses), 1e-9)
    assert_same(flat(stacked.model), flat(Stacked(peers)), 1e-9)


def test_a_peer_at_radius_zero_takes_the_plain_step(settings):
    settings = replace(settings, weight_noise=0)  # R-SAM refuses stacked peers.
    settings = replace(settings, row_share=1, rho_min=None)
    stacked = sgd(Stacked([network(), network()]), settings, rho=[0, 0.3])
    train(stacked, range(4))
    first, second = (
        torch.cat([p[i].flatten() for p in stacked.model.parameters()]) for i in (0, 1)
    )
    assert_same(first, train(sgd(network(), settings, rho=0), range(4)), 1e-9)
    assert (first - second).abs().max() > 1e-3


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs a GPU")
def test_an_accelerator_replays_its_dropout_masks(settings):
    device = torch.accelerator.current_accelerator()
    model, masks = stateful_network(torch.float32).to(device), []
    model[2].register_forward_hook(lambda _module, _inputs, output: masks.append(output == 0))
    x, y = rows(dtype=torch.float32)
    sgd(model, settings).minimize(Batch(x.to(device), y.to(device)))
    assert masks[0].equal(masks[1])
