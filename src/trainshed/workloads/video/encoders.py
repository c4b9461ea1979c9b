"""A pipeline's VAE and text encoder, on the run's device and in its precision."""

import importlib
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch import Tensor

from trainshed.config.schema import Precision
from trainshed.errors import RunError, UserError
from trainshed.tables.arrays import Floats
from trainshed.workloads.video.pipeline import LIBRARIES, Pipeline

MOST_TOKENS = 512  # as in Wan's pipelines
DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Encoders:
    """Results are float32 in any precision, since NumPy has no bfloat16."""

    def __init__(self, pipeline: Pipeline, device: str, precision: Precision) -> None:
        self._pipeline, self._device, self._dtype = (
            pipeline,
            torch.device(device),
            DTYPES[precision],
        )
        self._tokenizer = self._load("tokenizer")
        self._vae = self._load_network("vae")
        # Autocast would keep its weights in float32, in which Wan's take 23 GB.
        self._text = self._load_network("text_encoder", dtype=self._dtype)

    @torch.inference_mode()
    def video(self, frames: NDArray[np.uint8]) -> Floats:
        """The posterior's mode, not normalised: [channels, time, height, width]."""
        return self._to_numpy(self._latent(self._pixels(frames)))

    @torch.inference_mode()
    def first_frame(self, frames: NDArray[np.uint8]) -> Floats:
        """The condition of Wan's image-to-video pipeline: one frame and then zeros, normalised."""
        pixels = self._pixels(frames)
        pixels[:, 1:] = 0
        mean, deviation = (
            torch.tensor(self._pipeline.vae[key], device=self._device).view(-1, 1, 1, 1)
            for key in ("latents_mean", "latents_std")
        )
        return self._to_numpy((self._latent(pixels) - mean) / deviation)

    @torch.inference_mode()
    def text(self, caption: str) -> tuple[Floats, bool]:
        """The last hidden state without padding, [tokens, width]; and whether the text was cut."""
        if self._pipeline.name.startswith("Wan"):
            from diffusers.pipelines.wan.pipeline_wan import prompt_clean

            caption = prompt_clean(caption)
        whole = self._tokenizer(caption, verbose=False).input_ids
        ids = self._tokenizer(caption, truncation=True, max_length=MOST_TOKENS).input_ids
        states = self._text(torch.tensor([ids], device=self._device)).last_hidden_state
        return self._to_numpy(states[0]), len(whole) > len(ids)

    def _pixels(self, frames: NDArray[np.uint8]) -> Tensor:
        pixels = torch.from_numpy(frames).to(self._device).permute(3, 0, 1, 2).contiguous()
        return pixels.float().div_(127.5).sub_(1)

    def _latent(self, pixels: Tensor) -> Tensor:
        mixed = self._dtype != torch.float32
        with torch.autocast(self._device.type, self._dtype if mixed else None, enabled=mixed):
            return self._vae.encode(pixels[None]).latent_dist.mode()[0].float()

    def _to_numpy(self, values: Tensor) -> Floats:
        if not values.isfinite().all():
            raise RunError(
                "The encoders gave values that are not finite. If the weights are sound, resume "
                "with hardware.precision=32-true."
            )
        return values.float().cpu().numpy()

    def _load_network(self, part: str, **options: Any) -> Any:
        network, facts = self._load(part, use_safetensors=True, output_loading_info=True, **options)
        if missing := sorted(facts["missing_keys"]):  # the libraries leave them random
            raise UserError(
                f"data.model_path: the weights of its {part} lack {missing[0]}. Fetch them again."
            )
        if part == "vae" and not any(isinstance(m, torch.nn.Conv3d) for m in network.modules()):
            raise UserError("data.model_path has a VAE for images. Name a video pipeline.")
        return network.to(self._device).eval()

    def _load(self, part: str, **options: Any) -> Any:
        library, name = importlib.import_module(LIBRARIES[part]), self._pipeline.classes[part]
        library.utils.logging.set_verbosity_error()
        library.utils.logging.disable_progress_bar()
        if not hasattr(getattr(library, name, None), "from_pretrained"):
            raise UserError(
                f"data.model_path needs {name}, which this {library.__name__} lacks. Run: "
                f"pip install --upgrade {library.__name__}"
            )
        try:
            return getattr(library, name).from_pretrained(
                self._pipeline.folder / part, local_files_only=True, **options
            )
        except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise UserError(f"data.model_path: its {part} cannot be loaded: {reason}") from None
