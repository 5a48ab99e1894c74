"""The data sets whose wrong labels were made by people, or by people's rules."""

import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits
from torch import Tensor

from benchmarks.harness import Run
from benchmarks.images import cifar10
from benchmarks.problem import Problem
from steadfit._data.encoder_spec import DEFAULT_ENCODERS

NEWS_ROWS = {"train": 4000, "test": 2000}
CIFAR_ROWS = (1500, 1000)
CIFAR_SIDE = 84  # Six of the encoder's patches each way.


def digits(_run: Run) -> Problem:
    """Bundled digits, for smoke runs; every fourth label is wrong."""
    pixels, true = load_digits(n_class=4, return_X_y=True, as_frame=True)
    true, rows = true.to_numpy(), np.arange(400)
    given = (true[rows] + (rows % 4 == 0) * (1 + rows // 4 % 3)) % 4
    return Problem(pixels[:400], given, true[rows], pixels[400:], true[400:])


def noisy_table(run: Run, name: str, origin: str, most: dict[str, int] | None = None) -> Problem:
    table = pd.read_csv(run.data_file(f"noisy/{name}.csv.gz", origin))
    classes = pd.Index(sorted(set(table["true_label"])))
    train, test = (
        table[table["split"] == split].sample(frac=1, random_state=0)[: most and most[split]]
        for split in ("train", "test")
    )
    columns = [name for name in table if "label" not in name and name != "split"]
    return Problem(
        train[columns],
        classes.get_indexer(train["label"]),
        classes.get_indexer(train["true_label"]),
        test[columns],
        classes.get_indexer(test["true_label"]),
    )


def _news(run: Run) -> Problem:
    most = None if run.full else NEWS_ROWS
    problem = noisy_table(run, "noisyag-news-med", "the NoisyAG-News repository", most)
    return problem._replace(encoder=DEFAULT_ENCODERS["text"])


def _music(run: Run) -> Problem:
    return noisy_table(run, "music-genre", "Rodrigues, Pereira and Ribeiro (2013)")


def _hausa(run: Run) -> Problem:
    """N-grams alone, since the default encoder knows no Hausa."""
    return noisy_table(run, "hausa-news", "Hedderich et al. (2020)")._replace(encoder="none")


def _cifar(run: Run, labels: str) -> Problem:
    rows = () if run.full else CIFAR_ROWS
    images = cifar10(run, *rows)
    return Problem(
        _image_table(images.x_train, run.out / "cifar-train"),
        cifar10(run, *rows, labels=labels).y_train.numpy(),
        images.y_train.numpy(),
        _image_table(images.x_test, run.out / "cifar-test"),
        images.y_test.numpy(),
        DEFAULT_ENCODERS["image"] if run.full else str(_small_encoder(run.out / "encoder")),
    )


def _image_table(pixels: Tensor, folder: Path) -> pd.DataFrame:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder.resolve() / f"{row}.png" for row in range(len(pixels))]
    for path, image in zip(paths, pixels.permute(0, 2, 3, 1).numpy(), strict=True):
        if not path.exists():
            Image.fromarray(image).save(path)
    return pd.DataFrame({"image": map(str, paths)})


def _small_encoder(folder: Path) -> Path:
    """Copy the default image encoder, and have it enlarge to `CIFAR_SIDE` pixels, not 224."""
    from huggingface_hub import hf_hub_download

    settings_file = folder / "preprocessor_config.json"
    if not settings_file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        download = partial(hf_hub_download, DEFAULT_ENCODERS["image"])
        for name in ("config.json", "model.safetensors"):
            shutil.copyfile(download(name), folder / name)
        settings = json.loads(Path(download(settings_file.name)).read_text())
        settings |= {"size": {"shortest_edge": CIFAR_SIDE}, "do_center_crop": False}
        settings_file.write_text(json.dumps(settings))
    return folder


PROBLEMS: dict[str, Callable[[Run], Problem]] = {
    "music-genre": _music,
    "hausa-news": _hausa,
    "noisyag-news": _news,
    "cifar10n-aggregate": partial(_cifar, labels="aggregate"),
    "cifar10n-worst": partial(_cifar, labels="worst"),
}
