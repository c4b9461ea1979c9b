"""Modules whose saved form is hard to open or to call. They know nothing of trainshed."""

from pathlib import Path

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Images(lightning.LightningDataModule):
    def __init__(self, batch_size=4):
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage):
        self.classes = 3

    def train_dataloader(self):
        images = torch.rand(8, 2, 3, generator=torch.Generator().manual_seed(0))
        return DataLoader(TensorDataset(images, torch.arange(8) % 3), self.batch_size)


class Plain(lightning.LightningModule):
    def __init__(self, weights=None, token=None, words_path=None):
        super().__init__()
        self.weights, self.token = weights, token
        self.words = words_path and Path(words_path).read_text()
        self.net = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(6, 3))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Late(Plain):
    """Its layers, a constant and a part of its state come from hooks."""

    def setup(self, stage):
        self.net[2] = nn.Linear(6, self.trainer.datamodule.classes, bias=False)
        self.net = torch.compile(self.net, backend="eager")
        self.scale = 10

    def configure_model(self):
        self.unused = nn.LazyLinear(2)
        self.unused(torch.zeros(1, 5))

    def on_save_checkpoint(self, checkpoint):
        checkpoint["labels"] = ["a", "b", "c"]

    def on_load_checkpoint(self, checkpoint):
        self.labels = checkpoint["labels"]

    def on_after_batch_transfer(self, batch, _):
        return [batch[0] if self.trainer.training else batch[0] + 1, batch[1]]

    def predict_step(self, batch):
        images, labels = batch
        scores = self.scale * self.net(images)
        return {"scores": scores, "label": [self.labels[i] for i in scores.argmax(1)], "y": labels}
