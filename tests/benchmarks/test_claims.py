from benchmarks import claims, own_models
from benchmarks.harness import Run


def test_the_smoke_run_of_claims_goes_round_the_loop(tmp_path, capsys):
    before, after = claims.main(Run(tmp_path / "absent", tmp_path, smoke=True, seeds=1))
    assert before["interval"] is None
    assert after["interval"][0] == after["wrong"] == 0
    assert "| rules called met that hold on fresh rows |" in capsys.readouterr().out


def test_the_smoke_run_of_own_models_compares_three_ways(tmp_path, capsys):
    records = own_models.main(Run(tmp_path / "absent", tmp_path, smoke=True, seeds=1))
    assert {each["method"] for each in records} == set(own_models.METHODS)
    assert min(each["balanced"] for each in records if each["labelling"] == "clean") > 85
    assert "logistic regression in steadfit" in capsys.readouterr().out
