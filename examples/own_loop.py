"""BiSAM in a training loop of your own, on digits with 40% of the labels replaced at random."""

import torch
from sklearn.datasets import load_digits
from torch import nn

from steadfit.sharpness import SAM, Batch, Sharpness

torch.manual_seed(0)
pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
x_train, x_test, y_test = x[:600], x[600:], y[600:]
y_train = torch.where(torch.rand(600) < 0.4, torch.randint(10, (600,)), y[:600])


def accuracy_with(sharpness: Sharpness) -> float:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    opt = SAM(torch.optim.AdamW(model.parameters(), lr=0.02), model, sharpness)
    for _epoch in range(60):
        for rows in torch.randperm(600).split(200):
            opt.minimize(Batch(x_train[rows], y_train[rows]))
    return (model(x_test).argmax(1) == y_test).float().mean().item()


plain = accuracy_with(Sharpness(rho=0))
bisam = accuracy_with(Sharpness(rho=0.2, ascent="log"))
print(f"Test accuracy: AdamW {plain:.1%}, with BiSAM {bisam:.1%}")
