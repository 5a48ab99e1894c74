import pytest
import torch

from steadfit._learners.out_of_fold import OutOfFold, restrained
from steadfit.noise.internal import Labels, NoiseFit, stated_transition
from steadfit.objectives.internal import bind_goal


def test_a_faint_class_keeps_the_tenth_of_the_rows_where_it_is_likeliest():
    chances = torch.arange(1, 21).double() / 1000
    probabilities = torch.stack([1 - chances, chances], 1)
    prior, faint = torch.tensor([1, 1e-4]).double(), torch.tensor([False, True])
    assert restrained(prior, probabilities, faint).tolist() == pytest.approx([1, 18 / 982])
    assert restrained(prior, probabilities, ~faint & faint).equal(prior)
    modest = torch.tensor([1, 0.03]).double()
    assert restrained(modest, probabilities, faint).equal(modest)


@pytest.mark.parametrize("objective", ["balanced_accuracy", "min_recall"])
def test_a_class_whose_labels_were_all_taken_for_flips_does_not_swallow_the_largest(objective):
    generator = torch.Generator().manual_seed(0)
    true = (torch.arange(2000) % 5 == 0).long()
    given = true.masked_fill(torch.arange(2000) % 50 == 0, 2)
    posterior = torch.tensor([[1, 0, 1e-4], [0, 1, 1e-4]])[true]
    probabilities = torch.tensor([[0.95, 0.05, 0], [0.05, 0.95, 0]])[true]
    probabilities[:, 2] = 3e-4 * torch.randn(2000, generator=generator).exp()
    transition = torch.tensor([[1, 0, 0], [0, 0.9, 0.1], [0, 0, 1]]).double()
    noise = NoiseFit("estimated", transition, posterior.double().mean(0), 0.02)
    labels, folds = Labels.of(given, 3), torch.arange(2000) % 5
    held = OutOfFold(labels, folds, noise, probabilities, probabilities, posterior)
    assert ((probabilities / noise.prior).argmax(1) == 0)[true == 0].double().mean() < 0.25
    predictions = held.predict(bind_goal(objective, (), range(3), labels.counts))
    least = 0.85 if objective == "balanced_accuracy" else 0.5
    assert (predictions == 0)[true == 0].double().mean() > least


def test_a_class_is_not_faint_merely_because_few_of_its_rows_are_held_out():
    true, folds = (torch.arange(200) % 25 == 0).long(), torch.arange(200) % 5
    chances = torch.linspace(0, 0.08, 200)
    probabilities, prior = torch.stack([1 - chances, chances], 1), torch.tensor([0.96, 0.04])
    noise = NoiseFit("stated", stated_transition(0.1, 2), prior.double(), 0.1)
    held = OutOfFold(Labels.of(true, 2), folds, noise, *[probabilities] * 2, torch.eye(2)[true])
    rule = held.tune(bind_goal("balanced_accuracy", (), range(2), [1920, 80]))
    assert rule.predict(probabilities).sum() == 100
