"""A language model in its folder. Folders name `TrainedLanguageModel`, so it must not move."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import polars as pl
from pydantic import Field

from trainshed.config.validation import validate
from trainshed.contract.evaluation import PreparedTest, Request
from trainshed.contract.saved_model import Folder, SavedClass, SavedModel
from trainshed.contract.workload import Job, Model
from trainshed.errors import UserError
from trainshed.files.find import find_files, redact
from trainshed.runs.model_folder import Column, write_folder
from trainshed.tables.frames import is_frame
from trainshed.workloads.language.documents import is_wanted, read_files
from trainshed.workloads.language.generating import Sampling, TextGenerator
from trainshed.workloads.language.tokenizer import TOKENIZER_FILE, dump_tokenizer, read_tokenizer
from trainshed.workloads.language.transformer import Transformer
from trainshed.workloads.networks import WEIGHTS, load_network, weights_of

PROMPT, CONTINUATION = "prompt", "continuation"
_PROMPT_FILE = re.compile(r"\S+\.(txt|jsonl?|ndjson|csv|tsv|parquet)(\.\w+)?", re.IGNORECASE)
_RECORDS = re.compile(r"\.(jsonl?|ndjson|csv|tsv|parquet)(\.\w+)?$", re.IGNORECASE)


class StoredLanguageModel(SavedClass):
    """A language model's part of model.json."""

    context: int = Field(ge=2)


class TrainedLanguageModel(SavedModel):
    reads_text = True
    test_keys = ("data.path", "data.sources", "data.column", "data.encoding")

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        details = folder.details(StoredLanguageModel)
        self.tokenizer = read_tokenizer(folder.path, folder.manifest)
        kind, config = details.located(folder, Transformer)
        self.network = load_network(folder, kind, config, len(self.tokenizer))
        self._generator = TextGenerator(self.network, self.tokenizer, details.context)

    def _parts(self, data: Any, **options: Any) -> Iterator[pl.DataFrame]:
        encoding = options.pop("encoding") or None
        sampling = validate(Sampling, options)
        if not (prompts := _prompts(data, encoding)):
            raise UserError("There is no prompt to continue.")
        for prompt in prompts:
            text = prompt.encode(errors="replace").decode()  # a shell can pass broken bytes
            continuation = self._generator.continuation(text, sampling)
            yield pl.DataFrame({PROMPT: [text], CONTINUATION: [continuation]})

    def prepare_test(self, request: Request) -> PreparedTest:
        from trainshed.workloads.language.testing import prepare_test  # predict need not wait

        return prepare_test(request, self._generator)

    def input_paths(self, data: str) -> list[str]:
        return [data] if _names_a_file(data) else []

    def as_text(self, part: pl.DataFrame) -> list[str]:
        return (part[PROMPT] + part[CONTINUATION]).to_list()


def _prompts(data: Any, encoding: str | None) -> list[str]:
    """Texts in a list or a frame are never taken for files, so a served model opens none."""
    if isinstance(data, os.PathLike) or (isinstance(data, str) and _names_a_file(data)):
        return _read_prompts(os.fspath(data), encoding)
    if is_frame(data) or isinstance(data, dict):
        if PROMPT not in data:
            raise UserError(f"The frame needs a column named {PROMPT}.")
        data = data[PROMPT]
    prompts = list(data) if isinstance(data, Iterable) and not isinstance(data, str) else [data]
    if not all(isinstance(prompt, str) for prompt in prompts):
        raise UserError("Each prompt must be a text.")
    return prompts


def _names_a_file(text: str) -> bool:
    """A mistyped `prompts.txt` is refused, and the prompt `LICENSE` opens nothing."""
    exists = os.path.isfile(text)  # noqa: PTH113 - Path raises for a long text
    return bool(_PROMPT_FILE.fullmatch(text)) or (exists and bool(re.search(r"[./]", text)))


def _read_prompts(path: str, encoding: str | None) -> list[str]:
    """A prompt for each record, or for each line of a .txt file; any other file is one prompt."""
    prompts, problems = list[str](), list[str]()
    for file in find_files(path, is_wanted, "text"):
        passages = list(read_files([file], PROMPT, problems, encoding))
        if _RECORDS.search(file.name):
            prompts += [passage.text.decode() for passage in passages]
        elif text := b"".join(passage.text for passage in passages).decode():
            is_list = ".txt" in Path(file.name.lower()).suffixes
            prompts += [line for line in text.split("\n") if line.strip()] if is_list else [text]
    if problems:
        reason = problems[0].replace("; set data.column to one of its own:", "; it has")
        raise UserError(f"Cannot read the prompts in {redact(path)}: {reason}.")
    return prompts


def save_model(job: Job, generator: TextGenerator) -> None:
    fields = SavedClass.fields_of(job.config, cast(Model, type(generator.network)))
    details = StoredLanguageModel(**fields, context=generator.context)
    write_folder(
        job.run,
        TrainedLanguageModel,
        {
            WEIGHTS: weights_of(generator.network),
            TOKENIZER_FILE: dump_tokenizer(generator.tokenizer),
        },
        inputs=[Column(name=PROMPT, type="text")],
        outputs=[Column(name=name, type="text") for name in (PROMPT, CONTINUATION)],
        options=Sampling().model_dump(),
        details=details.model_dump(mode="json"),
    )
