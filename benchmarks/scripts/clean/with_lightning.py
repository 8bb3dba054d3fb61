"""Lightning, with validation and gradient accumulation."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(16, 3)

    def training_step(self, batch, _):
        logits = self.head(self.body(batch[0]))
        return nn.functional.cross_entropy(logits, batch[1])

    def validation_step(self, batch, index):
        self.log("val_loss", self.training_step(batch, index))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


lightning.seed_everything(10, verbose=False)
x = torch.randn(192, 8)
data = TensorDataset(x, x[:, :3].argmax(1))
train = DataLoader(data, batch_size=16, shuffle=True)
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(max_epochs=3, accumulate_grad_batches=2, accelerator="cpu", **quiet)
trainer.fit(Classifier(), train, DataLoader(data, batch_size=64))
print(trainer.callback_metrics["val_loss"].item().hex())
