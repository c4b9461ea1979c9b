from typing import Any

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset, random_split


class Spirals(lightning.LightningDataModule):
    def __init__(self, batch_size: int, classes: int, points: int, noise: float) -> None:
        super().__init__()
        self.batch_size, self.classes, self.points, self.noise = batch_size, classes, points, noise

    def setup(self, stage: str) -> None:
        # Its own generator, so that every stage and every seed sees the same splits.
        generator = torch.Generator().manual_seed(0)
        labels = torch.arange(self.points) % self.classes
        radius = 0.1 + torch.rand(self.points, generator=generator)
        angle = 2 * torch.pi * (labels / self.classes + radius)
        points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
        points += self.noise * torch.randn(points.shape, generator=generator)
        whole = TensorDataset(points, labels)
        self.train, self.val, self.test = random_split(whole, [0.7, 0.15, 0.15], generator)

    def train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.train, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.val, self.batch_size)

    def test_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.test, self.batch_size)
