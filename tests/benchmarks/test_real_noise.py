import math

import pytest

from benchmarks import real_noise
from benchmarks.harness import Run
from steadfit import InputError


def test_every_method_runs_without_and_with_checked_rows(tmp_path, capsys, monkeypatch):
    run = Run(tmp_path, tmp_path, smoke=True, seeds=1)
    (result,) = real_noise.main(run)
    assert result["wrong"] == 25
    assert result["checked"] == 20
    assert 10 <= result["corrected"] < 20  # The suspects are wrong, but few of the random rows.
    for method in ("plain", "cleanlab", "steadfit"):
        assert min(result[method], result[f"{method}, checked"]) > 75
    assert f"| digits | {result['plain']:.1f} |" in capsys.readouterr().out
    monkeypatch.setattr(real_noise, "SteadfitClassifier", None)
    assert real_noise.main(run)[0]["steadfit"] == result["steadfit"]


def test_the_gap_runs_from_the_plain_peer_to_the_ceiling():
    assert real_noise.gap_closed(82, plain=80, ceiling=88) == 25
    assert math.isnan(real_noise.gap_closed(82, plain=80, ceiling=80.5))


@pytest.mark.parametrize(
    ("only", "message"), [("music-genre", "comes from Rodrigues"), ("music", "music-genre")]
)
def test_a_missing_or_unknown_set_is_explained(tmp_path, only, message):
    with pytest.raises(InputError, match=message):
        real_noise.main(Run(tmp_path, tmp_path, only=(only,)))
