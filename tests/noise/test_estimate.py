"""The learner here is Bayes' own for Gaussian classes, so the right answers are known."""

import math

import pytest
import torch
from sklearn.metrics import average_precision_score

from steadfit import InputError
from steadfit.noise import corrected_confusion, estimate_noise, flip_labels
from steadfit.noise._combiner import Combiner, Relabeller
from steadfit.noise._labels import Labels
from steadfit.noise._likelihood import joint_log_probs
from steadfit.noise._misfit import Misfit
from steadfit.noise._model import NoiseModel, _unexpected
from steadfit.noise._transition import as_transition, forget_rates, forward_corrected_loss


def problem(rate, kind="symmetric", *, gap=3.5, prior=(0.6, 0.3, 0.1), rows=4000):
    """Gives true labels, noisy ones, the true-class probabilities and a learner's logits."""
    generator, prior = torch.Generator().manual_seed(0), torch.tensor(prior).double()
    true = torch.multinomial(prior, rows, True, generator=generator)
    means = gap * torch.eye(len(prior)).double()
    x = means[true] + torch.randn(rows, len(prior), generator=generator)
    bayes = (x @ means + prior.log()).softmax(1)
    noisy = flip_labels(true, rate, kind=kind, generator=generator)
    return true, noisy, bayes, (bayes @ noisy.transition).log()


@pytest.mark.parametrize("kind", ["symmetric", "frequency", "pair"])
def test_the_matrix_the_prior_and_the_posterior_are_recovered(kind):
    true, noisy, bayes, logits = problem(0.25, kind)
    estimate = estimate_noise(logits, noisy.labels)
    assert estimate.rate == pytest.approx(noisy.flipped.numpy().mean(), abs=0.02)
    assert torch.allclose(estimate.transition, noisy.transition, atol=0.07)
    assert torch.allclose(estimate.prior, true.bincount().double() / len(true), atol=0.02)
    joint = bayes * noisy.transition.T[noisy.labels]
    assert (estimate.posterior - joint / joint.sum(1, keepdim=True)).abs().mean() < 0.01


def test_one_way_flips_are_seen_although_the_learner_has_absorbed_them():
    _, noisy, _, logits = problem(0.2, "pair", prior=(0.25,) * 4)
    estimate = estimate_noise(logits, noisy.labels)
    assert estimate.rate == pytest.approx(0.2, abs=0.025)
    assert average_precision_score(noisy.flipped, estimate.p_wrong) > 0.97


def test_clean_separable_labels_read_almost_no_noise():
    _, noisy, _, logits = problem(0)
    assert estimate_noise(logits, noisy.labels).rate < 0.005


@pytest.mark.parametrize("prior", [(0.5, 0.5), (0.8, 0.2), (0.6, 0.3, 0.1)])
@pytest.mark.parametrize("gap", [0.3, 0.6, 1.0, 1.5])
def test_overlap_is_not_called_noise(prior, gap):
    _, noisy, _, logits = problem(0, gap=gap, prior=prior)
    estimate = estimate_noise(logits, noisy.labels)
    if math.isnan(estimate.rate):
        assert torch.equal(estimate.transition, torch.eye(len(prior)).double())
    else:
        assert estimate.rate < {1.0: 0.05, 1.5: 0.02}[gap]


@pytest.mark.parametrize("gap", [0.1, 0.5])
def test_a_rare_class_that_is_hard_to_predict_is_not_explained_away(gap):
    _, noisy, _, logits = problem(0, gap=gap, prior=(0.95, 0.05))
    estimate = estimate_noise(logits, noisy.labels)
    assert math.isnan(estimate.rate)
    assert estimate.prior[1] == pytest.approx(0.05, abs=0.01)


def test_with_no_flips_in_sight_only_a_rare_class_is_excused_for_its_share():
    shares, labels = torch.tensor([0.6, 0.39, 0.01]).double(), torch.arange(3)
    chances = _unexpected(torch.full((3,), 0.2).double(), shares, labels)
    assert chances.tolist() == pytest.approx([0.8 / 23.8, 0.8 / 23.8, 0.0004 / 0.1905])


