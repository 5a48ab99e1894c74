import torch

from benchmarks.harness import Run
from benchmarks.speed import sharpness


def test_every_ratio_is_reported(tmp_path, capsys):
    records = sharpness.main(Run(tmp_path, tmp_path, smoke=True, seeds=1))
    table = capsys.readouterr().out
    assert [record["base"] for record in records] == ["SGD", "AdamW"]
    for name, floor in sharpness.RATIOS:
        assert f"| {name} | {floor} |" in table
        assert all(record[name] > 0 for record in records)
    assert {line.count("|") for line in table.splitlines() if line.startswith("|")} == {5}


def test_the_timed_sam_steps_make_the_same_update():
    x, y, updates = torch.randn(8, sharpness.N_FEATURES), torch.arange(8), []
    for name in ["SAM, step(closure)", "SAM, minimize", "pytorch_optimizer SAM", "plain step"]:
        torch.manual_seed(0)
        model = sharpness.mlp(8, 1).double()
        start = model[0].weight.detach().clone()
        sharpness.make_step(name, model, "SGD", x.double(), y)()
        updates.append(model[0].weight.detach() - start)
    same = [torch.allclose(updates[0], other, rtol=1e-4, atol=1e-12) for other in updates[1:]]
    assert same == [True, True, False]


def test_mixed_precision_is_timed_on_the_device_that_is_named(tmp_path, capsys):
    from benchmarks.speed import precision

    records = precision.main(Run(tmp_path, tmp_path, smoke=True, only=("cpu",)))
    assert [each["precision"] for each in records] == ["float32", "bfloat16"]
    assert capsys.readouterr().out.count("float") == 2
