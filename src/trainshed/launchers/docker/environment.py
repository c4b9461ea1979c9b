"""The user's variables that a container gets. They go by name, so no command line holds a value."""

import os
import re
from pathlib import Path

from trainshed.config.paths import map_paths
from trainshed.config.schema import RunConfig
from trainshed.config.secrets import expand, references_in

ALWAYS = re.compile(
    r"(NCCL|TORCH_NCCL|TORCH_DISTRIBUTED|PYTORCH|POLARS)_.*"
    r"|CUDA_LAUNCH_BLOCKING|CUBLAS_WORKSPACE_CONFIG|HF_(TOKEN|ENDPOINT|HUB_OFFLINE)|TZ"
)
# Credentials go only to a run whose data lies in that cloud.
PREFIXES = {
    **dict.fromkeys(("s3", "s3a"), "AWS_"),
    **dict.fromkeys(("gs", "gcs"), "GOOGLE_"),
    **dict.fromkeys(("az", "abfs", "abfss"), "AZURE_"),
}
USUAL_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
    "GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud/application_default_credentials.json",
}
NAMES_A_FILE = re.compile(r".*_(FILE|BUNDLE|APPLICATION_CREDENTIALS)")


def data_locations(config: RunConfig) -> list[str]:
    """The data's paths and URLs, with those that the config holds as secrets."""
    found: list[str] = []

    def note(_: str, text: str) -> str:
        found.append(str(expand(text)).removeprefix("file://"))
        return text

    map_paths(config.data.settings, note)
    return found


def forwarded(config: RunConfig) -> list[str]:
    secrets, prefixes = references_in(config.dump()), _prefixes(config)
    return sorted(
        name
        for name in os.environ
        if name in secrets or name.startswith(prefixes) or ALWAYS.fullmatch(name)
    )


def credential_files(config: RunConfig) -> dict[str, str]:
    """Variables and the files that they name. The container has another home, so all are named."""
    prefixes = _prefixes(config)
    files = {
        name: Path(text).expanduser().absolute()
        for name, text in (USUAL_FILES | dict(os.environ)).items()
        if name.startswith(prefixes) and NAMES_A_FILE.fullmatch(name)
    }
    return {name: str(path) for name, path in files.items() if path.is_file()}


def _prefixes(config: RunConfig) -> tuple[str, ...]:
    schemes = re.findall(r"(\w+)://", " ".join(data_locations(config)))
    clouds = [PREFIXES[scheme] for scheme in schemes if scheme in PREFIXES]
    return (*clouds, "FSSPEC_") if schemes else ()
