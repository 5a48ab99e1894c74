from pathlib import Path

from benchmarks.harness import Run
from benchmarks.speed import embedding

ENCODER = Path(__file__).parents[1] / "fixtures/format-1/encoder"


def test_steadfit_gives_the_vectors_of_sentence_transformers(tmp_path, capsys):
    short, _ = embedding.main(Run(tmp_path, tmp_path, smoke=True), str(ENCODER))
    assert short["sentence-transformers"]["distance"] < 1e-5
    assert short["sentence-transformers, bfloat16"]["distance"] > 1e-4
    assert "| steadfit |" in capsys.readouterr().out
