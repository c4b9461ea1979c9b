"""Fine-tune a small Hugging Face encoder to classify texts."""

import ast
import csv
import sysconfig
from pathlib import Path
from typing import Any

import lightning
import torch
import torchmetrics
import transformers
from torch import Tensor
from torch.utils.data import DataLoader, random_split

Batch = dict[str, Tensor]
PACKAGES = ("asyncio", "email", "logging", "unittest")


class TextClassifier(lightning.LightningModule):
    def __init__(self, name_or_path: str, classes: int, trained_layers: int, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = transformers.AutoModelForSequenceClassification.from_pretrained(
            name_or_path, num_labels=classes
        ).train()
        encoder = self.net.base_model
        for part in (encoder.embeddings, encoder.encoder.layer[:-trained_layers]):
            part.requires_grad_(False)
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=classes)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.net(input_ids=input_ids, attention_mask=attention_mask).logits

    def training_step(self, batch: Batch) -> Tensor:
        return self.net(**batch).loss

    def validation_step(self, batch: Batch) -> None:
        self.score(batch, "val")

    def test_step(self, batch: Batch) -> None:
        self.score(batch, "test")

    def score(self, batch: Batch, split: str) -> None:
        output = self.net(**batch)
        self.accuracy(output.logits, batch["labels"])
        values = {f"{split}/loss": output.loss, f"{split}/acc": self.accuracy}
        self.log_dict(values, batch_size=len(output.logits))

    def configure_optimizers(self) -> Any:
        trained = [each for each in self.parameters() if each.requires_grad]
        optimizer = torch.optim.AdamW(trained, self.hparams["lr"])
        steps = int(self.trainer.estimated_stepping_batches)
        scheduler = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Texts(lightning.LightningDataModule):
    """A CSV file with the columns `text` and `label`."""

    def __init__(self, path: str | None, name_or_path: str, tokens: int, batch_size: int) -> None:
        super().__init__()
        self.path, self.tokens, self.batch_size = path, tokens, batch_size
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name_or_path)

    def setup(self, stage: str) -> None:
        if self.path:
            with Path(self.path).open(newline="", encoding="utf-8-sig") as file:
                labels = {row["text"]: row["label"] for row in csv.DictReader(file)}
        else:
            labels = docstrings()
        names = sorted(set(labels.values()))
        rows = [(text, names.index(label)) for text, label in labels.items()]
        generator = torch.Generator().manual_seed(0)  # the same splits under every seed
        self.train, self.val, self.test = random_split(rows, [0.7, 0.15, 0.15], generator)

    def collate(self, rows: list[tuple[str, int]]) -> Batch:
        texts, labels = zip(*rows, strict=True)
        options = {"padding": True, "truncation": True, "max_length": self.tokens}
        tokens = self.tokenizer(list(texts), return_tensors="pt", **options)
        return {**tokens, "labels": torch.tensor(labels)}

    def train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.train, self.batch_size, shuffle=True, collate_fn=self.collate)

    def val_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.val, self.batch_size, collate_fn=self.collate)

    def test_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self.test, self.batch_size, collate_fn=self.collate)


def docstrings() -> dict[str, str]:
    """The first lines of the docstrings in four of Python's packages, and the package of each."""
    found = {}
    for package in PACKAGES:
        for file in sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py")):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.FunctionDef) and (text := ast.get_docstring(node)):
                    found[text.splitlines()[0]] = package
    return found
