"""One update through `train`, against answers worked out without it."""

import math
from copy import deepcopy
from functools import partial
from typing import get_args

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import steadfit
from steadfit.attacks import Threat, linear_worst_case
from steadfit.models import StackedMLP, mlp
from steadfit.models._stacked import StackedLinear
from steadfit.objectives._losses import csst_loss, csst_mask, logit_adjusted_loss
from steadfit.sharpness import SAM, Batch, Sharpness
from steadfit.teaching import Selector, Teaching, jocor_loss
from steadfit.teaching._settings import Method
from steadfit.training import FixMatch

sgd = partial(torch.optim.SGD, lr=0.1)
train = partial(steadfit.train, optimizer=sgd, epochs=1, device="cpu", progress=False)
close = partial(torch.testing.assert_close, atol=1e-6, rtol=0)
VARIANTS = {
    "sam": Sharpness(rho=0.2),
    "asam": Sharpness(adaptive=True),
    "bisam": Sharpness(rho=0.2, ascent="log"),
    "esam": Sharpness(rho=0.2, row_share=0.5),
    "gsam": Sharpness(rho=0.2, gap_weight=0.3),
    "looksam": Sharpness(rho=0.2, every=2),
    "m-sharpness": Sharpness(rho=0.2, scope="micro_batch"),
}


@pytest.fixture
def data():
    torch.manual_seed(0)
    return torch.randn(24, 4).double(), torch.randint(3, (24,))


def networks(count=2):
    return [mlp(4, 3, hidden=[6]).double() for _ in range(count)]


def weights(models):
    return torch.cat([p.detach().flatten() for model in models for p in model.parameters()])


def teaching_for(method):
    return Teaching(method, forget=None if method == "decoupling" else 0.4, ramp=0)


def descend(models, loss):
    loss.backward()
    sgd(p for model in models for p in model.parameters()).step()


def unstacked(stacked):
    models = networks(stacked.n_peers)
    for peer, model in enumerate(models):
        for ours, theirs in zip(stacked.layers, model[1::3], strict=True):
            theirs.load_state_dict({"weight": ours.weight[peer].T, "bias": ours.bias[peer, 0]})
    return models


@pytest.mark.parametrize("stacked", [False, True])
def test_sam_is_taken_on_the_peers_selection(stacked):
    inputs = torch.tensor([[1, 0], [0, 1], [1, 1], [1, -1]]).double()
    start = torch.tensor([[[1, 0], [0, 0.5]], [[0, 0], [0.5, -0.25]]]).double()
    if stacked:
        models = [StackedLinear(2, 2, n_peers=2).double()]
        models[0].load_state_dict({"weight": start.mT, "bias": torch.zeros(2, 1, 2)})
        models[0].bias.requires_grad_(False)
    else:
        models = [nn.Linear(2, 2, bias=False).double() for _ in start]
        for model, weight in zip(models, start, strict=True):
            model.load_state_dict({"weight": weight})
    teaching = Teaching(forget=0.5, ramp=0)
    train(models, (inputs, torch.tensor([0, 1, 1, 1])), teaching=teaching, sharpness=Sharpness())
    expected = [
        [[0.926714, 0.009628], [0.073286, 0.490372]],
        [[0.031735, -0.028690], [0.468265, -0.221310]],
    ]
    found = models[0].weight.mT if stacked else torch.stack([model.weight for model in models])
    close(found, torch.tensor(expected).double())


@pytest.mark.parametrize("n_peers", [2, 3])
@pytest.mark.parametrize("method", get_args(Method))
def test_each_method_matches_a_hand_written_loop(data, method, n_peers):
    (x, y), row_weights = data, torch.rand(24) + 0.1
    ours, teaching = networks(n_peers), teaching_for(method)
    theirs, selector = deepcopy(ours), Selector(teaching, n_peers=n_peers, n_rows=24)
    train(ours, (x, y, row_weights), teaching=teaching, epochs=3)
    for epoch in range(3):
        logits = torch.stack([model.zero_grad() or model(x) for model in theirs])
        losses = torch.stack([F.cross_entropy(own, y, reduction="none") for own in logits])
        losses = jocor_loss(losses, logits) if method == "jocor" else losses
        kept = selector(losses, epoch=epoch, predictions=logits.argmax(-1), rows=torch.arange(24))
        each = (losses * selector.weights(kept, row_weights)).sum(-1)
        descend(theirs, each[0] if method == "jocor" else each.sum())
    close(weights(ours), weights(theirs))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("method", get_args(Method))
