from typing import get_args

import pytest
import torch
import torch.nn.functional as F

from steadfit import InputError
from steadfit.teaching import Selector, Teaching, jocor_loss
from steadfit.teaching._cnlcu import hard_bound, soft_bound
from steadfit.teaching._settings import Method

LABELS = torch.tensor([0, 1, 2, 0, 2, 1])
LOGITS = torch.tensor(
    [
        [(2, 0, 0), (0, 1, 0), (1, 0, 0.5), (0, 2, 1), (0, 0, 3), (1.5, 1, 0)],
        [(1, 0, 0), (2, 0, 0), (0, 0, 2), (0, 0.5, 1), (0, 1, 0), (0, 2.5, 0)],
        [(0, 1, 0), (0, 2, 0), (0, 0, 1), (3, 0, 0), (0, 0, 0.5), (1, 0, 0)],
    ],
    dtype=torch.float64,
)


def losses_of(logits, labels=LABELS):
    return torch.stack([F.cross_entropy(own, labels, reduction="none") for own in logits])


def selector_for(method, n_peers=2, n_rows=6, **options):
    forget = None if method == "decoupling" else 0.5
    teaching = Teaching(method, **{"forget": forget, "ramp": 0, **options})
    return Selector(teaching, n_peers=n_peers, n_rows=n_rows)


def select(selector, logits, epoch=0, rows=None):
    rows = torch.arange(6) if rows is None else rows
    losses = losses_of(logits, LABELS[rows])
    if selector.teaching.method == "jocor":
        losses = jocor_loss(losses, logits, agreement=selector.teaching.agreement)
    kept = selector(losses, epoch=epoch, predictions=logits.argmax(-1), rows=rows)
    return kept, (losses * selector.weights(kept)).sum(-1)


def sets(kept):
    return [own.nonzero().flatten().tolist() for own in kept]


@pytest.mark.parametrize(
    ("method", "options", "rows", "losses"),
    [
        ("small_loss", {}, [[0, 1, 4]], [0.295304]),
        ("co_teaching", {}, [[0, 2, 5], [0, 1, 4]], [0.841315, 1.447478]),
        ("co_teaching", {"exchange": "mean"}, [[0, 2, 5], [0, 1, 4]], [0.841315, 1.447478]),
        ("decoupling", {}, [[1, 2, 3, 4, 5]] * 2, [1.067675, 1.172562]),
        ("co_teaching_plus", {}, [[2, 5], [1, 4]], [1.142200, 1.895495]),
        ("co_teaching_plus", {"warmup": 1}, [[0, 2, 5], [0, 1, 4]], [0.841315, 1.447478]),
        ("jocor", {"agreement": 0.1}, [[0, 2, 5]] * 2, [1.134610] * 2),
        ("jocor", {}, [[0, 2, 3]] * 2, [0.844086] * 2),
        ("cnlcu_soft", {}, [[0, 2, 5], [0, 1, 4]], [0.841315, 1.447478]),
        ("cnlcu_hard", {}, [[0, 2, 5], [0, 1, 4]], [0.841315, 1.447478]),
    ],
)
def test_a_batch_worked_by_hand(method, options, rows, losses):
    kept, found = select(selector_for(method, len(rows), **options), LOGITS[: len(rows)])
    assert sets(kept) == rows
    assert found.tolist() == pytest.approx(losses, abs=1e-6)


@pytest.mark.parametrize(
    ("exchange", "rows"),
    [("ring", [[0, 2, 5], [1, 2, 3], [0, 1, 4]]), ("mean", [[2, 3, 5], [1, 2, 4], [0, 2, 5]])],
)
def test_three_peers_never_select_for_themselves(exchange, rows):
    selector = selector_for("co_teaching", 3, exchange=exchange)
    assert sets(select(selector, LOGITS)[0]) == rows
    spoilt = LOGITS.clone()
    spoilt[0] = torch.nan
    assert sets(select(selector, spoilt)[0])[0] == rows[0]


def test_jocor_has_the_right_gradient_and_sums_the_divergences_of_all_pairs():
    logits = LOGITS[:2].clone().requires_grad_()
    select(selector_for("jocor"), logits)[1][0].backward()
    assert logits.grad[0, 0].tolist() == pytest.approx([0.096593, -0.048297, -0.048297], abs=1e-6)

    log_p = LOGITS.log_softmax(-1)
    pairs = sum(F.kl_div(a, b, log_target=True, reduction="none") for a in log_p for b in log_p)
    expected = 0.5 * losses_of(LOGITS).sum(0) + 0.5 * pairs.sum(-1) / 2
    torch.testing.assert_close(jocor_loss(losses_of(LOGITS), LOGITS, agreement=0.5), expected)


