"""Train two networks of your own on digits with 30% wrong labels, without being told the rate."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import steadfit
from steadfit.noise import flip_labels
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching

torch.manual_seed(0)
pixels, digits = load_digits(return_X_y=True)
inputs, labels = torch.tensor(pixels / 16).float(), torch.tensor(digits)
given = flip_labels(labels, 0.3).labels
training, validation, test = torch.randperm(len(labels)).split([1100, 300, 397])

peers = [nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)) for _ in range(2)]
result = steadfit.train(
    peers,
    (inputs[training], given[training]),
    validation=(inputs[validation], given[validation]),
    noise="auto",
    teaching=Teaching("co_teaching", ramp=5),
    sharpness=Sharpness(rho=0.2, ascent="log"),  # BiSAM
    optimizer=lambda parameters: torch.optim.AdamW(parameters, lr=0.01),
    epochs=15,
)

accuracy = (result.predict_proba(inputs[test]).argmax(1) == labels[test]).float().mean()
suspects = training[result.suspicion.topk(100).indices]
n_wrong = int((given[suspects] != labels[suspects]).sum())
print(f"Estimated share of wrong labels: {result.noise_rate:.2f}")
print(f"Test accuracy, from epoch {result.best_epoch}: {accuracy:.3f}")
print(f"Wrong labels among the 100 most suspect rows: {n_wrong}")
