"""A pretrained backbone's files, from a folder or a model hub, and the digest that names them."""

import hashlib
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from trainshed.errors import UserError
from trainshed.files.atomic import is_disk_full
from trainshed.tables.files import redact

logger = logging.getLogger(__name__)

_CONFIG, _PROCESSOR = "config.json", "preprocessor_config.json"
_WEIGHTS = ["model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json"]
_HUB_ID = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@([\w./-]+))?")


@dataclass(frozen=True)
class Files:
    name: str  # finds the same files again: a folder, or a hub id with its revision
    folder: Path
    digest: str  # of the content, so it is the same for a hub's model and for a copy of it


def locate(name: str, download_to: Path | None = None) -> Files:
    """What is on this machine is used without asking the hub, so a run keeps its revision."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        name = str(folder := folder.absolute())
    elif hub_id := _HUB_ID.fullmatch(name):
        folder = _cached(*hub_id.groups()) or _downloaded(hub_id[1], hub_id[2], download_to)
        name = f"{hub_id[1]}@{folder.name}"
    else:
        raise UserError(
            f"The backbone {redact(name)} is neither a folder nor a hub id such as "
            "facebook/dinov2-small."
        )
    if lack := _lack(folder):
        raise UserError(f"The backbone {name} {lack}")
    return Files(name, folder, _digest(folder))


def _weights(folder: Path) -> list[Path]:
    return sorted(file for pattern in _WEIGHTS[:2] for file in folder.glob(pattern))


def _lack(folder: Path) -> str | None:
    for file in (_CONFIG, _PROCESSOR):
        if not (folder / file).is_file():
            return (
                f"has no {file}. Use an image model in the format of transformers, such as "
                "facebook/dinov2-small, or save both your model and its image processor with "
                "save_pretrained(FOLDER)."
            )
    weights = _weights(folder)
    parts = re.search(r"-of-(\d+)", weights[0].name) if weights else None
    if len(weights) < (int(parts[1]) if parts else 1):
        return (
            "lacks its weights as model.safetensors. Other forms are pickles, which can run code. "
            "If you trust them, load the model yourself and save it with save_pretrained(FOLDER)."
        )
    return None


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in (folder / _CONFIG, folder / _PROCESSOR, *_weights(folder)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:24]


def _cached(repository: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(repository, _CONFIG, revision=revision)
    except ValueError:  # no valid id; the download says so
        return None
    folder = Path(config).parent if isinstance(config, str) else None
    return folder if folder and not _lack(folder) else None


def _downloaded(repository: str, revision: str | None, cache: Path | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    def fetch(*files: str) -> Path:
        wanted = list(files)
        return Path(
            snapshot_download(repository, revision=revision, allow_patterns=wanted, cache_dir=cache)
        )

    logger.info("Downloading the backbone %s.", repository)
    disable_progress_bars()
    try:
        folder = fetch(_CONFIG, _PROCESSOR)
        is_for_images = (folder / _PROCESSOR).is_file()
        return fetch(_CONFIG, _PROCESSOR, *_WEIGHTS) if is_for_images else folder
    except Exception as error:  # the hub's, the HTTP client's or the system's
        if is_disk_full(error):
            raise
        raise UserError(_failure(repository, revision, error)) from None


def _failure(repository: str, revision: str | None, error: BaseException) -> str:
    """In our own words: the client's may quote a proxy's URL with its password."""
    name = f"{repository}@{revision}" if revision else repository
    answers = (getattr(each, "response", None) for each in (error, error.__cause__))
    status = next((answer.status_code for answer in answers if answer is not None), None)
    if status in (401, 403, 404) or type(error).__name__ == "HFValidationError":
        return (
            f"The backbone {name} is no folder, and the hub has no such model that is open to you. "
            "Check the name; a private or gated model needs HF_TOKEN."
        )
    return (
        f"The backbone {name} is not on this machine, and the hub could not be reached "
        f"({status or type(error).__name__}). Check the network, or copy the model here and use "
        f"backbone_path=FOLDER; `hf download {repository} --local-dir FOLDER` fetches it elsewhere."
    )
