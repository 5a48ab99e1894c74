"""Lift the worst class of a network that was trained on a long tail, without retraining it."""

import torch
from sklearn.datasets import load_digits

import steadfit
from steadfit.models import mlp

digits = load_digits()
inputs, labels = torch.tensor(digits.data / 16).float(), torch.tensor(digits.target)
torch.manual_seed(0)
pool, validation, test = torch.randperm(len(labels)).split([900, 400, 497])

# Only some of the pool is labelled: every 0, but about one 9 in ten. The rest is unlabelled.
has_label = torch.rand(len(pool)) < 0.78 ** labels[pool]
data = inputs[pool[has_label]], labels[pool[has_label]]

model = mlp(64, 10, hidden=[256])
steadfit.train(model, data, epochs=30, batch_size=64)

result = steadfit.selmix(
    model,
    data,
    validation=(inputs[validation], labels[validation]),
    unlabelled=inputs[pool[~has_label]],
    test=(inputs[test], labels[test]),
    objective="min_recall",
    require="precision[0]>=0.9",
)
print(result)
