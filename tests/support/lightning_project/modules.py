"""Ordinary Lightning code, with the habits that make resuming hard."""

import collections
import json
import os
import pickle
import random
import signal
import time
from pathlib import Path

import lightning
import numpy as np
import pytorch_lightning
import torch
import torchmetrics
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

TRAIN, VAL, TEST = 45, 17, 11


class Net(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Linear(4, width), nn.Tanh(), nn.Dropout(0.2), nn.Linear(width, 2))


class Points(Dataset):
    def __init__(self, count, seed, noise=0.0):
        generator = torch.Generator().manual_seed(seed)
        self.x = torch.randn(count, 4, generator=generator)
        self.y = (self.x[:, 0] + torch.randn(count, generator=generator) > 0).long()
        self.noise = noise

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        shift = self.noise * (random.random() + np.random.rand()) if self.noise else 0
        return {"x": self.x[index] + shift, "y": self.y[index], "id": index}


class Stream(IterableDataset):
    def __init__(self, points):
        self.points = points

    def __iter__(self):
        worker = get_worker_info()
        order = torch.randperm(len(self.points)).tolist()
        yield from (
            self.points[i] for i in order if not worker or i % worker.num_workers == worker.id
        )


class Batches:
    """As most bucketing samplers, it shuffles in `__iter__` and is no generator."""

    def __len__(self):
        return 6

    def __iter__(self):
        return iter([each.tolist() for each in torch.randperm(TRAIN).split(8)])


class StatefulStream:
    """As torchdata's and litdata's loaders, it can say where it is. No seed gives its order."""

    def __init__(self, points, batch_size):
        self.points, self.batch_size, self.left, self.is_loaded = points, batch_size, [], False

    def __iter__(self):
        if not self.is_loaded:
            self.left = random.SystemRandom().sample(range(len(self.points)), len(self.points))
        self.is_loaded = False
        return self

    def __next__(self):
        taken, self.left = self.left[: self.batch_size], self.left[self.batch_size :]
        if not taken:
            raise StopIteration
        return torch.utils.data.default_collate([self.points[i] for i in taken])

    def state_dict(self):
        return {"left": list(self.left)}

    def load_state_dict(self, state):
        self.left, self.is_loaded = state["left"], True


class BlobsHooks:
    def __init__(self, batch_size, kind="map", folds=0, val_loaders=1, token=None):
        super().__init__()
        self.save_hyperparameters("batch_size", "kind", "val_loaders", "token")
        self.generator = torch.Generator().manual_seed(5)

    def train_dataloader(self):
        size, kind = self.hparams.batch_size, self.hparams.kind
        points = Points(TRAIN, 0, noise=0.1 if kind == "augmented" else 0)
        if kind == "stream":
            return DataLoader(Stream(points), size)
        if kind == "stateful":
            return StatefulStream(points, size)
        if kind == "batches":
            return DataLoader(points, batch_sampler=Batches())
        if kind == "resampled":
            points = torch.utils.data.Subset(points, torch.randperm(TRAIN).tolist())
        options = {
            "generator": {"generator": self.generator},
            "workers": {"num_workers": 1},
            "persistent": {"num_workers": 1, "persistent_workers": True},
        }
        return DataLoader(points, size, shuffle=True, **options.get(kind, {}))

    def val_dataloader(self):
        count = self.hparams.val_loaders
        loaders = [DataLoader(Points(VAL, 1 + i), self.hparams.batch_size) for i in range(count)]
        return loaders[0] if count == 1 else loaders

    def test_dataloader(self):
        return DataLoader(Points(TEST, 9), self.hparams.batch_size)


