import numpy as np
import pandas as pd
import pytest

from steadfit import SteadfitClassifier
from steadfit._data.dataset import make_dataset
from steadfit._notes import collecting_notes
from tests.tables import blobs

FEATURES, LABELS = blobs([396, 200, 4], gap=4)
USUAL = np.random.default_rng(0).integers(1, 4, 600).astype(float)


def weights_and_cautions(weights):
    with collecting_notes() as notes:
        dataset = make_dataset(pd.DataFrame(FEATURES).add_prefix("x"), LABELS, weights=weights)
    said = [text for text, caution in notes.items() if caution and "sample_weight" in text]
    return dataset.labels.weights.numpy(), said


@pytest.mark.parametrize("unit", [5e307, 1e-320])
def test_the_unit_of_the_weights_does_not_matter(unit):
    weights, said = weights_and_cautions(USUAL * unit)
    assert weights == pytest.approx(USUAL / USUAL.mean())
    assert not said


@pytest.mark.parametrize("factor", [1e6, 1e308])
def test_a_class_that_outweighs_the_others_is_named(factor):
    (said,) = weights_and_cautions(np.where(LABELS == 1, factor, 1))[1]
    assert "the class '1' outweigh '0', '2'" in said


def test_a_few_rows_that_outweigh_the_others_are_counted():
    (said,) = weights_and_cautions(np.where(np.arange(600) < 3, 1e9, 1))[1]
    assert "on 3 of the 600 rows" in said


def test_weights_that_balance_the_classes_pass():
    assert not weights_and_cautions(1 / np.bincount(LABELS)[LABELS])[1]


def test_the_widest_range_of_weights_fits_and_scores():
    weights = np.where(np.arange(600) % 2, 1e308, 1e-320)[LABELS < 2]
    features, labels = FEATURES[LABELS < 2], LABELS[LABELS < 2]
    model = SteadfitClassifier(effort="quick").fit(features, labels, sample_weight=weights)
    assert model.score(features, labels, sample_weight=weights) > 0.95
    assert not model.notes_
