"""BiSAM in Lightning: one callback, and a training step that also returns logits and targets."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from steadfit.integrations import SharpnessCallback
from steadfit.sharpness import Sharpness


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> dict[str, Tensor]:
        inputs, targets = batch
        logits = self.network(inputs)
        loss = nn.functional.cross_entropy(logits, targets)
        self.log("loss", loss)
        return {
            "loss": loss,
            "logits": logits,
            "targets": targets,
        }  # Plain SAM needs only the loss.

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=0.02)


torch.manual_seed(0)
pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)

model = Classifier()
trainer = lightning.Trainer(
    callbacks=[SharpnessCallback(Sharpness(rho=0.05, ascent="log"))],
    max_epochs=4,
    accumulate_grad_batches=2,
    devices=1,
    logger=False,
    enable_checkpointing=False,
)
trainer.fit(model, DataLoader(TensorDataset(x[:1200], y[:1200]), batch_size=100, shuffle=True))

accuracy = (model.network(x[1200:]).argmax(1) == y[1200:]).float().mean().item()
print(f"Test accuracy after {trainer.global_step} steps: {accuracy:.1%}")
