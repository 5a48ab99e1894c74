"""Small made-up tables whose true labels are known."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from steadfit._data.dataset import make_dataset
from steadfit._learners.effort import EFFORTS
from steadfit._notes import collecting_notes


class Table(NamedTuple):
    features: pd.DataFrame
    given: pd.Series
    true: pd.Series


def blobs(sizes, gap=3.0, seed=0):
    """Gaussian classes in random order; class k is shifted by `gap` along column k."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return gap * np.eye(len(sizes))[labels] + rng.normal(size=(len(labels), len(sizes))), labels


def visits(patients, each, seed):
    """Rows, labels and groups. A patient of class k has `each[k]` rows, all near one point."""
    centres, labels = blobs(patients, gap=1.5, seed=seed)
    who = np.repeat(np.arange(len(labels)), np.array(each)[labels])
    rows = centres[who] + 0.1 * np.random.default_rng([seed, 1]).normal(size=(len(who), 2))
    return pd.DataFrame(rows, columns=["a", "b"]), pd.Series(labels[who]), pd.Series(who)


def flip(labels, rate, seed=0):
    rng, n_classes = np.random.default_rng(seed), labels.max() + 1
    shifts = rng.integers(1, n_classes, len(labels)) * (rng.random(len(labels)) < rate)
    return (labels + shifts) % n_classes


def mixed_table(n_rows, flipped=0.0, seed=0):
    """Three classes of 60, 30 and 10%, with a category, gaps, and an index that is not 0 to n."""
    numbers, labels = blobs([n_rows * share // 10 for share in (6, 3, 1)], seed=seed)
    rng = np.random.default_rng(seed + 100)
    features = pd.DataFrame(
        {
            "size": 1000 * numbers[:, 0].round(3),
            "weight": numbers[:, 1].round(3),
            "ratio": np.exp(numbers[:, 2]).round(3),
            "age": np.where(rng.random(n_rows) < 0.2, np.nan, rng.integers(0, 90, n_rows)),
            "colour": np.array(["red", "green", "blue"])[flip(labels, 0.5, seed + 200)],
        },
        index=np.arange(n_rows)[::-1] + 1000,
    )
    names = np.array(["common", "middling", "rare"])
    given, true = (
        pd.Series(names[each], features.index)
        for each in (flip(labels, flipped, seed + 300), labels)
    )
    return Table(features, given, true)


def small_networks(patch, width, steps, **others):
    """Shrink network mode at effort="quick"."""
    sizes = {"network_width": width, "network_steps": steps, "attack_steps": 2} | others
    patch.setitem(EFFORTS, "quick", EFFORTS["quick"]._replace(**sizes))


def dataset_of(features, labels, **options):
    frame = (
        features if isinstance(features, pd.DataFrame) else pd.DataFrame(features).add_prefix("x")
    )
    with collecting_notes():
        return make_dataset(frame, labels, **options)


def voted_table(n_rows=600):
    """Features, true labels and votes. ann is best, cy takes dogs for cats, and dee guesses."""
    rng, names = np.random.default_rng(0), np.array(["cat", "dog", "fox"], dtype=object)
    index, true = pd.Index([f"r{row}" for row in range(n_rows)]), rng.integers(3, size=n_rows)
    features = pd.DataFrame(rng.normal(size=(n_rows, 3)) + 2 * np.eye(3)[true], index, list("abc"))
    known = {"ann": (0.9, true), "bo": (0.6, true), "cy": (0.7, true // 2 * 2), "dee": (0, true)}
    votes = {
        name: names[np.where(rng.random(n_rows) < skill, said, rng.integers(3, size=n_rows))]
        for name, (skill, said) in known.items()
    }
    cast = rng.random((n_rows, 4)) < 0.7
    cast[[0, 1, -1]] = True
    return features, pd.Series(names[true], index), pd.DataFrame(votes, index).where(cast)


def tiny_image_encoder(folder):
    """A folder with a tiny untrained ResNet, which is enough to tell colours apart."""
    import torch
    from transformers import ResNetConfig, ResNetModel

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1]))
    model.save_pretrained(folder / "encoder")
    settings = '{"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}'
    (folder / "encoder" / "preprocessor_config.json").write_text(settings)
    return str(folder / "encoder")
