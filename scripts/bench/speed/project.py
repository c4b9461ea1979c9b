"""An ordinary Lightning project, which trains under trainshed and under a plain Trainer."""

from typing import Any

import lightning
import torch
import torchmetrics
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from speed.sizes import BATCH

SIDE, CLASSES = 16, 10
BATCHES = {"cnn": (200, 20), "mlp": (800, 80)}  # of an epoch's training and validation


class Classifier(lightning.LightningModule):
    def __init__(self, network: str) -> None:
        super().__init__()
        self.network = network
        if network == "cnn":
            layers = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU()]
            layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        else:
            layers = [nn.Flatten(), nn.Linear(SIDE * SIDE, 64), nn.ReLU()]
        self.net = nn.Sequential(*layers, nn.Linear(64, CLASSES))
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=CLASSES)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor]) -> None:
        scores = self.net(batch[0])
        self.accuracy(scores, batch[1])
        loss = nn.functional.cross_entropy(scores, batch[1])
        self.log_dict({"val/loss": loss, "val/acc": self.accuracy})

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters())

    def train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(_images(BATCHES[self.network][0]), BATCH, shuffle=True)

    def val_dataloader(self) -> DataLoader[Any]:
        return DataLoader(_images(BATCHES[self.network][1]), BATCH)


def _images(batches: int) -> TensorDataset:
    labels = torch.randint(CLASSES, (batches * BATCH,))
    images = torch.randn(len(labels), 1, SIDE, SIDE) + labels.view(-1, 1, 1, 1) / CLASSES
    return TensorDataset(images, labels)
