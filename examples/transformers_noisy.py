"""Co-teaching and then SelMix, on Hugging Face models.

A tiny random BERT stands in for `AutoModelForSequenceClassification.from_pretrained(...)`, and
random tokens for `tokenizer(texts, padding=True, return_tensors="pt")`.
"""

from functools import partial

import torch
from transformers import BertConfig, BertForSequenceClassification

import steadfit
from steadfit.noise import flip_labels
from steadfit.teaching import Teaching

torch.manual_seed(0)
labels = torch.tensor([0.62, 0.3, 0.08]).multinomial(1600, replacement=True)
tokens = torch.randint(4, 12, (1600, 5))
tokens[:, 1] = 1 + flip_labels(labels, 0.1).labels  # One token usually tells the class.
given = flip_labels(labels, 0.2).labels  # A fifth of the training labels are wrong.


def rows(part: slice, targets: torch.Tensor) -> dict[str, torch.Tensor]:
    ids = tokens[part]
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": targets[part]}


data = rows(slice(0, 800), given)
validation, test = rows(slice(800, 1200), labels), rows(slice(1200, None), labels)
sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
config = BertConfig(vocab_size=12, intermediate_size=16, num_labels=3, **sizes)

# Two copies choose rows for each other. Pretrained ones differ too, by their new heads and dropout.
peers = [BertForSequenceClassification(config) for _ in range(2)]
steadfit.train(
    peers,
    data,
    teaching=Teaching("co_teaching"),
    noise=0.2,
    optimizer=partial(torch.optim.AdamW, lr=0.01),  # About 2e-5 for a pretrained model.
    epochs=4,
    batch_size=64,
)

# SelMix then tunes the last layer of one of them for the class that does worst.
result = steadfit.selmix(peers[0], data, validation=validation, test=test, objective="min_recall")
print(result)
