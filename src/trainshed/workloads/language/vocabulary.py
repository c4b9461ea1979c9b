"""A tokenizer's merges as they are stored, in a model folder or a prepared corpus."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from trainshed.errors import UserError
from trainshed.runs.model_folder import MANIFEST, Manifest
from trainshed.workloads.language.index import INDEX, Index, Merges
from trainshed.workloads.language.tokens import Tokenizer

TOKENIZER = "tokenizer.json"  # in a model folder, whose format covers it


class _Stored(BaseModel):
    merges: Merges


def dumped(tokenizer: Tokenizer) -> bytes:
    return _Stored(merges=tokenizer.merges).model_dump_json().encode()


def of_model(folder: Path, manifest: Manifest) -> Tokenizer:
    if TOKENIZER not in manifest.files:
        raise UserError(f"{folder} holds a model without a tokenizer.")
    try:
        return Tokenizer(_Stored.model_validate_json(manifest.content(folder, TOKENIZER)).merges)
    except ValidationError:
        raise UserError(f"The tokenizer in {folder} is not valid.") from None


def found_at(path: str) -> Tokenizer:
    for folder in (Path(path), Path(path, "model")):
        if (folder / MANIFEST).is_file():
            return of_model(folder, Manifest.read(folder))
        if (folder / INDEX).is_file():
            return Tokenizer(Index.read(folder).merges)
    raise UserError(
        f"data.tokenizer_path={path} must be the folder of a finished run, of its model, or of a "
        "prepared corpus."
    )
