"""These download all-MiniLM-L6-v2 and dinov2-small, about 90 MB each, on first use."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, load_model, save_file, save_model

from steadfit import InputError, SteadfitWarning
from steadfit._data import encoder_spec, encoders
from steadfit._data.encoders import frozen_encoder, load_encoder
from steadfit._data.features import fit_features
from steadfit._data.table import read_table

TINY = Path(__file__).parents[1] / "fixtures/format-1/encoder"
TEXTS = [
    "my card has not arrived yet",
    "I am still waiting for delivery of the plastic",
    "what is the exchange rate today",
    "how many euros do I get for a dollar",
]
FRAME = pd.DataFrame({"text": [*TEXTS, None], "x": [1, 2, 3, 5, 8]})


@pytest.fixture(scope="module")
def features():
    return fit_features(FRAME)


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STEADFIT_CACHE", str(tmp_path / ".cache"))


@pytest.fixture
def local(features, tmp_path):
    spec = features.encoders["text"]
    frozen_encoder(spec).model.save(str(tmp_path / "encoder"), create_model_card=False)
    return tmp_path / "encoder"


def test_text_embeds_as_the_library_does_beside_ngrams_and_numbers(features):
    spec = features.encoders["text"]
    encoded = features.transform(FRAME)
    reference = load_encoder(spec).model.encode(TEXTS)
    np.testing.assert_allclose(encoded.embeddings[:4], reference, atol=1e-5)
    assert not encoded.embeddings[4].any()
    assert re.fullmatch("[0-9a-f]{40}", spec.revision)
    assert encoded.ngrams.shape[0] == len(encoded.numbers) == 5


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("bias", [True, False])
def test_onednn_multiplies_in_float32_whatever_the_strides(bias):
    layer = torch.nn.Linear(6, 4, bias=bias).requires_grad_(False)
    layer.weight.data = torch.randn(6, 4).T
    rows = torch.randn(3, 5, 6)
    for view in rows, rows[:, 0], rows.transpose(0, 1), rows[0, 0]:
        with torch.autocast("cpu"):
            found = encoders._through_onednn(layer, view)
        torch.testing.assert_close(found, layer(view))


def test_the_cache_spares_the_encoder(features, monkeypatch):
    first = features.transform(FRAME).embeddings
    monkeypatch.setattr(encoders, "frozen_encoder", None)
    np.testing.assert_array_equal(features.transform(FRAME[::-1]).embeddings, first[::-1])


def test_a_damaged_cache_only_warns(features, tmp_path):
    first = features.transform(FRAME).embeddings
    next((tmp_path / ".cache").iterdir()).write_bytes(b"not a database" * 100)
    with pytest.warns(SteadfitWarning, match="not being cached"):
        np.testing.assert_allclose(features.transform(FRAME).embeddings, first, atol=1e-6)


def test_tuned_weights_reload_and_leave_the_frozen_encoder_alone(features, tmp_path):
    encoder = load_encoder(features.encoders["text"])
    inputs = encoder.preprocess(features.cells(FRAME, "text"))
    before = encoder(inputs)
    before[:, 0].sum().backward()
    torch.optim.SGD(encoder.parameters(), lr=0.01).step()
    save_model(encoder, tmp_path / "tuned.safetensors")
    reloaded = load_encoder(features.encoders["text"])
    load_model(reloaded, tmp_path / "tuned.safetensors")
    torch.testing.assert_close(reloaded(inputs), encoder(inputs))
    assert (reloaded(inputs)[:4, 0] < before[:4, 0]).all()
    np.testing.assert_allclose(features.transform(FRAME).embeddings, before.detach(), atol=1e-5)


def test_a_training_batch_of_mixed_lengths_embeds_each_text_as_it_does_alone(features):
    encoder = load_encoder(features.encoders["text"]).eval()
    texts = [" ".join(["card", "lost", "fee"][k % 3] for k in range(n)) for n in (40, 2, 90, 5, 20)]
    together = encoder(encoder.preprocess(texts))
    with torch.no_grad():
        alone = torch.cat([encoder(encoder.preprocess([text])) for text in texts])
    assert together.requires_grad
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=0)


def test_a_local_folder_needs_no_network_and_may_move_but_not_change(features, local, monkeypatch):
    expected = features.transform(FRAME).embeddings
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("used the network"))
    offline = fit_features(FRAME, encoder=str(local))
    np.testing.assert_allclose(offline.transform(FRAME).embeddings, expected, atol=1e-5)
    moved = shutil.copytree(local, local.with_name("moved"))
    (local / "config.json").write_text("{}")
    with pytest.raises(InputError, match="has changed"):
        load_encoder(offline.encoders["text"])
    shutil.rmtree(local)
    with pytest.raises(InputError, match=r"does not exist\. Set STEADFIT_ENCODERS"):
        load_encoder(offline.encoders["text"])
    monkeypatch.setenv("STEADFIT_ENCODERS", str(moved / "1_Pooling"))
    with pytest.raises(InputError, match="no exact copy"):
        load_encoder(offline.encoders["text"])
    monkeypatch.setenv("STEADFIT_ENCODERS", str(moved), prepend=os.pathsep)
    encoder = load_encoder(offline.encoders["text"])
    np.testing.assert_allclose(encoder(encoder.preprocess(TEXTS)).detach(), expected[:4], atol=1e-5)


def test_code_in_an_encoder_folder_is_not_run(local, tmp_path):
    (local / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\nModule = 1\n")
    modules = json.loads((local / "modules.json").read_text())
    modules[0]["type"] = "custom.Module"
    (local / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(InputError, match="Cannot load the text encoder"):
        fit_features(FRAME, encoder=str(local))
    assert not (tmp_path / "ran").exists()


def test_a_cached_encoder_makes_no_call_to_the_hub(features, monkeypatch):
    calls = []

    def refuse(*arguments):
        calls.append(arguments)
        raise OSError("no network")

    encoders._shared_encoder.cache_clear()
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT", None)
    monkeypatch.setattr("socket.getaddrinfo", refuse)
    monkeypatch.setattr("socket.socket.connect", refuse)
    assert fit_features(FRAME).encoders == features.encoders
    assert calls == []


def test_the_encoder_goes_to_the_device_in_use(monkeypatch):
    spec = encoders.pin_encoder("text", str(TINY))
    monkeypatch.setattr(encoders, "current_device", lambda: torch.device("meta"))
    assert next(frozen_encoder(spec).parameters()).is_meta


def test_no_kernel_is_fetched_from_the_hub(features, monkeypatch):
    from transformers import PreTrainedModel

    asked = []
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda _, on, *rest: asked.append(on))
    load_encoder(features.encoders["text"])
    assert asked == [False]


@pytest.fixture
def tiny():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(TINY), device="cpu")


def test_the_default_prompt_is_used_and_another_can_be_given(tiny, tmp_path):
    tiny.prompts, tiny.default_prompt_name = {"query": "late late "}, "query"
    tiny[1].include_prompt = False
    tiny.save(str(tmp_path), create_model_card=False)
    for option, prompt in {"": "late late ", ",prompt=fine, ": "fine, ", ",prompt=": ""}.items():
        features = fit_features(FRAME, encoder=f"{tmp_path}{option}")
        assert features.encoders["text"].prompt == prompt
        expected = tiny.encode(TEXTS, prompt=prompt, normalize_embeddings=True)
        np.testing.assert_allclose(features.transform(FRAME).embeddings[:4], expected, atol=1e-5)


def test_bfloat16_moves_the_vectors_a_little_and_has_a_cache_of_its_own(features):
    exact = features.transform(FRAME).embeddings
    rough = fit_features(FRAME, encoder="bfloat16").transform(FRAME).embeddings
    assert 1e-4 < np.linalg.norm(rough - exact, axis=1).max() < 0.03
    assert np.array_equal(features.transform(FRAME).embeddings, exact)


def test_bfloat16_with_no_text_encoder_leaves_a_note():
    notes = fit_features(FRAME, encoder="none,bfloat16").notes
    assert any("bfloat16 was not used" in note for note in notes)


def test_a_dense_module_must_be_in_safetensors(tiny, tmp_path):
    from sentence_transformers.base.modules import Dense

    tiny.append(Dense(tiny.get_embedding_dimension(), 4))
    tiny.save(str(tmp_path), create_model_card=False)
    assert fit_features(FRAME, encoder=str(tmp_path)).encoders["text"].width == 4
    (tmp_path / "2_Dense/model.safetensors").rename(tmp_path / "2_Dense/pytorch_model.bin")
    with pytest.raises(InputError, match=r"pytorch_model\.bin, and only safetensors"):
        fit_features(FRAME, encoder=str(tmp_path))


def test_an_encoder_with_weights_missing_is_refused(tmp_path):
    folder = shutil.copytree(TINY, tmp_path / "encoder")
    weights = load_file(TINY / "model.safetensors")
    kept = {name: value for name, value in weights.items() if "word_embeddings" not in name}
    save_file(kept, folder / "model.safetensors")
    with pytest.raises(InputError, match="other embeddings each time"):
        fit_features(FRAME, encoder=str(folder))


def test_an_encoder_that_gives_a_map_for_an_image_is_refused(tmp_path):
    from transformers import PoolFormerConfig, PoolFormerModel

    config = PoolFormerConfig(depths=[1] * 4, hidden_sizes=[4] * 4)
    PoolFormerModel(config).save_pretrained(tmp_path)
    processor = {"image_processor_type": "PoolFormerImageProcessor"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    with pytest.raises(InputError, match="does not give one vector"):
        encoders.pin_encoder("image", str(tmp_path))


def test_without_the_extra_text_uses_ngrams_and_an_encoder_names_the_command(features, monkeypatch):
    monkeypatch.setattr(encoder_spec, "find_spec", lambda _: None)
    core = fit_features(FRAME)
    assert (core.encoders, core.text_columns) == ({}, ["text"])
    with pytest.raises(InputError, match=r"\./run install text"):
        fit_features(FRAME, encoder="some/model")
    with pytest.raises(InputError, match=r"pip install '\.\[text\]'"):
        features.transform(FRAME)


def test_images_embed_by_content_and_broken_ones_are_listed(write, tmp_path):
    write(b"not an image", "shots/broken.png")
    stripes = np.tile(np.repeat(np.uint8([0, 255]), 4), (32, 4))
    Image.fromarray(stripes).save(tmp_path / "shots/grey.png")
    Image.fromarray(stripes).convert("RGBA").save(tmp_path / "shots/rgba.png")
    Image.new("RGB", (40, 30), "red").save(tmp_path / "shots/red.jpg")
    names = ["grey.png", "rgba.png", "red.jpg", "broken.png", "absent.png"]
    frame = read_table(write("file\n" + "".join(f"shots\\{name}\n" for name in names))).frame
    features = fit_features(frame)
    encoded = features.transform(frame)
    similarity = encoded.embeddings @ encoded.embeddings[0]
    np.testing.assert_allclose(similarity[[0, 1, 3, 4]], [1, 1, 0, 0], atol=1e-5)
    assert 0 < abs(similarity[2]) < 0.8
    assert (features.image_columns, encoded.unreadable.tolist()) == (["file"], [3, 4])
    assert re.search(r"no such file.*absent\.png.*damaged.*broken\.png", " ".join(encoded.notes))

    encoder = load_encoder(features.encoders["image"])
    tunable = encoder(encoder.preprocess(features.cells(frame, "file")[2:4]))
    assert tunable.requires_grad
    np.testing.assert_allclose(tunable.detach(), encoded.embeddings[2:4], atol=1e-4)

    Image.new("RGB", (40, 30), "red").save(tmp_path / "shots/grey.png")
    assert features.transform(frame).embeddings[0] @ encoded.embeddings[2] > 0.9


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs a GPU")
def test_the_gpu_gives_the_embeddings_of_the_cpu(features):
    encoder = load_encoder(features.encoders["text"])
    texts = [f"{row} {TEXTS[row % 4] * (1 + row % 5)}" for row in range(600)]  # Several batches.
    with torch.no_grad():
        on_cpu = encoder(encoder.preprocess(texts))
    found = features.transform(pd.DataFrame({"text": texts, "x": 1})).embeddings
    np.testing.assert_allclose(found, on_cpu, atol=1e-5)
