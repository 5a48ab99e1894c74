"""Every block takes what a NumPy or pandas user has, and gives what it gives for tensors."""

from decimal import Decimal
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from steadfit import InputError, SteadfitWarning, attacks, geometry, noise, objectives, teaching
from steadfit._arrays import as_tensor
from steadfit.objectives import DecisionRule, confusion_matrix, decision_rule
from tests.blocks import (
    CONFUSION,
    GUESSES,
    LOSSES,
    THREAT,
    WEIGHT,
    P,
    X,
    Y,
    all_blocks,
    as_float32,
    assert_same,
)
from tests.training.runs import network, run, selmix, train, weights_of

NAMES = np.array(["ant", "bee", "cat"])
NULLABLE = {"f": "Float64", "i": "Int64", "b": "boolean"}


def awkward(array):
    """Read-only, big-endian and running backwards in memory, with whole numbers unsigned."""
    dtype = {"f": ">f8", "i": ">u2"}.get(array.dtype.kind, array.dtype)
    view = array[::-1].astype(dtype)[::-1]
    view.flags.writeable = False
    return view


def in_pandas(array, dtype=None):
    if array.ndim > 2:
        return array
    if array.ndim == 1:
        return pd.Series(array, index=range(len(array) + 100, 100, -1), dtype=dtype)
    return pd.DataFrame(array, dtype=dtype)


FORMS = {
    "array": np.copy,
    "reversed": lambda array: array[::-1].copy()[::-1],
    "awkward": awkward,
    "list": np.ndarray.tolist,
    "pandas": in_pandas,
    "nullable": lambda array: in_pandas(array, NULLABLE[array.dtype.kind]),
}


@cache
def for_tensors():
    return {name: block() for name, block in all_blocks(as_float32).items()}


def assert_every_block_agrees(form):
    expected = for_tensors()
    for name, block in all_blocks(form).items():
        try:
            assert_same(block(), expected[name])
        except Exception as error:
            error.add_note(f"In {name}")
            raise


@pytest.mark.parametrize("form", FORMS)
def test_every_block_takes(form):
    assert_every_block_agrees(FORMS[form])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_blocks_work_with_gradients_off(mode):
    expected = for_tensors()
    with mode():
        for name, block in all_blocks(as_float32).items():
            if name != "minimize" or mode is torch.no_grad:
                assert_same(block(), expected[name])


@pytest.mark.parametrize("name", ["estimate_noise", "flip_labels", "instance noise", "selmix_gain"])
def test_blocks_that_work_on_the_cpu_ignore_the_default_device(name):
    with torch.device("meta"):
        found = all_blocks(np.copy)[name]()
    assert_same(found, for_tensors()[name])


def test_blocks_work_with_float64_as_the_default():
    expected = for_tensors()
    torch.set_default_dtype(torch.float64)
    try:
        for name, block in all_blocks(np.copy).items():
            found = block()
            if name not in ("pgd", "apgd"):  # Their random starts are drawn in the default type.
                assert_same(found, expected[name])
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Series([1, None], dtype="Int64"), [1, np.nan]),
        (pd.Series([1.5, None], dtype="float64[pyarrow]"), [1.5, np.nan]),
        (pd.Series([2, 0], dtype="category"), [2, 0]),
        (pd.DataFrame({"a": [True, False], "b": [0.5, 2]}), [[1, 0.5], [0, 2]]),
        (pd.Series([np.ones(2), np.zeros(2)]), [[1, 1], [0, 0]]),
        ([Decimal("0.5"), None], [0.5, np.nan]),
        ([torch.ones(2, requires_grad=True)] * 2, [[1, 1], [1, 1]]),
        (np.broadcast_to(np.longdouble(2), 2), [2, 2]),
        (np.zeros((2, 1))[:, ::-1], [[0], [0]]),
        (range(2), [0, 1]),
    ],
)
def test_numbers_are_read_in_any_wrapping(values, expected):
    np.testing.assert_array_equal(as_tensor(values, "values").numpy(), expected)


@pytest.mark.parametrize(
    "values",
    [["1", "2"], [[1], [1, 2]], None, [1j], pd.date_range("2024", periods=2), sparse.eye_array(2)],
)
def test_what_is_no_array_of_numbers_is_refused_by_name(values):
    with pytest.raises(InputError, match=r"^losses .* array of numbers"):
        teaching.small_loss_mask(values, keep=0.5)


@pytest.mark.parametrize("wrap", [np.copy, list, pd.Series, pd.Categorical])
def test_text_labels_are_in_sorted_order(wrap):
    names, guesses = wrap(NAMES[Y[::-1]]), wrap(NAMES[GUESSES[::-1]])
    assert_same(confusion_matrix(names, guesses, 3), confusion_matrix(Y, GUESSES, 3))
    found = decision_rule("balanced_accuracy", P[:4:-1], names[:-5], require="recall[ant]>=0.5")
    assert_same(found.offsets, decision_rule("balanced_accuracy", P[5:], Y[5:]).offsets)


def test_classes_or_a_frames_columns_give_another_order():
    p, y, order = P[2:], Y[2:], NAMES[::-1]
    expected = decision_rule("balanced_accuracy", p, y).offsets
    for probabilities, targets, classes in [
        (p, order[y], order),
        (pd.DataFrame(p, columns=order), order[y], None),
        (p, 1 - y, [1, 0, -1]),
        (p, y, [2, 1, 0]),  # Numbers that can be indices are.
    ]:
        found = decision_rule("balanced_accuracy", probabilities, targets, classes=classes)
        assert_same(found.offsets, expected)


