import pytest
import torch

from steadfit.objectives._bind import bind_goal
from steadfit.objectives._losses import csst_loss, csst_mask, logit_adjusted_loss
from steadfit.objectives._multipliers import Multipliers

T = torch.tensor([[50, 6, 4], [8, 20, 2], [4, 3, 3]], dtype=torch.float64) / 100
PRIOR = torch.tensor([0.6, 0.3, 0.1])
LOGITS, TARGETS = torch.tensor([2.0, 1, 0]).expand(3, 3), torch.arange(3)


def multipliers(objective, require=()):
    return Multipliers(bind_goal(objective, require, range(3), PRIOR), PRIOR, rate=0.1)


def test_worked_examples():
    adjusted = pytest.approx([0.187720, 1.880867, 3.979479], abs=1e-5)
    assert logit_adjusted_loss(LOGITS, TARGETS, 50 * PRIOR).tolist() == adjusted
    assert csst_loss(LOGITS, TARGETS, multipliers("min_recall").gain).tolist() == adjusted
    gain = (1 / (3 * PRIOR)).diag() + torch.tensor([0, 0.1, 0.5])
    expected = [0.869063, 2.487221, 4.265267]
    assert csst_loss(LOGITS, TARGETS, gain).tolist() == pytest.approx(expected, abs=1e-5)


def test_a_uniform_prior_adjusts_nothing():
    plain = torch.nn.functional.cross_entropy(LOGITS, TARGETS, reduction="none")
    assert torch.allclose(logit_adjusted_loss(LOGITS, TARGETS, torch.ones(3)), plain)


def test_the_mask_is_a_confidence_threshold_for_a_diagonal_gain():
    logits = torch.tensor([[0.952, 0.04, 0.008], [0.04, 0.95, 0.01]]).log()
    assert csst_mask(logits, PRIOR.diag()).tolist() == [True, False]


def test_min_recall_takes_exponentiated_gradient_steps():
    state = multipliers("min_recall")
    state.update(T), state.update(T)
    weights = (-0.2 * torch.tensor([5 / 6, 2 / 3, 0.3])).softmax(0)
    assert torch.allclose(state.gain, (weights / PRIOR).diag(), rtol=2e-3)


def test_coverage_multipliers_grow_while_missed_and_lift_their_column():
    state = multipliers("mean_recall", "coverage[*]>=0.3")
    state.update(T), state.update(T)
    assert state.rules.tolist() == pytest.approx([0, 0.002, 0.042], abs=1e-6)
    published = (1 / (3 * PRIOR)).diag() + state.rules
    assert torch.allclose(state.gain, published - published.amin(1, True), rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("objective", ["g_mean", "h_mean", "macro_f1", "mcc", "quadratic_kappa"])
def test_a_collapsed_model_still_gets_a_usable_gain(objective):
    state, collapsed = multipliers(objective, "precision[2]>=0.5"), torch.zeros(3, 3)
    collapsed[:, 0] = PRIOR
    state.update(collapsed)
    assert (state.gain >= 0).all()
    assert csst_loss(LOGITS, TARGETS, state.gain).isfinite().all()


def test_resuming_continues_the_same_steps():
    first, second = (multipliers("min_recall", "recall[2]>=0.5") for _ in range(2))
    first.update(T)
    second.load_state_dict(first.state_dict())
    first.update(T.T), second.update(T.T)
    assert torch.equal(first.gain, second.gain)
