"""A diffusers pipeline on disk: what it holds, found out without loading it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainshed.config.validation import refuse
from trainshed.errors import UserError
from trainshed.files.find import digest_of, find_files, redact
from trainshed.files.hub import download_model
from trainshed.workloads.video.settings import VideoSettings

INDEX = "model_index.json"
LIBRARIES = {"vae": "diffusers", "tokenizer": "transformers", "text_encoder": "transformers"}
# Other encoders are prompted through templates, which only their pipelines know.
TEXT_ENCODERS = ("UMT5EncoderModel", "T5EncoderModel")
WANTED = ["*.json", "*.safetensors", "*.model", "*.txt"]


@dataclass(frozen=True)
class Pipeline:
    folder: Path
    name: str  # of its class
    classes: dict[str, str]  # by part
    vae: dict[str, Any]  # its config

    def digests(self) -> list[str]:
        """Of every byte: a fine-tune has the same size, and may differ in a few tensors only."""

        def is_used(name: str) -> bool:
            return "/" not in name and any(map(Path(name).match, WANTED))

        return [digest_of(find_files(str(self.folder / part), is_used)) for part in LIBRARIES]


def is_hub_id(model_path: str) -> bool:
    """A folder wins over an id that is spelt the same."""
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(model_path)
    except ValueError:
        return False
    return not Path(model_path).exists()


def find_pipeline(settings: VideoSettings, *, download: bool) -> Pipeline:
    assert settings.model_path
    given = f"data.model_path={redact(settings.model_path)}"
    folder = Path(settings.model_path)
    if is_hub_id(settings.model_path):
        # Only the parts that are used: the transformer is most of a pipeline's size.
        used = [INDEX, *(f"{part}/{kind}" for part in LIBRARIES for kind in WANTED)]
        folder = download_model(settings.model_path, used, "data.model_path", offline=not download)
    index = _read_json(folder, INDEX, given)
    classes = {part: _class_of(index, part, given) for part in LIBRARIES}
    if classes["text_encoder"] not in TEXT_ENCODERS or any(index.get("text_encoder_2") or ()):
        raise UserError(
            f"{given} does not encode its text with one T5 or UMT5 encoder, which is the only "
            "kind supported. Use a Wan pipeline, or leave data.model_path out."
        )
    for part in ("vae", "text_encoder"):
        if not any((folder / part).glob("*.safetensors")):
            raise UserError(
                f"{given} has no {part}/*.safetensors. Other weights are pickles, which can run "
                "code and are not loaded. Save the pipeline with safe_serialization=True."
            )
    if not any(any(folder.glob(f"tokenizer/{name}")) for name in ("tokenizer.json", "*.model")):
        # transformers would load it all the same, and read every word as unknown.
        raise UserError(f"{given} has no vocabulary in tokenizer/. Fetch the pipeline again.")
    vae = _read_json(folder, "vae/config.json", given)
    refuse(_size_problems(vae, settings))
    return Pipeline(folder, str(index.get("_class_name", "")), classes, vae)


def _read_json(folder: Path, name: str, given: str) -> dict[str, Any]:
    try:
        values = json.loads((folder / name).read_bytes())
    except (OSError, ValueError):
        values = None
    if not isinstance(values, dict):
        raise UserError(
            f"{given} has no readable {name}. Name the folder or hub id of a diffusers video "
            "pipeline, such as Wan-AI/Wan2.1-T2V-1.3B-Diffusers."
        )
    return values


def _class_of(index: dict[str, Any], part: str, given: str) -> str:
    match index.get(part):
        case [library, str(name)] if library == LIBRARIES[part]:
            return name
    raise UserError(
        f"{given}: its {part} must be a class of {LIBRARIES[part]}, but {INDEX} has "
        f"{json.dumps(index.get(part))}. A pipeline's own code is not run; use another pipeline."
    )


def _size_problems(vae: dict[str, Any], settings: VideoSettings) -> list[str]:
    """A VAE drops the frames and pixels that its strides leave over, without a word."""
    in_time, in_space = _strides(vae)
    problems = []
    if over := (settings.num_frames - 1) % in_time:
        fewer = settings.num_frames - over
        problems.append(
            f"data.num_frames={settings.num_frames}: this VAE takes one frame and then groups of "
            f"{in_time}. Use {fewer} or {fewer + in_time}."
        )
    for key, size in (("max_height", settings.max_height), ("max_width", settings.max_width)):
        if size % in_space:
            problems.append(f"data.{key}={size}: this VAE needs a multiple of {in_space}.")
    if settings.workload_type == "i2v" and not (vae.get("latents_mean") and vae.get("latents_std")):
        problems.append(
            "data.workload_type=i2v makes Wan's kind of condition, for which the VAE's config "
            "needs latents_mean and latents_std. Use a Wan pipeline, or t2v."
        )
    return problems


def _strides(vae: dict[str, Any]) -> tuple[int, int]:
    """In time and in space; 1 where the config does not say."""
    if halvings := vae.get("temperal_downsample"):  # Wan's, in its own spelling
        return 2 ** sum(halvings), 2 ** len(halvings) * (vae.get("patch_size") or 1)
    return vae.get("temporal_compression_ratio") or 1, vae.get("spatial_compression_ratio") or 1
