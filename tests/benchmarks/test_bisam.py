import torch

from benchmarks.harness import Run
from benchmarks.papers import _cola, bisam


def test_every_method_learns_the_digits_and_every_task_is_reported(tmp_path, capsys):
    only = ("cifar", "mnist-noisy", "cola")
    results = bisam.main(Run(tmp_path, tmp_path, smoke=True, seeds=1, only=only))
    for task in only[:2]:
        scores = [records[0]["score"] for records in results[task].values()]
        assert min(scores) > 25
        assert len(set(scores)) > 2
    assert list(results["cola"]) == ["AdamW", "SAM", "BiSAM"]
    assert capsys.readouterr().out.count("| BiSAM |") == 3
    assert (tmp_path / "bisam.png").stat().st_size


def test_the_shortened_top_layer_equals_the_whole_encoder():
    encoder, ids = _cola.tiny_encoder(), torch.randint(8, (5, 6))
    for parameter in encoder.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    mask = (torch.arange(6) < torch.tensor([[6], [2], [4], [3], [6]])).long()
    top = _cola.TopLayer(encoder.transformer.layer[-1]).eval()
    expected = top.head(encoder(ids, mask).last_hidden_state[:, 0])
    actual = top(_cola.lower_layers(encoder, ids, mask), mask)
    torch.testing.assert_close(actual, expected, atol=3e-3, rtol=0)


def test_the_full_recipes_augmentation_moves_pixels_and_invents_none():
    images = 1 + torch.rand(6, 3, 32, 32)
    changed = bisam.crop_and_mirror(images)
    assert changed.shape == images.shape
    assert not changed.equal(images)
    assert torch.isin(changed[changed != 0], images).all()
