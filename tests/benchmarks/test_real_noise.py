import numpy as np
import pandas as pd
import pytest

from benchmarks import fine_tuning, real_noise
from benchmarks.harness import Run
from benchmarks.real_noise._summary import gap_closed
from benchmarks.real_noise._vote_peers import dawid_skene
from steadfit import InputError


def test_every_method_runs_with_checks_and_votes_and_resumes(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(real_noise, "ROUNDS", 1)
    monkeypatch.setattr(real_noise._peers, "ACTIVE_ROUNDS", (1, 1))
    run = Run(tmp_path, tmp_path, smoke=True, seeds=1)
    records = real_noise.main(run)
    by_method = {each["method"]: each for each in records}
    assert len(by_method) == 12
    assert min(min(each["scores"]) for each in records) > 60
    assert by_method["ActiveLab"]["rows"] == [0, 42, 84]
    assert by_method["plain, checked"]["scores"][0] == by_method["plain"]["scores"][0]
    assert f"| digits | 25.0 | {by_method['plain']['scores'][0]:.1f} |" in capsys.readouterr().out
    assert (tmp_path / "real-noise.png").exists()
    monkeypatch.setattr(real_noise, "SteadfitClassifier", None)
    assert real_noise.run_all(run) == records
    networks = fine_tuning.main(run)
    assert [each["checked"] for each in networks] == [0, 42]
    assert [each["blend"] for each in networks] == by_method["steadfit"]["scores"]
    assert min(each["score"] for each in networks) > 60


def test_the_gap_is_summed_over_the_sets_that_have_one():
    scores, plain, ceiling = map(pd.Series, ([82, 55, 99], [80, 50, 90], [88, 70, 92]))
    assert gap_closed(scores, plain, ceiling) == 25


def test_dawid_skene_turns_round_an_annotator_who_swaps_the_classes():
    rng = np.random.default_rng(0)
    true = rng.integers(2, size=2000)
    votes = (true[:, None] ^ (rng.random((2000, 4)) < [0.3, 0.3, 0.3, 0.97])).astype(float)
    assert np.mean(dawid_skene(votes) == true) > 0.9


@pytest.mark.parametrize(("only", "message"), [("triage", "is missing"), ("music", "music-genre")])
def test_a_missing_or_unknown_set_is_explained(tmp_path, only, message):
    with pytest.raises(InputError, match=message):
        real_noise.main(Run(tmp_path, tmp_path, only=(only,)))
