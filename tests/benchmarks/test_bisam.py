import math

import numpy as np
import pytest
import torch
import transformers
from sklearn.datasets import load_sample_images

from benchmarks.harness import Run
from benchmarks.papers import _cola, _embedded, bisam
from benchmarks.papers._tuning import best_value


def test_every_method_learns_the_digits_and_every_task_is_reported(tmp_path, capsys):
    only = ("cifar-noisy", "embedded-noisy", "mnist-noisy", "cola")
    results = bisam.main(Run(tmp_path, tmp_path, smoke=True, seeds=1, only=only))
    for task in only[:3]:
        scores = [records[0]["score"] for records in results[task].values()]
        assert min(scores) > 25
        assert len(set(scores)) > 2
    assert list(results["cola"]) == ["AdamW", "SAM", "BiSAM"]
    assert capsys.readouterr().out.count("| BiSAM |") == 4
    assert (tmp_path / "bisam.png").stat().st_size


def test_tuning_on_cola_never_sees_the_development_rows():
    cola = _cola.Cola(torch.zeros(9000), torch.arange(9000), 8500, None)
    learnt, judged = (cola.take(rows)[1] for rows in cola.split(tuning=True))
    assert torch.cat([learnt, judged]).equal(torch.arange(8500))
    assert len(judged) == 1000
    assert [len(cola.take(rows)[1]) for rows in cola.split(tuning=False)] == [8500, 500]


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
@pytest.mark.parametrize("longest", [12, 40])
def test_packed_sentences_get_the_logits_of_padded_ones(kind, longest):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=9, initializer_range=0.3, **sizes)
    model = _cola.PackedClassifier(transformers.AutoModel.from_config(config)).eval()
    real = torch.arange(longest) < torch.tensor([3, longest, 1, 9, 9, 11, 2, 7, 12])[:, None]
    tokens = torch.randint(1, 9, real.shape) * real
    padded = model.encoder(tokens, attention_mask=real).last_hidden_state[:, 0]
    torch.testing.assert_close(model(tokens), model.head(padded), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("peak", "found"), [(2, 2), (8, 8), (0.5, 0.5), (1000, 16)])
def test_a_grid_grows_while_its_best_value_is_at_an_end(peak, found):
    assert best_value((1, 2, 4), 2, lambda value: -abs(value - peak)) == found


@pytest.mark.parametrize(
    ("peak", "found"), [(1.45, 1.4), (2, 2), (2.7, 2.8), (0.1, 0.25), (12, 11)]
)
def test_refining_tries_halfway_to_the_better_neighbour(peak, found):
    assert best_value((1, 2, 4), 2, lambda v: -abs(math.log(v / peak)), refine=True) == found


def test_the_full_recipes_augmentation_moves_pixels_and_invents_none():
    images = 1 + torch.rand(6, 3, 32, 32)
    changed = bisam.crop_and_mirror(images)
    assert changed.shape == images.shape
    assert not changed.equal(images)
    assert torch.isin(changed[changed != 0], images).all()


def test_the_quick_embedding_of_an_image_is_close_to_the_librarys_own():
    pixels = torch.tensor(np.stack(load_sample_images().images))[:, 100:324:7, 200:424:7]
    encoder = _embedded._encoder(torch.float32)
    size = {"shortest_edge": _embedded.SIDE}
    inputs = encoder.processor(
        list(pixels.numpy()), size=size, do_center_crop=False, return_tensors="pt"
    )
    with torch.no_grad():
        expected = encoder.pool(dict(inputs))
    found = _embedded.embed(pixels.permute(0, 3, 1, 2), "float32")
    assert torch.cosine_similarity(found, expected).min() > 0.95
