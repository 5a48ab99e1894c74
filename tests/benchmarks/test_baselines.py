import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from benchmarks.papers import _cutmix, _long_tail, _noisy_labels

COUNTS = tensor([100, 20, 10])


def test_abc_thins_labelled_rows_to_balance_and_unlabelled_ones_by_degrees():
    assert_close(_long_tail.abc_chances(COUNTS, 1), tensor([0.1, 0.5, 1]))
    assert_close(_long_tail.abc_chances(COUNTS, 0.5), tensor([0.55, 0.75, 1]))


def test_daso_gives_way_to_the_prototypes_for_the_class_that_is_guessed_most():
    linear, semantic = tensor([[0.96, 0.04], [0.04, 0.96]]), tensor([[0.2, 0.8]] * 2)
    blended = _long_tail.daso_blend(linear, semantic, tensor([8, 2]), 1)
    assert_close(blended, tensor([[0.2, 0.8], [0.08, 0.92]]))


def test_cossl_mixes_a_class_as_often_as_it_is_rare():
    torch.manual_seed(0)
    shares = _long_tail.cossl_shares(COUNTS, torch.arange(3).repeat(5000)).view(-1, 3)
    assert_close((shares < 1).float().mean(0), tensor([0, 0.8, 0.9]), atol=0.02, rtol=0)
    assert 0.6 <= shares.min() < 0.61


def test_only_confident_guesses_count_in_fixmatch():
    logits, guesses = torch.zeros(2, 2), tensor([[0.96, 0.04], [0.9, 0.1]])
    loss = _long_tail.fixmatch_loss(logits, tensor([0, 1]), logits, guesses)
    assert loss == pytest.approx(1.5 * math.log(2))


def test_the_border_cuts_cutmixs_box():
    pasted = _cutmix.box(32, tensor([0.75, 0.75]), tensor([[16, 16], [0, 0]]))
    assert_close(1 - pasted.float().mean((1, 2, 3)), tensor([0.75, 0.9375]))


def test_co_learnings_losses():
    assert _noisy_labels.contrastive_loss(torch.eye(2).repeat(2, 1)) == pytest.approx(
        0.239545, 1e-5
    )
    loss = _noisy_labels.structure_loss(tensor([[0.0], [1]]), tensor([[0.0, 0], [1, 1]]))
    assert loss == pytest.approx(1 / math.e, 1e-5)


def test_the_mentor_follows_a_running_quantile_and_weighs_the_mean():
    mentor, losses = _noisy_labels.Mentor(0.75, level=1), tensor([0.1, 0.2, 0.3, 2, 3])
    assert_close(mentor.inputs(losses), torch.stack([losses, losses - 1.5], 1))
    mentor.weights = lambda _losses: tensor([1, 1, 1, 0.5, 0])
    chances = losses.neg().exp()
    logits = torch.stack([chances, 1 - chances], 1).log()
    assert mentor(logits, torch.zeros(5).long()).mean() == pytest.approx(0.32)


def test_the_mentor_learns_that_large_losses_are_wrong_labels():
    torch.manual_seed(0)
    mentor, losses = _noisy_labels.Mentor(0.6), 5 * torch.rand(500)
    mentor.fit(losses, losses < 3)
    weights = mentor.weights(losses)
    assert weights[losses < 2.5].mean() > 0.9 > 0.05 > weights[losses > 3.5].max()
