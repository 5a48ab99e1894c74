from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from steadfit import InputError
from steadfit import objectives as o

T = torch.tensor([[50, 6, 4], [8, 20, 2], [4, 3, 3]], dtype=torch.float64) / 100
COSTS = torch.tensor([[0, 1, 1], [2, 0, 1], [10, 5, 0]])
OF_RECALLS = [o.min_recall, o.h_mean, o.g_mean, o.balanced_accuracy]
SYMMETRIC = [*OF_RECALLS, o.accuracy, o.macro_f1, o.mcc]
SCORES = [*SYMMETRIC, o.quadratic_kappa, partial(o.head_tail_recall, tail=[1])]


@st.composite
def confusions(draw):
    size = draw(st.integers(2, 5))
    cells = st.lists(st.sampled_from([0, 0, 1, 2, 7, 40]), min_size=size**2, max_size=size**2)
    return torch.tensor(draw(cells.filter(any)), dtype=torch.float64).view(size, size)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (o.recall, [0.833333, 0.666667, 0.3]),
        (o.precision, [50 / 62, 20 / 29, 3 / 9]),
        (o.coverage, [0.62, 0.29, 0.09]),
        (o.accuracy, 0.73),
        (o.balanced_accuracy, 0.6),
        (o.min_recall, 0.3),
        (partial(o.head_tail_recall, tail=[1, 2]), 0.483333),
        (o.g_mean, 0.550321),
        (o.h_mean, 0.497238),
        (o.macro_f1, 0.604476),
        (o.mcc, 0.492819),
        (o.quadratic_kappa, 0.420455),
        (partial(o.negative_cost, costs=COSTS), -0.83),
    ],
)
def test_worked_example_as_shares_counts_and_batch(function, expected):
    assert function(T).tolist() == pytest.approx(expected, abs=1e-6)
    assert function((100 * T).round().long()).tolist() == pytest.approx(expected, abs=1e-6)
    batch = torch.stack([T.flip(0), T]).expand(4, 2, 3, 3)
    assert function(batch)[3, 1].tolist() == pytest.approx(expected, abs=1e-6)
    assert torch.autograd.gradcheck(function, T.clone().requires_grad_())


def test_agrees_with_scikit_learn_on_weighted_rows():
    generator = torch.Generator().manual_seed(0)
    true, other = torch.randint(4, (2, 200), generator=generator)
    weights = torch.rand(200, generator=generator).double()
    predicted = true.where(weights > 0.4, other)
    confusion = o.confusion_matrix(true, predicted, 4, weights=weights)
    for ours, theirs in [
        (o.balanced_accuracy, reference.balanced_accuracy_score),
        (o.macro_f1, partial(reference.f1_score, average="macro")),
        (o.mcc, reference.matthews_corrcoef),
        (o.quadratic_kappa, partial(reference.cohen_kappa_score, weights="quadratic")),
    ]:
        expected = theirs(true.numpy(), predicted.numpy(), sample_weight=weights.numpy())
        assert ours(confusion).item() == pytest.approx(expected)


def test_soft_targets_spread_a_row_over_true_classes():
    targets = torch.tensor([[0.75, 0.25], [0.0, 1.0]])
    confusion = o.confusion_matrix(targets, torch.tensor([0, 1]), 2, weights=torch.tensor([1, 3]))
    assert (4 * confusion).tolist() == [[0.75, 0], [0.25, 3]]


@pytest.mark.parametrize(
    ("targets", "predictions", "message"),
    [([0, 1], [0], "shape"), ([0, -1], [0, 1], "class -1"), ([0, 1], [0, 2], "class 2")],
)
def test_counting_refuses_rows_that_do_not_fit(targets, predictions, message):
    with pytest.raises(InputError, match=message):
        o.confusion_matrix(torch.tensor(targets), torch.tensor(predictions), 2)


def test_g_mean_is_the_root_of_the_product_of_recalls():
    assert o.g_mean(torch.tensor([[3.0, 0], [2, 1]])).item() == pytest.approx(0.57735, abs=1e-5)


def test_one_dead_class_among_many_zeroes_the_worst_case_means():
    confusion = torch.eye(500)
    confusion[0] = confusion[1]
    assert [f(confusion).item() for f in (o.min_recall, o.g_mean, o.h_mean)] == [0, 0, 0]


@pytest.mark.parametrize("function", SCORES)
def test_an_absent_class_changes_nothing_and_perfection_scores_one(function):
    assert function(torch.block_diag(T, torch.zeros(1, 1))).item() == pytest.approx(function(T))
    assert function(T.sum(1).diag()).item() == pytest.approx(1)


@given(confusions())
def test_values_and_gradients_are_finite_however_many_cells_are_empty(confusion):
    for function in SCORES:
        value = function(confusion.requires_grad_())
        assert -1 - 1e-9 <= value <= 1 + 1e-9
        assert torch.autograd.grad(value, confusion)[0].isfinite().all()


@given(confusions())
def test_recall_means_are_ordered_and_ignore_class_sizes(confusion):
    values = torch.stack([function(confusion) for function in OF_RECALLS])
    rescaled = confusion * torch.arange(1, len(confusion) + 1)[:, None]
    assert (values.diff() >= -1e-12).all()
    assert torch.allclose(values, torch.stack([function(rescaled) for function in OF_RECALLS]))


@given(confusions())
def test_relabelling_changes_nothing_and_guessing_scores_zero(confusion):
    for function in SYMMETRIC:
        assert function(confusion.roll((1, 1), (0, 1))).item() == pytest.approx(function(confusion))
    guessing = confusion.sum(1).outer(confusion.sum(0))
    assert abs(o.mcc(guessing)) + abs(o.quadratic_kappa(guessing)) < 1e-9
