"""The data sets whose wrong labels were made by people, rules or language models."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits
from torch import Tensor

from benchmarks.harness import Run
from benchmarks.images import cifar10
from benchmarks.problem import Problem
from steadfit import InputError

MOST_ROWS = {"train": 3000, "test": 2000}
CIFAR, SMOKE = "cifar10n-worst", "digits"
SETS = (
    *("mammography-birads", "triage", "music-genre", "senator-tweets", "weather-sentiment"),
    *("youtube-rules", "hausa-news", "trec-rules", "movie-reviews", "polarity-llm"),
    *("noisyag-news-med", "banking77-llm", CIFAR),
)
_VOTED = {"music-genre": "music-genre-votes"} | {
    name: name
    for name in (
        "senator-tweets",
        "weather-sentiment",
        "youtube-rules",
        "trec-rules",
        "banking77-llm",
    )
}


def set_names(run: Run) -> list[str]:
    names = [SMOKE] if run.smoke else SETS
    if not any(map(run.wants, names)):
        raise InputError(f"There is no such data set. Choose from: {', '.join(names)}.")
    return [name for name in names if run.wants(name)]


def load(run: Run, name: str) -> Problem:
    if name == SMOKE:
        return _digits()
    if name == CIFAR:
        return _cifar(run)
    table = _read(run, name)
    classes = _classes(table)
    train, test = (
        table[table["split"] == split].sample(frac=1, random_state=0)[: None if run.full else most]
        for split, most in MOST_ROWS.items()
    )
    columns = [name for name in table if "label" not in name and name != "split"]
    return Problem(
        train[columns],
        classes.get_indexer(train["label"]),
        classes.get_indexer(train["true_label"]),
        test[columns],
        classes.get_indexer(test["true_label"]),
        "none" if name == "hausa-news" else None,  # The default encoder knows no Hausa.
    )


def load_votes(run: Run, name: str) -> tuple[Problem, np.ndarray] | None:
    """Give a set that has every vote, with those by [training row, annotator]; NaN is none."""
    if name == SMOKE:
        problem = _digits()
        return problem, np.c_[problem.given, problem.true, np.roll(problem.given, 1)].astype(float)
    if name not in _VOTED:
        return None
    problem, lines = load(run, _VOTED[name]), _read(run, f"{_VOTED[name]}.votes")
    lines["label"] = _classes(_read(run, _VOTED[name])).get_indexer(lines["label"])
    wide = lines.pivot_table("label", "row", "annotator", "last").loc[problem.train.index]
    return problem, wide.dropna(axis=1, how="all").to_numpy(float)


def _read(run: Run, name: str) -> pd.DataFrame:
    return pd.read_csv(run.data_file(f"noisy/{name}.csv.gz", "the source in docs/benchmarks.md"))


def _classes(table: pd.DataFrame) -> pd.Index:
    return pd.Index(sorted(set(table["true_label"])))


def _digits() -> Problem:
    """Bundled digits, for smoke runs; every fourth label is wrong."""
    pixels, true = load_digits(n_class=3, return_X_y=True, as_frame=True)
    pixels, true, rows = pixels.iloc[:, 18:46:2], true.to_numpy(), np.arange(300)
    given = (true[rows] + (rows % 4 == 0) * (1 + rows // 4 % 2)) % 3
    return Problem(pixels[:300], given, true[rows], pixels[300:], true[300:])


def _cifar(run: Run) -> Problem:
    rows = () if run.full else MOST_ROWS.values()
    images = cifar10(run, *rows)
    return Problem(
        _image_table(images.x_train, run.out / "cifar-train"),
        cifar10(run, *rows, labels="worst").y_train.numpy(),
        images.y_train.numpy(),
        _image_table(images.x_test, run.out / "cifar-test"),
        images.y_test.numpy(),
    )


def _image_table(pixels: Tensor, folder: Path) -> pd.DataFrame:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder.resolve() / f"{row}.png" for row in range(len(pixels))]
    for path, image in zip(paths, pixels.permute(0, 2, 3, 1).numpy(), strict=True):
        if not path.exists():
            Image.fromarray(image).save(path)
    return pd.DataFrame({"image": map(str, paths)})
