"""CoLA for the BiSAM benchmark: every layer of a pretrained encoder is fine-tuned."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import pandas as pd
import torch
import transformers
from torch import Tensor, nn

from benchmarks.harness import Run

# The paper's encoder is BERT-base. DistilBERT reaches its level on CoLA at half the cost.
ENCODER, FULL_ENCODER = "distilbert/distilbert-base-uncased", "google-bert/bert-base-uncased"
N_VALIDATION = 1000
PADDING = 0  # In both encoders' vocabularies.
ROW_LENGTH = 32  # About three sentences. Longer rows would spend their time in masked attention.


class Cola(NamedTuple):
    """The training rows in a fixed random order, and then the public development rows."""

    tokens: Tensor
    labels: Tensor
    n_train: int
    build: Callable[[], nn.Module]

    def take(self, rows: slice) -> tuple[Tensor, Tensor]:
        return self.tokens[rows], self.labels[rows]

    def split(self, *, tuning: bool) -> tuple[slice, slice]:
        """The rows to learn from, and those to judge by. Tuning holds training rows out."""
        held_out = min(N_VALIDATION, self.n_train // 4) if tuning else 0
        end = self.n_train - held_out
        return slice(end), slice(end, self.n_train if tuning else None)


def _pack(lengths: list[int], row_length: int) -> list[int]:
    """Where each sentence starts, counted through the rows. Each goes in the first row it fits."""
    filled, starts = [0] * len(lengths), [0] * len(lengths)
    for sentence in sorted(range(len(lengths)), key=lambda each: -lengths[each]):
        row = next(i for i, used in enumerate(filled) if used + lengths[sentence] <= row_length)
        starts[sentence] = row * row_length + filled[row]
        filled[row] += lengths[sentence]
    return starts


class PackedClassifier(nn.Module):
    """A linear layer on each sentence's first token.

    Half of a padded batch would be padding, so sentences share rows and a mask keeps them apart.
    """

    def __init__(self, encoder: transformers.PreTrainedModel) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(encoder.config.hidden_size, 2))

    def forward(self, tokens: Tensor) -> Tensor:
        sentence, position = (tokens != PADDING).nonzero(as_tuple=True)
        lengths = sentence.bincount().tolist()
        row_length = max(ROW_LENGTH, *lengths)
        starts = tokens.new_tensor(_pack(lengths, row_length))
        packed = tokens.new_zeros(3, int(starts.max()) // row_length + 1, row_length)
        places = starts[sentence] + position
        packed.flatten(1)[:, places] = torch.stack(
            [tokens[sentence, position], position, sentence + 1]
        )
        ids, positions, owners = packed
        together = owners[:, None, :, None] == owners[:, None, None, :]
        encoded = self.encoder(ids, position_ids=positions, attention_mask=together)
        return self.head(encoded.last_hidden_state.flatten(0, 1)[starts])


def _pretrained(name: str, vocabulary: Tensor) -> nn.Module:
    """Keeps only the embeddings of `vocabulary`. The others would never be read."""
    encoder = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    kept = encoder.get_input_embeddings().weight[vocabulary]
    encoder.set_input_embeddings(nn.Embedding.from_pretrained(kept, freeze=False))
    return PackedClassifier(encoder)


def _tiny() -> nn.Module:
    sizes = {"dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2}
    config = transformers.DistilBertConfig(vocab_size=8, **sizes)
    return PackedClassifier(transformers.DistilBertModel(config))


@cache
def load(run: Run) -> Cola:
    if run.smoke:
        ids = torch.randint(1, 8, (128, 4), generator=torch.Generator().manual_seed(0))
        return Cola(ids, (ids[:, 0] > 3).long(), 64, _tiny)

    table = pd.read_csv(run.data_file("text/cola.csv.gz", "CoLA (Warstadt, Singh and Bowman)"))
    known, dev = (table[table["split"] == split] for split in ("train", "dev"))
    rows = pd.concat([known.sample(frac=1, random_state=0), dev])
    labels = torch.tensor((rows["label"] == "acceptable").to_numpy()).long()
    name = FULL_ENCODER if run.full else ENCODER
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenize(rows["text"].tolist(), padding=True, return_tensors="pt").input_ids
    vocabulary, tokens = ids.unique(return_inverse=True)
    return Cola(tokens, labels, len(known), partial(_pretrained, name, vocabulary))
