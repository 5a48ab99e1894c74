import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from steadfit import InputError
from steadfit.teaching import Teaching, small_loss_mask

distinct_losses = st.lists(st.integers(0, 10_000), min_size=1, max_size=40, unique=True).map(
    lambda values: torch.tensor(values) / 100
)
shares = st.floats(0.01, 1)


@given(distinct_losses, shares, shares)
def test_the_smallest_losses_are_kept_in_nested_sets(losses, keep, other):
    kept = small_loss_mask(losses, keep=keep)
    assert kept.sum() == max(1, math.floor(keep * len(losses) + 1e-4))
    assert (losses[~kept] > losses[kept].max()).all()
    assert small_loss_mask(losses, keep=max(keep, other))[kept].all()


@given(distinct_losses, shares)
def test_only_the_ranks_of_the_losses_matter(losses, keep):
    kept = small_loss_mask(losses, keep=keep)
    assert small_loss_mask(losses.sqrt() - 5, keep=keep).equal(kept)
    assert small_loss_mask(losses.flip(0), keep=keep).equal(kept.flip(0))


@pytest.mark.parametrize(("forget", "size", "count"), [(0.9, 10, 1), (0.8, 100, 20), (0.3, 90, 63)])
def test_rounding_errors_drop_no_row(forget, size, count):
    losses, everything = torch.arange(size).float(), torch.ones(size, dtype=torch.bool)
    assert small_loss_mask(losses, keep=1 - forget).sum() == count
    assert small_loss_mask(losses, keep=1 - forget, among=everything).sum() == count
    per_class = {"keep": 1 - torch.tensor([forget]), "labels": torch.zeros(size).long()}
    assert small_loss_mask(losses, **per_class).sum() == count


def test_ties_go_to_the_earlier_row_and_nan_ranks_last():
    losses = torch.tensor([math.nan, 1.0, math.inf, 1.0])
    assert small_loss_mask(losses, keep=0.25).tolist() == [False, True, False, False]
    assert small_loss_mask(losses, keep=0.75).tolist() == [False, True, True, True]


@given(st.integers(0, 1000), st.integers(1, 40), st.booleans())
def test_shares_per_class_match_a_loop_over_the_classes(seed, size, masked):
    generator = torch.Generator().manual_seed(seed)
    losses = torch.rand(2, size, generator=generator)
    labels, keep = (
        torch.randint(4, (size,), generator=generator),
        torch.tensor([1, 0.5, 0.75, 0.25]),
    )
    among = torch.rand(size, generator=generator) < (0.6 if masked else 1)
    kept = small_loss_mask(losses, keep=keep, labels=labels, among=among if masked else None)
    for own_losses, own_kept in zip(losses, kept, strict=True):
        expected = set()
        for label, share in enumerate(keep.tolist()):
            rows = ((labels == label) & among).nonzero().flatten().tolist()
            expected |= set(
                sorted(rows, key=own_losses.__getitem__)[: math.ceil(share * len(rows))]
            )
        assert set(own_kept.nonzero().flatten().tolist()) == expected


def test_ignored_rows_are_neither_counted_nor_kept():
    losses, among = torch.tensor([0.0, 0.0, 3.0, 2.0]), torch.tensor([False, False, True, True])
    assert small_loss_mask(losses, keep=0.5, among=among).tolist() == [False, False, False, True]
    assert not small_loss_mask(losses, keep=0.5, among=among & False).any()


def test_the_schedule_reaches_the_forget_rate_after_the_ramp():
    teaching, losses = Teaching(forget=0.4), torch.arange(128.0)
    counts = [small_loss_mask(losses, keep=teaching.keep(e)).sum() for e in (0, 1, 5, 9, 10, 50)]
    assert counts == [128, 122, 102, 81, 76, 76]
    assert Teaching(forget=torch.tensor([0.5, 0.0])).keep(5).tolist() == [0.75, 1.0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: small_loss_mask(torch.ones(3), keep=80), "keep must be in"),
        (lambda: small_loss_mask(torch.ones(3), keep=torch.ones(2)), "labels="),
        (lambda: Teaching("coteaching"), "Did you mean 'co_teaching'"),
        (lambda: Teaching(exchange="vote"), "'ring', 'mean'"),
        (lambda: Teaching(forget=20), "forget=0.2"),
        (lambda: Teaching(forget="auto"), "noise='auto'"),
        (lambda: Teaching(forget=[0.1, math.nan]), "forget must be"),
        (lambda: Teaching(ramp=-1), "ramp"),
        (lambda: Teaching("jocor", agreement=1), "agreement"),
        (lambda: Teaching("decoupling", forget=0.2), "disagreement alone"),
        (lambda: Teaching("self_paced", forget=[0.1, 0.2]), "one forget rate"),
        (lambda: Teaching(warmup=3), "no effect"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()
