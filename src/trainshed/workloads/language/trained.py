"""A language model in a model folder. Folders name `TrainedLanguageModel`, so it must not move."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, Field

from trainshed.config.validation import validate
from trainshed.contract.saved_model import SavedModel
from trainshed.engine.job import Job
from trainshed.errors import UserError
from trainshed.runs.model_folder import MANIFEST, Column, write_folder
from trainshed.tables.files import find_files, redact
from trainshed.workloads.language import vocabulary
from trainshed.workloads.language.documents import is_wanted, read_files
from trainshed.workloads.language.generation import Sampling, Writer
from trainshed.workloads.language.transformer import Transformer
from trainshed.workloads.loading import Folder
from trainshed.workloads.networks import WEIGHTS, code_digest, restored, weights_of

PROMPT, CONTINUATION = "prompt", "continuation"
_PROMPT_FILE = re.compile(r"\S+\.(txt|jsonl?|ndjson|csv|tsv|parquet)(\.\w+)?", re.IGNORECASE)
_RECORDS = re.compile(r"\.(jsonl?|ndjson|csv|tsv|parquet)(\.\w+)?$", re.IGNORECASE)


class Details(BaseModel):
    """A language model's part of model.json."""

    network: str
    code: str | None  # a digest of the file that defines a user's network
    settings: dict[str, Any]
    context: int = Field(ge=2)


class TrainedLanguageModel(SavedModel):
    reads_text = True

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        where = f"{folder.path / MANIFEST}: details"
        details = validate(Details, folder.manifest.revealed(), where)
        self.tokenizer = vocabulary.of_model(folder.path, folder.manifest)
        kind = folder.subclass(details.network, Transformer)
        config = validate(kind.Config, details.settings, "model")
        self.network = restored(folder, kind, details.code, config, len(self.tokenizer))
        self._writer = Writer(self.network, self.tokenizer, details.context)

    def _parts(self, data: Any, **options: Any) -> Iterator[pl.DataFrame]:
        encoding = options.pop("encoding") or None
        sampling = validate(Sampling, options)
        if not (prompts := _prompts(data, encoding)):
            raise UserError("There is no prompt to continue.")
        for prompt in prompts:
            text = prompt.encode(errors="replace").decode()  # a shell can pass broken bytes
            continuation = self._writer.continuation(text, sampling)
            yield pl.DataFrame({PROMPT: [text], CONTINUATION: [continuation]})

    def input_paths(self, data: str) -> list[str]:
        return [data] if _names_a_file(data) else []

    def as_text(self, part: pl.DataFrame) -> list[str]:
        return (part[PROMPT] + part[CONTINUATION]).to_list()


def _prompts(data: Any, encoding: str | None) -> list[str]:
    """Texts in a list or a frame are never taken for files, so a served model opens none."""
    if isinstance(data, os.PathLike) or (isinstance(data, str) and _names_a_file(data)):
        return _read(os.fspath(data), encoding)
    if hasattr(data, "columns") or isinstance(data, dict):
        if PROMPT not in data:
            raise UserError(f"The frame needs a column named {PROMPT}.")
        data = data[PROMPT]
    prompts = list(data) if hasattr(data, "__iter__") and not isinstance(data, str) else [data]
    if not all(isinstance(prompt, str) for prompt in prompts):
        raise UserError("Each prompt must be a text.")
    return prompts


def _names_a_file(text: str) -> bool:
    """A mistyped `prompts.txt` is refused, and the prompt `LICENSE` opens nothing."""
    exists = os.path.isfile(text)  # noqa: PTH113 - Path raises for a long text
    return bool(_PROMPT_FILE.fullmatch(text)) or (exists and bool(re.search(r"[./]", text)))


def _read(path: str, encoding: str | None) -> list[str]:
    """A prompt for each record, or for each line of a .txt file; any other file is one prompt."""
    prompts, problems = list[str](), list[str]()
    for file in find_files(path, is_wanted, "text"):
        chunks = list(read_files([file], PROMPT, problems, encoding))
        if _RECORDS.search(file.name):
            prompts += [chunk.text.decode() for chunk in chunks]
        elif text := b"".join(chunk.text for chunk in chunks).decode():
            is_list = ".txt" in Path(file.name.lower()).suffixes
            prompts += [line for line in text.split("\n") if line.strip()] if is_list else [text]
    if problems:
        reason = problems[0].replace("; set data.column to one of its own:", "; it has")
        raise UserError(f"Cannot read the prompts in {redact(path)}: {reason}.")
    return prompts


def save_model(job: Job, writer: Writer) -> None:
    assert job.config.model
    network = writer.network
    details = Details(
        network=job.config.model.class_path,
        code=code_digest(type(network)),
        settings=network.config.model_dump(mode="json", by_alias=True),
        context=writer.context,
    )
    write_folder(
        job.run,
        TrainedLanguageModel,
        {WEIGHTS: weights_of(network), vocabulary.TOKENIZER: vocabulary.dumped(writer.tokenizer)},
        inputs=[Column(name=PROMPT, type="text")],
        outputs=[Column(name=name, type="text") for name in (PROMPT, CONTINUATION)],
        options=Sampling().model_dump(),
        details=details.model_dump(mode="json"),
    )