def test_consistent_mistakes_are_ranked_by_the_features_alone():
    _, noisy, _, logits = problem(0)
    estimate = estimate_noise(logits, noisy.labels)
    own = estimate.probabilities.gather(1, noisy.labels[:, None])[:, 0]
    lift = (own / estimate.prior[noisy.labels])[estimate.p_wrong > 0.2]
    assert len(lift) >= 5
    assert lift.max() < 0.5  # Each top suspect's class is far less likely than for a random row.
    assert estimate.p_wrong.max() > 0.5


def test_a_one_row_class_is_taken_on_trust_and_draws_no_other_rows():
    _, noisy, _, logits = problem(0.2)
    labels = noisy.labels.clone()
    labels[0] = 3
    estimate = estimate_noise(torch.cat([logits, torch.full((4000, 1), -9.0)], 1), labels)
    assert estimate.posterior[0].tolist() == [0, 0, 0, 1]
    assert estimate.p_wrong[0] == 0
    assert estimate.prior[3] == pytest.approx(1 / 4000)


def test_checked_rows_settle_a_problem_that_overlap_left_open():
    true, noisy, _, logits = problem(0.25, gap=1.0)
    assert math.isnan(estimate_noise(logits, noisy.labels).rate)
    checked = torch.where(torch.arange(4000) < 400, true, -1)
    estimate = estimate_noise(logits, noisy.labels, checked=checked)
    assert estimate.rate == pytest.approx(0.25, abs=0.05)
    assert torch.equal(estimate.posterior[:400].argmax(1), true[:400])


@pytest.mark.parametrize("n_random", [0, 300])
def test_checking_the_top_suspects_does_not_inflate_the_rate(n_random):
    true, noisy, _, logits = problem(0.1)
    looked_at = torch.arange(4000) < n_random
    looked_at[estimate_noise(logits, noisy.labels).p_wrong.topk(300).indices] = True
    assert noisy.flipped[looked_at].double().mean() > 0.5
    estimate = estimate_noise(logits, noisy.labels, checked=torch.where(looked_at, true, -1))
    assert estimate.rate == pytest.approx(0.1, abs=0.025)


def test_a_small_checked_sample_that_agrees_does_not_blur_the_matrix():
    true, noisy, _, logits = problem(0.2, "pair", prior=(0.1,) * 10, gap=5)
    checked = torch.where(torch.arange(4000) < 150, true, -1)
    estimate = estimate_noise(logits, noisy.labels, checked=checked)
    assert (estimate.transition - noisy.transition).abs().max() < 0.07


def test_a_checked_sample_measures_mistakes_that_the_learner_has_learnt():
    _, noisy, _, logits = problem(0)
    true = flip_labels(noisy.labels, 0.2, generator=torch.Generator().manual_seed(1)).labels
    assert estimate_noise(logits, noisy.labels).rate < 0.01
    checked = torch.where(torch.arange(4000) < 300, true, -1)
    assert estimate_noise(logits, noisy.labels, checked=checked).rate == pytest.approx(
        0.2, abs=0.05
    )


def test_the_likelihoods_gradient_equals_autograds(monkeypatch):
    monkeypatch.setattr("steadfit.noise._misfit._BLOCK_CELLS", 250)
    true, noisy, _, logits = problem(0.2, rows=200)
    checked, weights = torch.where(torch.arange(200) < 20, true, -1), torch.linspace(0.5, 2, 200)
    both = torch.stack([logits, logits.flip(0)])
    evidence = NoiseModel(both, Labels.of(noisy.labels, 3, checked, weights)).evidence
    free = [torch.rand(shape).double().requires_grad_() for shape in (2, 3, (3, 3))]
    joint = joint_log_probs(evidence, Combiner(*free).log_true(evidence.log_probs), free[2])
    plain, values = -evidence.weights @ joint.logsumexp(1), [each.detach() for each in free]
    slopes = torch.autograd.grad(plain, free)
    torch.testing.assert_close(Misfit(evidence)(*values), (plain.item(), slopes))
    known = Misfit(evidence, values[2])(*values[:2])
    torch.testing.assert_close(known, (plain.item(), (*slopes[:2], None)))