def test_the_self_paced_threshold_starts_at_the_quantile_and_then_moves_halfway():
    selector = selector_for("self_paced", 1, forget=0.2)
    assert sets(select(selector, LOGITS[:1])[0]) == [[0, 1, 2, 4, 5]]
    selector.threshold.zero_()
    kept, loss = select(selector, LOGITS[:1])
    assert sets(kept) == [[0, 1, 4]]
    assert loss.item() == pytest.approx(0.147652, abs=1e-6)
    select(selector, LOGITS[:1])
    assert selector.threshold.item() == pytest.approx(0.885202, abs=1e-6)


def test_few_or_no_disputed_rows():
    twins = LOGITS[[0, 0]]
    for method in ("decoupling", "co_teaching_plus"):
        kept, losses = select(selector_for(method), twins)
        assert not kept.any()
        assert losses.tolist() == [0, 0]
    assert select(selector_for("decoupling", warmup=1), twins)[0].all()
    twins[1, [1, 2]] = LOGITS[1, [1, 2]]
    assert sets(select(selector_for("co_teaching_plus", forget=0.6), twins)[0]) == [[1, 2]] * 2
    one_in_twenty = torch.arange(20)[None] == 0
    assert selector_for("decoupling").weights(one_in_twenty).sum() == 0.5


def test_the_cnlcu_bounds_worked_by_hand():
    history = torch.tensor([[0.5, 1, 4]] * 2, dtype=torch.float64)
    soft = soft_bound(history, history > 0, torch.tensor([1, 4]), 0.1)
    assert soft.tolist() == pytest.approx([0.986704, 1.244816], abs=1e-6)
    history = torch.tensor([[0.5, 0.6, 0.4, 3, 0.55, 0, 0], [0, 3, 0.55, 0, 0.4, 0.6, 0.5]])
    hard = hard_bound(history, history > 0, torch.tensor([1, 4]), 1e-4)
    assert hard.tolist() == pytest.approx([0.442286, 0.477393], abs=1e-6)


@pytest.mark.parametrize(("method", "window"), [("cnlcu_soft", 3), ("cnlcu_hard", 7)])
def test_cnlcu_remembers_a_rows_losses_until_its_window_ends(method, window):
    selector, rows = selector_for(method, n_rows=2), torch.arange(2)
    selector(torch.tensor([[0.1, 9.0]] * 2), epoch=0, rows=rows)
    later = torch.tensor([[1.1, 1.0]] * 2)
    assert sets(selector(later, epoch=1, rows=rows)) == [[0], [0]]
    assert sets(selector(later, epoch=window, rows=rows)) == [[1], [1]]


@pytest.mark.parametrize("method", ["cnlcu_soft", "cnlcu_hard"])
def test_cnlcu_gives_a_turn_to_rows_that_it_seldom_selected(method):
    losses, rows = torch.tensor([[1.0, 1.01]] * 2), torch.arange(2)
    for bonus, expected in [(0, 0), (0.1, 1)]:
        selector = selector_for(method, n_rows=2, bonus=bonus)
        assert sets(selector(losses, epoch=0, rows=rows)) == [[0], [0]]
        assert sets(selector(losses, epoch=1, rows=rows)) == [[expected]] * 2


@pytest.mark.parametrize("method", get_args(Method))
def test_resuming_shuffling_and_swapping_the_peers_change_nothing(method):
    generator = torch.Generator().manual_seed(0)
    plain, shuffled, swapped = (selector_for(method, bonus=0.05) for _ in range(3))
    for epoch in range(9):
        logits = torch.randn(2, 6, 3, generator=generator)
        order = torch.randperm(6, generator=generator)
        resumed = selector_for(method, bonus=0.05)
        resumed.load_state_dict(plain.state_dict())
        kept = select(plain, logits, epoch)[0]
        assert select(resumed, logits, epoch)[0].equal(kept)
        assert select(shuffled, logits[:, order], epoch, order)[0].equal(kept[:, order])
        assert select(swapped, logits.flip(0), epoch)[0].equal(kept.flip(0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: selector_for("co_teaching", 1), "two or more"),
        (lambda: Selector(Teaching(), n_peers=2), "forget="),
        (lambda: selector_for("cnlcu_soft", n_rows=None), "n_rows"),
        (lambda: selector_for("cnlcu_soft")(torch.ones(2, 6), epoch=0), "rows="),
        (lambda: selector_for("decoupling")(torch.ones(2, 6), epoch=0), "predictions="),
        (lambda: selector_for("jocor")(torch.ones(2, 6), epoch=0), "jocor_loss"),
        (lambda: selector_for("co_teaching")(torch.ones(6), epoch=0), r"shape \(6,\)"),
        (lambda: jocor_loss(torch.ones(6), LOGITS[0]), "torch.stack"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
