"""A convolutional classifier of scikit-learn's 8 x 8 handwritten digits."""

from collections.abc import Callable
from typing import Any

import lightning
import torch
import torchmetrics
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, StackDataset, random_split

CLASSES = 10
Batch = dict[str, Tensor]


class ConvNet(nn.Sequential):
    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__(
            nn.Conv2d(1, channels, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(channels, 2 * channels, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(2 * channels * 4 * 4, CLASSES),
        )


class Classifier(lightning.LightningModule):
    def __init__(
        self, net: nn.Module, optimizer: Callable[..., Any], scheduler: Callable[..., Any]
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = net
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=CLASSES)

    def forward(self, image: Tensor) -> Tensor:
        """From (batch, 1, 8, 8), between 0 and 1, to the ten logits."""
        return self.net(image)

    def training_step(self, batch: Batch) -> Tensor:
        loss = nn.functional.cross_entropy(self(batch["image"]), batch["label"])
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(batch["label"]))
        return loss

    def validation_step(self, batch: Batch) -> None:
        self.score(batch, "val")

    def test_step(self, batch: Batch) -> None:
        self.score(batch, "test")

    def score(self, batch: Batch, split: str) -> None:
        logits = self(batch["image"])
        self.accuracy(logits, batch["label"])
        loss = nn.functional.cross_entropy(logits, batch["label"])
        self.log_dict(
            {f"{split}/loss": loss, f"{split}/acc": self.accuracy}, batch_size=len(logits)
        )

    def configure_optimizers(self) -> Any:
        optimizer = self.hparams["optimizer"](self.parameters())
        schedule = {"scheduler": self.hparams["scheduler"](optimizer), "monitor": "val/loss"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}


class Digits(lightning.LightningDataModule):
    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage: str) -> None:
        digits = load_digits()
        images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16
        whole = StackDataset(image=images, label=torch.tensor(digits.target))
        generator = torch.Generator().manual_seed(0)  # the same splits under every seed
        self.train, self.val, self.test = random_split(whole, [0.7, 0.15, 0.15], generator)

    def train_dataloader(self) -> DataLoader[Batch]:
        return DataLoader(self.train, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader[Batch]:
        return DataLoader(self.val, self.batch_size)

    def test_dataloader(self) -> DataLoader[Batch]:
        return DataLoader(self.test, self.batch_size)
