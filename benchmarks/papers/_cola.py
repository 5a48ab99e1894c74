"""CoLA for the BiSAM benchmark: the whole of BERT-base is fine-tuned, as in the paper."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import pandas as pd
import torch
import transformers
from torch import Tensor, nn

from benchmarks.harness import Run

ENCODER = "google-bert/bert-base-uncased"
N_VALIDATION = 1000


class Cola(NamedTuple):
    """The training rows in a fixed random order, and then the public development rows."""

    inputs: dict[str, Tensor]
    labels: Tensor
    n_train: int
    build: Callable[[], nn.Module]

    def take(self, rows: slice) -> tuple[dict[str, Tensor], Tensor]:
        return {name: tensor[rows] for name, tensor in self.inputs.items()}, self.labels[rows]

    def split(self, *, tuning: bool) -> tuple[slice, slice]:
        """The rows to learn from, and those to judge by. Tuning holds training rows out."""
        held_out = min(N_VALIDATION, self.n_train // 4) if tuning else 0
        end = self.n_train - held_out
        return slice(end), slice(end, self.n_train if tuning else None)


def _tiny_encoder() -> nn.Module:
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=8, num_attention_heads=2, **sizes)
    return transformers.BertForSequenceClassification(config)


@cache
def load(run: Run) -> Cola:
    if run.smoke:
        ids = torch.randint(8, (128, 4), generator=torch.Generator().manual_seed(0))
        return Cola({"input_ids": ids}, (ids[:, 0] > 3).long(), 64, _tiny_encoder)

    table = pd.read_csv(run.data_file("text/cola.csv.gz", "CoLA (Warstadt, Singh and Bowman)"))
    known, dev = (table[table["split"] == split] for split in ("train", "dev"))
    rows = pd.concat([known.sample(frac=1, random_state=0), dev])
    labels = torch.tensor((rows["label"] == "acceptable").to_numpy()).long()
    tokenize = transformers.AutoTokenizer.from_pretrained(ENCODER)
    tokens = tokenize(rows["text"].tolist(), padding=True, return_tensors="pt")
    classifier = transformers.AutoModelForSequenceClassification
    build = partial(classifier.from_pretrained, ENCODER, dtype=torch.float32)
    return Cola(dict(tokens), labels, len(known), build)
