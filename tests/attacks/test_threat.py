import json
import math

import numpy as np
import pytest
import torch

from steadfit import InputError
from steadfit.attacks import Threat


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("linf:0.1", Threat(math.inf, 0.1)),
        (" L2 : 8/255 ", Threat(2, 8 / 255)),
        ("l1:1e-3,0,2", Threat(1, [0.001, 0, 2])),
    ],
)
def test_parse(text, expected):
    assert Threat.parse(text) == expected


@pytest.mark.parametrize(
    "text", ["", "linf", "linf:", "0.1", "l2:x", "l2:1/0", "l2:nan", "l2:1e999"]
)
def test_text_that_cannot_be_read_gets_an_example(text):
    with pytest.raises(InputError, match=r"linf:0\.1"):
        Threat.parse(text)


def test_a_misspelt_norm_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'linf'"):
        Threat.parse("inf:0.1")


@pytest.mark.parametrize(
    "threat",
    [
        Threat(math.inf, 0.1),
        Threat(1, [0.5, 0], bounds=([0, None], math.inf)),
        Threat(2, torch.rand(3, 1, 1), bounds=(-1, np.ones((3, 1, 1)))),
    ],
)
def test_state_survives_strict_json(threat):
    restored = Threat.from_dict(json.loads(json.dumps(threat.to_dict(), allow_nan=False)))
    assert restored == threat
    assert hash(restored) == hash(threat)


def test_scaling_keeps_the_norm_and_the_bounds():
    assert Threat(2, [1, 0], (0, 1)).scaled(0.5) == Threat(2, [0.5, 0], (0, 1))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("norm", value) for value in (3, "linf", [2])),
        *(("radius", value) for value in (-1, math.inf, [1, math.nan], None, [], "far", {"a": 1})),
        ("radius", [[1], [1, 2]]),
        *(
            ("bounds", value)
            for value in (1, (1, 0), (0, 1, 2), (math.nan, 1), ([0, 0], [1, 1, 1]))
        ),
    ],
)
def test_bad_fields_are_named(field, value):
    with pytest.raises(InputError, match=field):
        Threat(**{"norm": 2, "radius": 1, field: value})


def test_damaged_state_is_refused():
    with pytest.raises(InputError, match="norm, radius and bounds"):
        Threat.from_dict({"norm": "l2"})