def test_stacked_peers_train_like_separate_ones_with_every_sharpness_step(data, method, variant):
    stacked = StackedMLP(4, 3, hidden=[6]).double()
    separate, flat = unstacked(stacked), unstacked(stacked)
    options = {"teaching": teaching_for(method), "clip_norm": 0.3, "epochs": 2}
    options |= {"batch_size": 12, "accumulate": 2} if variant == "m-sharpness" else {}
    train(stacked, data, sharpness=VARIANTS[variant], **options)
    train(separate, data, sharpness=VARIANTS[variant], **options)
    train(flat, data, **options)
    close(weights(unstacked(stacked)), weights(separate))
    assert (weights(separate) - weights(flat)).abs().max() > 1e-4


@pytest.mark.parametrize("method", [None, *get_args(Method)])
def test_accumulation_equals_one_large_batch(data, method):
    whole = networks()
    split = deepcopy(whole)
    options = {"teaching": method and teaching_for(method), "sharpness": Sharpness(), "epochs": 2}
    first = train(whole, data, batch_size=24, **options)
    second = train(split, data, batch_size=5, accumulate=5, **options)
    close(weights(split), weights(whole))
    close(first.suspicion, second.suspicion)


def test_each_peer_may_have_its_own_radius(data):
    stacked = StackedMLP(4, 3, hidden=[6]).double()
    listed, alone = unstacked(stacked), unstacked(stacked)
    train(stacked, data, sharpness=Sharpness(rho=[0, 0.5]))
    train(listed, data, sharpness=Sharpness(rho=[0, 0.5]))
    train(alone[0], data)
    SAM(sgd(alone[1].parameters()), alone[1], rho=0.5).minimize(Batch(*data))
    close(weights(unstacked(stacked)), weights(alone))
    close(weights(listed), weights(alone))


def test_peers_that_never_disagree_are_not_moved_by_weight_decay(data):
    twins = networks(1)
    twins.append(deepcopy(twins[0]))
    before = weights(twins)
    with pytest.warns(steadfit.SteadfitWarning, match="equal weights"):
        result = train(
            twins,
            data,
            teaching=Teaching("decoupling"),
            optimizer=partial(sgd, weight_decay=0.1),
            scheduler=torch.optim.lr_scheduler.CosineAnnealingLR,
        )
    assert weights(twins).equal(before)
    assert result.history[0]["kept"] == 0


