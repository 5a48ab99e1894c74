import pytest
import torch

from steadfit import InputError
from steadfit.noise import flip_labels
from steadfit.noise._synthetic import instance_chances

KINDS = ["symmetric", "pair", "tridiagonal", "frequency", "instance"]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize(
    ("kind", "last_row"),
    [
        ("symmetric", [0.1, 0.1, 0.1, 0.7]),
        ("pair", [0.3, 0, 0, 0.7]),
        ("tridiagonal", [0.15, 0, 0.15, 0.7]),
        ("frequency", [0.18, 0.06, 0.06, 0.7]),
    ],
)
def test_transition_matrices_equal_those_worked_by_hand(kind, last_row):
    labels = torch.tensor([0, 0, 0, 1, 2, 3])
    assert flip_labels(labels, 0.3, kind=kind).transition[3].tolist() == pytest.approx(last_row)


def test_instance_chances_equal_those_worked_by_hand():
    scores = torch.tensor([[1.0, 2]]) @ torch.tensor([[0.3, 1, -1], [0.7, 0, 0.5]])
    chances = instance_chances(scores, torch.tensor([0]), torch.tensor([0.3]))
    assert chances[0].tolist() == pytest.approx([0.7, 0.219318, 0.080682], abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_flips_follow_the_matrix(kind):
    labels = torch.multinomial(torch.tensor([4.0, 3, 2, 1]), 20_000, True, generator=seeded())
    before, features = labels.clone(), torch.randn(20_000, 3, generator=seeded())
    noisy = flip_labels(labels, 0.3, kind=kind, features=features, generator=seeded(1))
    counts = (labels * 4 + noisy.labels).bincount(minlength=16).reshape(4, 4)
    expected = noisy.transition * counts.sum(1, keepdim=True)
    assert ((counts - expected).abs() <= 5 * (expected * (1 - noisy.transition)).sqrt()).all()
    assert noisy.transition.sum(1).tolist() == pytest.approx([1] * 4)
    assert torch.equal(noisy.flipped, noisy.labels != labels)
    assert torch.equal(labels, before)


@pytest.mark.parametrize("kind", KINDS)
def test_rate_zero_changes_nothing(kind):
    labels = torch.arange(300) % 3
    assert not flip_labels(labels, 0, kind=kind, features=torch.ones(300, 2)).flipped.any()


def test_truncation_raises_a_small_instance_rate_as_the_formula_says():
    labels, features = torch.arange(40_000) % 3, torch.ones(40_000, 1)
    noisy = flip_labels(labels, 0.1, kind="instance", features=features, generator=seeded())
    assert 1 - noisy.transition.diagonal().mean() == pytest.approx(0.128760, abs=0.002)


def test_the_kinds_coincide_for_few_classes():
    two = [flip_labels(torch.arange(2), 0.2, kind=kind).transition for kind in KINDS[:3]]
    assert torch.allclose(two[0], two[1])
    assert torch.allclose(two[0], two[2])
    three = flip_labels(torch.arange(3), 0.2, kind="tridiagonal").transition
    assert torch.allclose(three, flip_labels(torch.arange(3), 0.2).transition)


def test_a_class_map_reads_the_clean_labels():
    swap = torch.tensor([[0.0, 1], [1, 0]])
    assert flip_labels(torch.tensor([0, 1, 1]), swap).labels.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": 20}, "pass 0.2"),
        ({"noise": 0.2, "kind": "pairs"}, "Did you mean 'pair'"),
        ({"noise": 0.2, "kind": "instance"}, "needs features"),
        ({"noise": torch.eye(2)}, "3 classes"),
        ({"noise": torch.ones(3, 3)}, "sum to 1"),
        ({"noise": 0.2, "n_classes": 2}, "indices"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        flip_labels(torch.arange(3), **options)
