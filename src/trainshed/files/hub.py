"""Files of a pretrained model from the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.errors import UserError
from trainshed.files.atomic import is_disk_full


def download_model(
    repository: str,
    patterns: Sequence[str],
    key: str,
    *,
    revision: str | None = None,
    cache: Path | None = None,
    offline: bool = False,
) -> Path:
    """The folder with the files that match `patterns`. `key` is the setting that named it."""
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(
            repository,
            revision=revision,
            allow_patterns=list(patterns),
            cache_dir=cache,
            local_files_only=offline,
        )
    except Exception as error:  # the hub's, the HTTP client's or the system's
        if is_disk_full(error):
            raise
        name = f"{repository}@{revision}" if revision else repository
        # The client's own message is left out: it may quote a proxy's URL with its password.
        responses = (getattr(each, "response", None) for each in (error, error.__cause__))
        status = next((each.status_code for each in responses if each is not None), None)
        if status in (401, 403, 404) or type(error).__name__ == "HFValidationError":
            raise UserError(
                f"{key}={name} is no folder, and the hub has no such model that is open to you. "
                "Check the name; a private or gated model needs HF_TOKEN, or `hf auth login`."
            ) from None
        raise UserError(
            f"{key}={name} is not on this machine, and the hub could not be reached "
            f"({status or type(error).__name__}). Check the name and the network, or copy the "
            f"model here and use {key}=FOLDER; `hf download {repository} --local-dir FOLDER` "
            "fetches it elsewhere."
        ) from None
    return Path(folder)
