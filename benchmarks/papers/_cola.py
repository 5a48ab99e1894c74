"""CoLA for the BiSAM benchmark. On a CPU only the top layer of DistilBERT is trained."""

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import pandas as pd
import safetensors.torch
import torch
import transformers
from torch import Tensor, nn

from benchmarks.harness import Run

ENCODER = "distilbert/distilbert-base-uncased"
FULL_ENCODER = "google-bert/bert-base-uncased"
N_TRAIN, N_VALIDATION, MAX_TOKENS = 2048, 600, 32


class Cola(NamedTuple):
    """Rows are in a fixed random order: training, then validation, then the public dev set."""

    inputs: dict[str, Tensor]
    labels: Tensor
    sizes: list[int]
    build: Callable[[], nn.Module]


class TopLayer(nn.Module):
    """DistilBERT's last layer and a linear head, computed for the [CLS] position alone.

    With one query, the key and value projections can be applied to it rather than to every token,
    so a sentence costs as much as one token. Attention weights get no dropout.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = copy.deepcopy(layer)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(layer.attention.dim, 2))

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        layer, attention, hidden = self.layer, self.layer.attention, hidden.float()
        first, heads = hidden[:, 0], (attention.n_heads, -1)
        query = attention.q_lin(first).unflatten(1, heads)
        probes = torch.einsum("bhd,hdw->bhw", query, attention.k_lin.weight.unflatten(0, heads))
        scores = probes @ hidden.mT / query.shape[-1] ** 0.5  # The keys' bias cancels in softmax.
        mixed = scores.masked_fill(mask[:, None] == 0, -torch.inf).softmax(-1) @ hidden
        values = torch.einsum("bhw,hdw->bhd", mixed, attention.v_lin.weight.unflatten(0, heads))
        attended = attention.out_lin(values.flatten(1) + attention.v_lin.bias)
        state = layer.sa_layer_norm(first + attended)
        return self.head(layer.output_layer_norm(state + layer.ffn(state)))


def tiny_encoder() -> nn.Module:
    torch.manual_seed(0)
    sizes = {"vocab_size": 8, "dim": 16, "hidden_dim": 16, "n_layers": 2, "n_heads": 2}
    return transformers.DistilBertModel(transformers.DistilBertConfig(**sizes)).eval()


@torch.no_grad()
def lower_layers(encoder: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """Give the input of the last layer, in half precision. Sorting by length saves padding."""
    lower = copy.deepcopy(encoder)
    del lower.transformer.layer[-1]
    hidden, lengths = torch.zeros(*ids.shape, encoder.config.dim, dtype=torch.half), mask.sum(1)
    for rows in lengths.argsort().split(64):
        end = lengths[rows].max()
        hidden[rows, :end] = lower(ids[rows, :end], mask[rows, :end]).last_hidden_state.half()
    return hidden


@cache
def load(run: Run) -> Cola:
    if run.smoke:
        encoder, ids = tiny_encoder(), torch.randint(8, (192, 4))
        mask = torch.ones_like(ids)
        inputs = {"hidden": lower_layers(encoder, ids, mask), "mask": mask}
        build = partial(TopLayer, encoder.transformer.layer[-1])
        return Cola(inputs, (ids[:, 0] > 3).long(), [64, 64, 64], build)

    table = pd.read_csv(run.data_file("text/cola.csv.gz", "CoLA (Warstadt, Singh and Bowman)"))
    known, dev = (table[table["split"] == split] for split in ("train", "dev"))
    known = known.sample(len(known) if run.full else N_TRAIN + N_VALIDATION, random_state=0)
    rows, sizes = pd.concat([known, dev]), [len(known) - N_VALIDATION, N_VALIDATION, len(dev)]
    labels = torch.tensor((rows["label"] == "acceptable").to_numpy()).long()
    name = FULL_ENCODER if run.full else ENCODER
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        rows["text"].tolist(),
        padding=True,
        truncation=True,
        max_length=None if run.full else MAX_TOKENS,
        return_tensors="pt",
    )
    if run.full:
        build = partial(transformers.AutoModelForSequenceClassification.from_pretrained, name)
        return Cola(dict(tokens), labels, sizes, build)

    encoder, path = transformers.AutoModel.from_pretrained(name), run.out / "cola.safetensors"
    if not path.exists():
        mask = tokens["attention_mask"]
        inputs = {"hidden": lower_layers(encoder, tokens["input_ids"], mask), "mask": mask}
        safetensors.torch.save_file(inputs, path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    build = partial(TopLayer, encoder.transformer.layer[-1])
    return Cola(safetensors.torch.load_file(path), labels, sizes, build)