def test_a_relabeller_averages_its_answers_over_the_labels_that_a_row_might_get():
    relabeller = Relabeller(
        *(torch.randn(shape).double() for shape in (2, 3, 2, 3, (3, 3), (3, 3)))
    )
    log_probs = torch.randn(2, 5, 3).double().log_softmax(-1)
    answers = [
        relabeller.logits(log_probs, torch.full((5,), label)).softmax(1) for label in range(3)
    ]
    expected = torch.einsum(
        "nl,lnc->nc", relabeller.log_given(log_probs).exp(), torch.stack(answers)
    )
    torch.testing.assert_close(relabeller.probabilities(log_probs), expected)


def test_a_rare_class_borrows_its_rate_where_flips_are_even():
    _, noisy, _, logits = problem(0.3, prior=(0.9, 0.09, 0.01))
    logits += 0.2 * torch.randn(logits.shape, generator=torch.Generator().manual_seed(1))
    kept = estimate_noise(logits, noisy.labels).transition.diagonal()
    assert kept.tolist() == pytest.approx([0.7] * 3, abs=0.02)


def test_a_useless_learner_gets_no_say():
    _, noisy, _, logits = problem(0.2)
    useless = 3 * torch.randn(logits.shape, generator=torch.Generator().manual_seed(5))
    model = NoiseModel(torch.stack([logits, useless]), Labels.of(noisy.labels, 3))
    good, bad = model.calibrate(model.identify()[0]).weights
    assert 0 <= bad < 0.05 * good


def test_cross_fitted_probabilities_ignore_their_own_labels():
    _, noisy, _, logits = problem(0.2, rows=900)
    folds = torch.arange(900) % 3
    spoilt = torch.where(folds == 0, 0, noisy.labels)
    models = (NoiseModel(logits[None], Labels.of(labels, 3)) for labels in (noisy.labels, spoilt))
    before, after = (model.cross_fit(model.fit(as_transition(0.2, 3)), folds) for model in models)
    assert (before - after)[folds == 0].abs().mean() < 0.002
    assert (before - after)[folds != 0].abs().mean() > 0.02


def test_the_corrected_confusion_undoes_the_noise():
    confusion = torch.tensor([[50.0, 6, 4], [8, 20, 2], [4, 3, 3]]).double() / 100
    transition = flip_labels(torch.arange(3), 0.3, kind="pair").transition
    assert torch.allclose(corrected_confusion(transition.T @ confusion, transition), confusion)


def test_the_corrected_recall_is_not_dragged_down_by_clipping():
    generator = torch.Generator().manual_seed(0)
    true = torch.arange(5200) % 26
    predicted = flip_labels(true, 0.1, kind="pair", generator=generator).labels
    noisy = flip_labels(true, 0.3, generator=generator)
    counts = (noisy.labels * 26 + predicted).bincount(minlength=676).reshape(26, 26).double()
    assert corrected_confusion(counts, noisy.transition).trace() == pytest.approx(0.9, abs=0.02)


def test_forget_rates_and_the_forward_loss_equal_those_worked_by_hand():
    transition = torch.tensor([[0.8, 0.2], [0.1, 0.9]])
    rates = forget_rates(transition, torch.tensor([0.9, 0.1]))
    assert rates.tolist() == pytest.approx([0.01 / 0.73, 0.18 / 0.27], abs=1e-6)
    loss = forward_corrected_loss(torch.tensor([[0.75, 0.25]]).log(), torch.tensor([1]), transition)
    assert loss.item() == pytest.approx(-math.log(0.375))


@pytest.mark.parametrize(
    ("logits", "labels", "message"),
    [
        (torch.zeros(4, 2), torch.zeros(3), "one label"),
        (torch.zeros(2, 2), torch.tensor([0, 2]), "indices"),
        (torch.full((2, 2), math.nan), torch.tensor([0, 1]), "NaN"),
    ],
)
def test_bad_input_is_named(logits, labels, message):
    with pytest.raises(InputError, match=message):
        estimate_noise(logits, labels)