class ClassifierHooks:
    def __init__(self, net, optimizer, name="", schedule=None, prefix="val/", token=None):
        super().__init__()
        self.save_hyperparameters("net", "optimizer", "name", "schedule", "prefix", "token")
        self.net = net
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=2)
        self.count = torchmetrics.SumMetric()
        self.register_buffer("average", torch.zeros(()))

    def forward(self, x):
        return self.net(x)

    def loss(self, batch):
        return nn.functional.cross_entropy(self(batch["x"]), batch["y"])

    def on_train_epoch_start(self):
        self.losses = []

    def training_step(self, batch, batch_idx):
        self.losses.append((loss := self.loss(batch)).detach())
        self.log("train/loss", loss, batch_size=len(batch["y"]))
        return loss

    def on_train_batch_end(self, *_):
        self.average.lerp_(self.losses[-1], 0.1)  # this comes after every callback

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        size, prefix = len(batch["y"]), self.hparams.prefix
        self.log(f"{prefix}loss", self.loss(batch), batch_size=size)
        if dataloader_idx == 0:
            self.accuracy(self(batch["x"]), batch["y"])
            self.count(size)
            values = {f"{prefix}acc": self.accuracy, f"{prefix}count": self.count}
            self.log_dict(values, batch_size=size, add_dataloader_idx=False)

    def test_step(self, batch, batch_idx):
        self.log("test/loss", self.loss(batch), batch_size=len(batch["y"]))

    def configure_optimizers(self):
        optimizer = self.hparams.optimizer(self.parameters())
        match self.hparams.schedule:
            case "plateau":  # it cuts the rate in each epoch but the first
                scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, "min", 0.5, 0, 0.9)
                schedule = {"scheduler": scheduler, "monitor": f"{self.hparams.prefix}acc"}
            case "onecycle":
                steps = self.trainer.estimated_stepping_batches
                scheduler = lr_scheduler.OneCycleLR(optimizer, 0.05, steps)
                schedule = {"scheduler": scheduler, "interval": "step"}
            case "numpy":
                schedule = lr_scheduler.LambdaLR(optimizer, lambda epoch: np.cos(epoch / 3))
            case _:
                return optimizer
        return {"optimizer": optimizer, "lr_scheduler": schedule}


class Blobs(BlobsHooks, lightning.LightningDataModule):
    pass


class Classifier(ClassifierHooks, lightning.LightningModule):
    pass


class SplitAtRandom(lightning.LightningDataModule):
    """It draws numbers when it first prepares its file, and splits anew in each stage."""

    def __init__(self, file, **_):
        super().__init__()
        self.file = Path(file)

    def prepare_data(self):
        if not self.file.exists():
            torch.rand(1)
            self.file.touch()

    def setup(self, stage):
        self.parts = torch.utils.data.random_split(Points(TRAIN, 0), [29, 8, 8])
        with self.file.open("a") as file:
            print(self.parts[2].indices, file=file)

    def train_dataloader(self):
        pickle.dumps(self)  # as for a spawned worker whose collate_fn is a method
        return DataLoader(self.parts[0], 8)

    def val_dataloader(self):
        return DataLoader(self.parts[1], 8)

    def test_dataloader(self):
        return DataLoader(self.parts[2], 8)


class OldBlobs(BlobsHooks, pytorch_lightning.LightningDataModule):
    pass


class OldClassifier(ClassifierHooks, pytorch_lightning.LightningModule):
    pass


class Curious(Classifier):
    """It uses what a plain Trainer offers a module, and changes its weights at the very end."""

    def __init__(self, net, optimizer, name, schedule):
        super().__init__(net, optimizer, name, schedule)
        self.seen = collections.defaultdict(list)

    def on_train_epoch_start(self):
        super().on_train_epoch_start()
        loader = self.trainer.train_dataloader
        assert isinstance(loader, DataLoader)
        with isolate_rng():
            self.seen[self.current_epoch].append(len(next(iter(loader))))
        Path(self.logger.log_dir, "sample.txt").write_text(self.trainer.log_dir)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["seen"] = self.seen

    def on_load_checkpoint(self, checkpoint):
        self.seen = checkpoint["seen"]

    def on_train_end(self):
        assert Path(self.trainer.checkpoint_callback.best_model_path).exists()
        self.net[3].weight.data.zero_()
        self.net[3].bias.data.zero_()


