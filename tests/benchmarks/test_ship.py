from benchmarks.harness import Run
from benchmarks.speed import ship
from tests.tables import small_networks


def test_every_form_is_measured_and_the_run_resumes(tmp_path, capsys, monkeypatch):
    small_networks(monkeypatch, 32, 60)
    run = Run(tmp_path, tmp_path, smoke=True, seeds=1)
    loss, speed = records = ship.main(run)
    assert abs(loss["loss"]) < 8
    assert (list(speed["forms"]), speed["agreement"]) == (
        ["LightGBM", "default", "compact", "ONNX"],
        1,
    )
    assert "| LightGBM |" in capsys.readouterr().out
    monkeypatch.setattr(ship, "SteadfitClassifier", None)
    assert ship.main(run) == records
