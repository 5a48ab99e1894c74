from benchmarks.harness import Run
from benchmarks.speed import review


def test_the_next_row_and_the_ranking_are_timed(tmp_path, capsys, tiny_effort):
    (record,) = review.main(Run(tmp_path, tmp_path, smoke=True, seeds=1))
    assert 0 < record["median"] <= record["slow"] <= record["worst"]
    assert f"{record['ranking']:.3f}" in capsys.readouterr().out
