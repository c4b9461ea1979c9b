import os
import signal
from pathlib import Path

import lightning
import torch
import torchmetrics
from torch.utils.data import DataLoader, TensorDataset


class Table(lightning.LightningDataModule):
    def __init__(self, data_dir, download_dir, batch_size, sub_dir="train"):
        super().__init__()
        self.save_hyperparameters()
        self.data, self.downloads = Path(data_dir), Path(download_dir)

    def prepare_data(self):
        if not self.downloads.exists():
            print("Downloading.")
            self.downloads.mkdir(parents=True)
            (self.downloads / "shift.txt").write_text("0.5")
        (self.data / "cache.bin").write_bytes(os.urandom(8))

    def setup(self, stage):
        lines = (self.data / self.hparams.sub_dir / "rows.csv").read_text().split()
        rows = torch.tensor([list(map(float, line.split(","))) for line in lines])
        shift = float((self.downloads / "shift.txt").read_text())
        scale = float(Path("settings.ini").read_text())  # no key names it
        self.rows = TensorDataset(rows[:, :1] * scale + shift, rows[:, 1:])

    def train_dataloader(self):
        return DataLoader(self.rows, self.hparams.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.rows, self.hparams.batch_size)


class Line(lightning.LightningModule):
    def __init__(self, optimizer, name_or_path, drop_path, weights):
        super().__init__()
        self.net, self.optimizer, self.weight = torch.nn.Linear(1, 1), optimizer, weights[0]
        self.count = torchmetrics.SumMetric()
        print(f"{__file__} has {name_or_path!r} and {drop_path!r}.")

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        return self.weight * (self(batch[0]) - batch[1]).square().mean()

    def validation_step(self, batch):
        self.count(len(batch[0]))
        self.log_dict({"val/loss": self.training_step(batch), "val/count": self.count})

    def configure_optimizers(self):
        return self.optimizer(self.parameters())


class Signal(lightning.Callback):
    """Sends its own process a signal in this step, unless the run has been resumed."""

    def __init__(self, step, name):
        self.step, self.signal = step, signal.Signals[name]

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step + 1 == self.step and not trainer.ckpt_path:
            os.kill(os.getpid(), self.signal)
