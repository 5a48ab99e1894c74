"""Train in several processes: torchrun --nproc-per-node 2 examples/distributed.py.

The script needs no change for that, and runs in one process under plain `python`.
"""

import os

import torch

import steadfit
from steadfit.models import StackedMLP
from steadfit.noise import flip_labels
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching

torch.manual_seed(0)  # Every process must hold the same rows.
labels = torch.randint(4, (1500,))
inputs = torch.randn(4, 20)[labels] + torch.randn(1500, 20)
given = flip_labels(labels[:1000], 0.3).labels

result = steadfit.train(
    StackedMLP(20, 4, n_peers=2, hidden=[64]),
    (inputs[:1000], given),
    teaching=Teaching("co_teaching", forget=0.3, ramp=3),
    sharpness=Sharpness(rho=0.1),
    batch_size=128,  # Shared among the processes.
    epochs=6,
)

if os.environ.get("RANK", "0") == "0":  # Every process ends with the same result.
    predictions = result.predict_proba(inputs[1000:]).argmax(1)
    print(f"Test accuracy: {(predictions == labels[1000:]).float().mean():.3f}")
