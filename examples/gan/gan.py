"""A GAN (Goodfellow et al., 2014, with the non-saturating loss) that draws 8 x 8 digits.

It has two optimisers, steps them itself, and has its own loaders and no test.
"""

from typing import Any

import lightning
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.utils.data import DataLoader

PIXELS = 64


def perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    hidden = [nn.Linear(inputs, width), nn.LeakyReLU(0.2), nn.Linear(width, width)]
    return nn.Sequential(*hidden, nn.LeakyReLU(0.2), nn.Linear(width, outputs))


class Gan(lightning.LightningModule):
    def __init__(self, latent: int, width: int, lr: float, batch_size: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.latent, self.lr, self.batch_size = latent, lr, batch_size
        self.generator = perceptron(latent, width, PIXELS).append(nn.Sigmoid())
        self.discriminator = perceptron(PIXELS, width, 1)
        self.images = torch.tensor(load_digits().data, dtype=torch.float32) / 16

    def forward(self, noise: Tensor) -> Tensor:
        """From (batch, latent) to (batch, 64), between 0 and 1."""
        return self.generator(noise)

    def draw(self, count: int) -> Tensor:
        return self(torch.randn(count, self.latent, device=self.device))

    def training_step(self, real: Tensor) -> None:
        for_generator, for_discriminator = self.optimizers()
        with self.toggled_optimizer(for_discriminator):
            fake = self.draw(len(real))
            errors = softplus(-self.discriminator(real)) + softplus(self.discriminator(fake))
            self.descend(for_discriminator, errors.mean(), "train/discriminator_loss")
        with self.toggled_optimizer(for_generator):
            errors = softplus(-self.discriminator(self.draw(len(real))))
            self.descend(for_generator, errors.mean(), "train/generator_loss")

    def descend(self, optimizer: Any, loss: Tensor, name: str) -> None:
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()
        self.log(name, loss, on_step=False, on_epoch=True)

    def validation_step(self, real: Tensor) -> None:
        """The losses say little of a GAN. This distance is 0 between equal distributions."""
        fake = self.draw(len(real))
        pairs = max(1, len(real) * (len(real) - 1))
        within = (torch.cdist(real, real).sum() + torch.cdist(fake, fake).sum()) / pairs
        self.log("val/energy_distance", 2 * torch.cdist(real, fake).mean() - within)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        parts = self.generator, self.discriminator
        return [torch.optim.Adam(part.parameters(), self.lr, (0.5, 0.999)) for part in parts]

    def train_dataloader(self) -> DataLoader[Tensor]:
        return DataLoader(self.images[:1500], self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader[Tensor]:
        return DataLoader(self.images[1500:], batch_size=300)