@pytest.mark.parametrize("accumulate", [1, 2])
def test_batch_norm_sees_each_row_once_a_step(data, accumulate):
    peers = [nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3)).double() for _ in range(2)]
    options = {"teaching": teaching_for("co_teaching"), "sharpness": Sharpness()}
    train(peers, data, batch_size=24 // accumulate, accumulate=accumulate, **options)
    assert [peer[0].num_batches_tracked for peer in peers] == [accumulate] * 2


def test_rows_are_selected_clean_then_attacked_once_for_both_passes(data):
    (x, y), threat, teaching = data, Threat(math.inf, 0.3), teaching_for("co_teaching")
    ours = [nn.Linear(4, 3).double() for _ in range(2)]
    theirs = deepcopy(ours)
    train(ours, data, teaching=teaching, threat=threat, sharpness=Sharpness(rho=0.5))
    losses = torch.stack([F.cross_entropy(model(x), y, reduction="none") for model in theirs])
    for model, kept in zip(theirs, Selector(teaching, n_peers=2)(losses, epoch=0), strict=True):
        worst = linear_worst_case(model.weight, model.bias, x[kept], y[kept], threat)
        SAM(sgd(model.parameters()), model, rho=0.5).minimize(Batch(worst, y[kept]))
    close(weights(ours), weights(theirs))


def test_each_stacked_peer_meets_its_own_attack(data):
    x, y, threat = data[0], data[1] % 2, Threat(math.inf, 0.3)
    stacked, separate = StackedLinear(4, 2, n_peers=2).double(), []
    for weight, bias in zip(stacked.weight, stacked.bias, strict=True):
        separate.append(nn.Linear(4, 2).double())
        separate[-1].load_state_dict({"weight": weight.T, "bias": bias[0]})
    for model in (stacked, separate):  # PGD finds the exact answer for two classes.
        train(model, (x, y), threat=threat, teaching=teaching_for("co_teaching"))
    close(stacked.weight.mT, torch.stack([model.weight for model in separate]))


@pytest.mark.parametrize("balance", [None, "logit_adjustment", "csst"])
@pytest.mark.parametrize("form", ["tensor", "dict", "accumulated"])
def test_fixmatch_matches_its_formula(data, balance, form):
    (x, y), unlabelled = data, 12 * torch.randn(48, 4).double()
    ours = nn.Linear(4, 3).double()
    theirs, prior = deepcopy(ours), y.bincount() / len(y)
    wrap = (lambda rows: {"input": rows}) if form == "dict" else (lambda rows: rows)
    strong = (lambda rows: wrap(rows["input"] / 9)) if form == "dict" else (lambda rows: rows / 9)
    train(
        ours,
        (wrap(x), y),
        validation=(wrap(x), y),
        unlabelled=wrap(unlabelled),
        augment=(lambda rows: rows, strong),
        fixmatch=FixMatch(threshold=0.9, weight=2),
        balance=balance,
        **({"batch_size": 8, "accumulate": 3} if form == "accumulated" else {}),
    )
    weak, gain = theirs(unlabelled).detach(), torch.diag(1 / (3 * prior))
    given_loss = guessed_loss = partial(F.cross_entropy, reduction="none")
    confident = weak.softmax(-1).amax(-1) >= 0.9
    if balance == "logit_adjustment":
        given_loss = partial(logit_adjusted_loss, prior=prior)
    if balance == "csst":
        given_loss = guessed_loss = partial(csst_loss, gain=gain)
        confident = csst_mask(weak, gain)
    assert 0 < confident.sum() < 48
    guessed = guessed_loss(theirs(unlabelled / 9), weak.argmax(-1)) * confident
    descend([theirs], given_loss(theirs(x), y).mean() + 2 * guessed.mean())
    close(weights([ours]), weights([theirs]))


@pytest.mark.parametrize("soft", [False, True])
def test_all_the_choices_compose(data, soft):
    x, y = data
    stacked = StackedMLP(4, 3, hidden=[6]).double()
    separate, before = unstacked(stacked), weights(unstacked(stacked))
    for model in (stacked, separate):
        train(
            model,
            (x, F.one_hot(y).double() if soft else y),
            teaching=Teaching("jocor", forget=[0.2, 0.3, 0.4], ramp=0),
            threat=Threat(2, 0.2),
            sharpness=Sharpness(ascent="log", row_share=0.5),
            unlabelled=x + 1,
            augment="table",
            fixmatch=FixMatch(threshold=0.4),
            balance="logit_adjustment",
            batch_size=12,
            accumulate=2,
        )
    close(weights(unstacked(stacked)), weights(separate))
    assert not weights(separate).equal(before)


def test_one_logit_trains_as_binary_cross_entropy(data):
    x, y = data[0], data[1] == 1
    ours = nn.Linear(4, 1).double()
    theirs = deepcopy(ours)
    result = train(ours, (x, y))
    descend([theirs], F.binary_cross_entropy_with_logits(theirs(x)[:, 0], y.double()))
    close(result.predict_proba(x)[:, 1], theirs(x)[:, 0].sigmoid().detach())


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_keeps_sam_and_clipping(data, precision):
    x, y = data[0].float(), data[1]
    start = [model.float() for model in networks()]

    def change(**options):
        models = deepcopy(start)
        train(models, (x, y), teaching=teaching_for("co_teaching"), clip_norm=0.2, **options)
        return weights(models) - weights(start)

    exact, plain = change(sharpness=Sharpness(rho=1)), change()
    mixed = change(sharpness=Sharpness(rho=1), precision=precision)
    assert 0 < (mixed - exact).norm() < 0.2 * (plain - exact).norm()