@pytest.mark.parametrize("blank", [None, np.nan, "", -1])
def test_noise_is_estimated_from_text_labels_with_blanks_where_none_was_checked(blank):
    unchecked, order = np.arange(60) >= 20, NAMES[::-1]
    estimate = partial(noise.estimate_noise, noise=0.2)
    expected = estimate(np.log(P), GUESSES, checked=np.where(unchecked, -1, Y)).posterior
    for logits, names in [(np.log(P), NAMES), (pd.DataFrame(np.log(P), columns=order), order)]:
        checked = pd.Series(names[Y], dtype=object).mask(unchecked, blank)
        assert_same(
            estimate(logits, pd.Series(names[GUESSES]), checked=checked).posterior, expected
        )
    numbers = pd.Series(Y, dtype="Int64").mask(unchecked)
    assert_same(estimate(np.log(P), GUESSES, checked=numbers).posterior, expected)


def test_probabilities_passed_as_logits_are_noticed():
    votes = np.eye(3)[Y]
    with np.errstate(divide="ignore"):
        logs = np.log([P, votes])
    for mistaken, right in [(P, logs[0]), (votes, logs[1]), ([logs[0], votes], logs)]:
        with pytest.warns(SteadfitWarning, match="holds probabilities") as caught:
            found = noise.estimate_noise(mistaken, GUESSES, noise=0.2)
        assert caught[0].filename == __file__
        assert found.posterior.isfinite().all()
        assert_same(found.posterior, noise.estimate_noise(right, GUESSES, noise=0.2).posterior)


def test_a_matrix_with_named_rows_and_columns_is_matched_by_name():
    frame = pd.DataFrame(CONFUSION, index=NAMES, columns=NAMES)[NAMES[::-1]]
    assert_same(objectives.recall(frame), objectives.recall(CONFUSION))


@pytest.mark.parametrize("function", [train, selmix])
def test_training_takes_frames_and_the_text_that_classes_lists(function):
    def weights(data, **options):
        torch.manual_seed(0)
        function(model := network(), data, validation=data, device="cpu", **options)
        return weights_of(model)

    expected, order = weights((as_float32(X), as_float32(Y))), NAMES[::-1]
    frame = pd.DataFrame(X).convert_dtypes(dtype_backend="pyarrow")
    assert weights((frame, pd.Series(order[Y])), classes=iter(order)).equal(expected)
    assert weights((X.tolist(), Y.tolist())).equal(expected)
    rows = [list(zip(as_float32(X), labels.tolist(), strict=True)) for labels in (order[Y], Y)]
    assert weights(rows[0], classes=order).equal(weights(rows[1]))


def test_a_list_of_lists_is_predicted_as_a_table():
    _, result = run("arrays, average")
    assert result.predict_proba(X.tolist()).equal(result.predict_proba(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: noise.flip_labels(NAMES, 0.1), "holds text, such as 'ant'.*return_inverse"),
        (lambda: noise.estimate_noise(P[:, 0], Y), "for one logit s"),
        (lambda: noise.estimate_noise(P, Y / 2), "got 0.5"),
        (lambda: noise.estimate_noise(P, NAMES[Y % 2]), "name 2 of 3 classes"),
        (lambda: noise.corrected_confusion(CONFUSION, np.eye(2)), "a column for every class"),
        (lambda: noise.flip_labels([0, 1.5], 0.1), "one whole number"),
        (lambda: attacks.fgsm(network(), X, NAMES[Y], THREAT), "holds text"),
        (lambda: geometry.margin(WEIGHT, None, X, NAMES[Y], weight_norm=2), "holds text"),
        (lambda: confusion_matrix(["a", "b"], ["a", "a"], 3), "name 2 of 3 classes"),
        (lambda: confusion_matrix(["a", "b", None], ["a"] * 3, 2), "Drop the rows without"),
        (lambda: confusion_matrix(["a", "b"], [0, 1], 2, weights=[1]), "one for each of 2 rows"),
        (lambda: confusion_matrix([0, np.nan], [0, 1], 2), "Found class nan"),
        (lambda: confusion_matrix([0, 1], [0.3, 0.9], 2), "Found class 0.3"),
        (lambda: decision_rule("mcc", P, NAMES[Y], classes=["Ant", "bee", "cat"]), "mean 'Ant'"),
        (lambda: objectives.accuracy(CONFUSION[:, :2]), "a row and a column for every class"),
        (lambda: objectives.negative_cost(CONFUSION, costs=np.eye(2)), "are for 2 classes"),
        (lambda: DecisionRule([0, 0, 0]).predict(np.log(P)), "through softmax"),
        (lambda: DecisionRule([0, 0, 0]).predict(P[:, :1]), "each of the rule's 3 classes"),
        (lambda: teaching.small_loss_mask(LOSSES, keep=[0.5, 1], labels=Y), "from 0 to 1"),
        (lambda: teaching.small_loss_mask(LOSSES, keep=[50, 90, 90], labels=Y), "keep must be"),
    ],
)
def test_what_would_be_misread_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
