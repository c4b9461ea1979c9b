from collections.abc import Callable

import lightning
import torch
import torchmetrics
from torch import Tensor, nn


class Net(nn.Sequential):
    def __init__(self, width: int, classes: int) -> None:
        hidden = [nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
        super().__init__(*hidden, nn.Linear(width, classes))


class Classifier(lightning.LightningModule):
    def __init__(
        self, net: nn.Module, optimizer: Callable[..., torch.optim.Optimizer], classes: int
    ) -> None:
        super().__init__()
        self.net, self.make_optimizer = net, optimizer
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=classes)

    def forward(self, points: Tensor) -> Tensor:
        return self.net(points)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        points, labels = batch
        loss = nn.functional.cross_entropy(self(points), labels)
        self.log("train/loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch: list[Tensor]) -> None:
        self.score(batch, "val")

    def test_step(self, batch: list[Tensor]) -> None:
        self.score(batch, "test")

    def score(self, batch: list[Tensor], split: str) -> None:
        points, labels = batch
        scores = self(points)
        self.accuracy(scores, labels)
        self.log(f"{split}/loss", nn.functional.cross_entropy(scores, labels))
        self.log(f"{split}/acc", self.accuracy)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.make_optimizer(self.parameters())