class NoTestSplit(Blobs):
    def test_dataloader(self):
        if self.hparams.kind == "broken":
            raise FileNotFoundError("test.csv")


class SharesItself(Blobs):
    """As the template's datamodule does. Its validation has batches of one."""

    def train_dataloader(self):
        size = self.hparams.batch_size // self.trainer.world_size
        return DataLoader(Points(TRAIN, 0), size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(Points(VAL, 1), batch_size=1)


class Sharded(Classifier):
    is_sharded = False

    def configure_model(self):
        from torch.distributed.fsdp import fully_shard

        if self.device_mesh is not None and not self.is_sharded:
            fully_shard(self.net, mesh=self.device_mesh["data_parallel"])
            self.is_sharded = True


class Gan(lightning.LightningModule):
    """Two optimisers, its own loader, and neither validation nor test."""

    def __init__(self, batch_size):
        super().__init__()
        self.automatic_optimization, self.batch_size = False, batch_size
        self.generator, self.critic = nn.Linear(2, 4), nn.Linear(4, 1)

    def train_dataloader(self):
        return DataLoader(Points(TRAIN, 0), self.batch_size, shuffle=True)

    def training_step(self, batch):
        for optimizer, sign in zip(self.optimizers(), (-1, 1), strict=True):
            with self.toggled_optimizer(optimizer):
                fake = self.generator(torch.randn(len(batch["x"]), 2))
                loss = sign * (self.critic(fake).mean() - self.critic(batch["x"]).mean())
                optimizer.zero_grad()
                self.manual_backward(loss)
                optimizer.step()
        self.log("critic_loss", loss)

    def configure_optimizers(self):
        return [torch.optim.Adam(part.parameters(), 0.01) for part in (self.generator, self.critic)]


class Interrupt(lightning.Callback):
    """In this batch of the run, or in the validation after it."""

    def __init__(self, epoch, batch, how="ctrl-c", validating=False):
        self.when, self.how, self.validating = (epoch, batch), how, validating

    def on_train_batch_start(self, trainer, module, batch, index):
        self.now = trainer.current_epoch, index
        if self.now == self.when and not self.validating:
            self.interrupt(trainer, module)

    def on_validation_batch_start(self, trainer, module, *_):
        if self.validating and not trainer.sanity_checking and self.now == self.when:
            self.validating = self.when = False
            self.interrupt(trainer, module)

    def interrupt(self, trainer, module):
        if self.how == "crash":
            raise ZeroDivisionError("the user's mistake")
        if self.how == "everyone":  # as Slurm does
            os.killpg(0, signal.SIGTERM)
            time.sleep(0.5)
        elif self.how == "nan":
            next(module.parameters()).data.fill_(torch.nan)
        elif trainer.global_rank == trainer.world_size - 1:
            os.kill(
                os.getpid(), {"ctrl-c": signal.SIGINT, "term": signal.SIGTERM, "kill": 9}[self.how]
            )


class ShortOfMemory(lightning.Callback):
    """On the last rank alone, from some epoch on."""

    def __init__(self, most, epoch=0, batch=0):
        self.most, self.since = most, (epoch, batch)

    def on_train_batch_start(self, trainer, module, batch, index):
        is_last = trainer.global_rank == trainer.world_size - 1
        if is_last and len(batch["x"]) > self.most and (trainer.current_epoch, index) >= self.since:
            raise torch.OutOfMemoryError("CUDA out of memory.")


class Ledger(lightning.Callback):
    """A line for each batch that was trained on."""

    def __init__(self, file):
        self.file = Path(file)

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        row = {"epoch": trainer.current_epoch, "index": index, "ids": batch["id"].tolist()}
        with self.file.open("a") as file:
            file.write(json.dumps(row | {"last": trainer.is_last_batch}) + "\n")


class KeepsObject(lightning.Callback):
    def __init__(self, kind):
        self.kind = kind

    def state_dict(self):
        return {
            "kept": {"array": np.arange(3), "own": Stream([1]), "function": os.getcwd}[self.kind]
        }
