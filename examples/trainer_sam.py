"""BiSAM in the Hugging Face Trainer. A tiny random BERT stands in for a pretrained one."""

from tempfile import TemporaryDirectory

import torch
from transformers import BertConfig, BertForSequenceClassification, TrainingArguments

from steadfit.integrations import SharpnessTrainer
from steadfit.sharpness import Sharpness

torch.manual_seed(0)
tokens = torch.randint(1, 12, (448, 6))
labels = (tokens == 7).any(1).long()  # The task: does token 7 occur?
rows = [{"input_ids": ids, "labels": label} for ids, label in zip(tokens, labels, strict=True)]

config = BertConfig(
    vocab_size=12, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
)
with TemporaryDirectory() as folder:
    trainer = SharpnessTrainer(
        model=BertForSequenceClassification(config),
        args=TrainingArguments(
            folder,
            learning_rate=0.01,
            num_train_epochs=3,
            per_device_train_batch_size=32,
            dataloader_pin_memory=False,
        ),
        train_dataset=rows[:320],
        sharpness=Sharpness(rho=0.02, ascent="log"),
    )
    trainer.train()
    predicted = trainer.predict(rows[320:]).predictions.argmax(1)

accuracy = (predicted == labels[320:].numpy()).mean()
print(f"Test accuracy after {trainer.state.global_step} steps: {accuracy:.1%}")
