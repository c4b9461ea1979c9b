"""The encoder path, with Wan's real classes at a tiny size, against diffusers' own pipeline."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.videos import array, preprocess, rows
from trainshed.errors import UserError
from trainshed.workloads.video.decoding import decode
from trainshed.workloads.video.encoders import Encoders
from trainshed.workloads.video.source import VideoSource

CAPTIONS = ["a  cat &amp; a dog", "a cat " * 400]


@pytest.fixture(scope="module")
def wan():
    from diffusers import AutoencoderKLWan, WanImageToVideoPipeline
    from transformers import T5Tokenizer, UMT5Config, UMT5EncoderModel

    torch.manual_seed(0)
    pieces = ["<pad>", "</s>", "<unk>", "▁", "▁a", "▁cat", "▁dog", "▁&", "amp", ";"]
    text = UMT5Config(vocab_size=10, d_model=8, d_kv=4, d_ff=16, num_layers=1, num_heads=2)
    statistics = {"latents_mean": [0.1, -0.2, 0.3, 0.0], "latents_std": [2.0, 0.5, 1.5, 3.0]}
    vae = AutoencoderKLWan(base_dim=4, z_dim=4, dim_mult=[1] * 4, num_res_blocks=1, **statistics)
    return WanImageToVideoPipeline(
        tokenizer=T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0),
        text_encoder=UMT5EncoderModel(text).eval(),
        vae=vae.eval(),
        scheduler=None,
    )


@pytest.fixture(scope="module")
def saved(wan, tmp_path_factory):
    wan.save_pretrained(folder := tmp_path_factory.mktemp("wan"))
    return folder


@pytest.fixture
def words(tmp_path, clips):
    entries = [{"path": f"clip{i}.mp4", "cap": caption} for i, caption in enumerate(CAPTIONS)]
    (tmp_path / "list.json").write_text(json.dumps(entries))
    return [f"data.path={clips}", f"data.list_path={tmp_path / 'list.json'}", "hardware=cpu"]


@torch.no_grad()
def test_latents_and_embeddings_are_those_of_the_pipeline(tmp_path, wan, saved, clips, words):
    from diffusers import WanPipeline

    prompter = WanPipeline(wan.tokenizer, wan.text_encoder, wan.vae, scheduler=None)
    model = [f"data.model_path={saved}", "data.workload_type=i2v"]
    assert preprocess(tmp_path / "run", *words, *model) == 0
    settings = VideoSource.Config(num_frames=9, max_height=32, max_width=48)
    for row in rows(tmp_path / "run"):
        frames = decode(str(clips / "videos" / row["file_name"]), settings).frames
        video = torch.tensor(frames).permute(3, 0, 1, 2)[None] / 127.5 - 1
        embedding = prompter.encode_prompt(row["caption"], None, False, 1, None, None, 512)[0][0]
        condition = wan.prepare_latents(video[:, :, 0], 1, 4, 32, 48, 9, torch.float32, "cpu")[1]
        expected = {
            "vae_latent": wan.vae.encode(video).latent_dist.mean[0],
            "text_embedding": embedding[embedding.any(dim=1)],
            "first_frame_latent": condition[0, -4:],  # the channels before these are a mask
        }
        for name, values in expected.items():
            np.testing.assert_allclose(array(row, name), values.numpy(), atol=1e-5, strict=True)
        np.testing.assert_array_equal(array(row, "pil_image"), frames[0])
        assert "video_bytes" not in row
    assert [row["text_embedding_shape"] for row in rows(tmp_path / "run")] == [[6, 8], [512, 8]]
    assert "first 512 tokens" in (tmp_path / "run/report.html").read_text()


def test_the_runs_precision_is_used(tmp_path, saved, words):
    for precision in ("32-true", "bf16-mixed"):
        model = [f"data.model_path={saved}", f"hardware.precision={precision}"]
        assert preprocess(tmp_path / precision, *words, *model) == 0
    exact, rough = rows(tmp_path / "32-true")[0], rows(tmp_path / "bf16-mixed")[0]
    assert "pil_image_bytes" not in exact
    for name in ("vae_latent", "text_embedding"):
        assert rough[f"{name}_dtype"] == "float32"
        assert 1e-4 < np.abs(array(exact, name) - array(rough, name)).max() < 0.2


def test_a_hub_id_is_found_in_the_hubs_cache(tmp_path, saved, clips, monkeypatch):
    repository, commit = tmp_path / "models--someone--wan", "a" * 40
    shutil.copytree(saved, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def fingerprint(model):
        settings = VideoSource.Config(path=str(clips), model_path=model)
        return VideoSource(settings).prepare(tmp_path).fingerprint

    assert fingerprint("someone/wan") == fingerprint(str(saved)) != fingerprint(None)
    (weights,) = repository.rglob("vae/*.safetensors")
    content = bytearray(weights.read_bytes())
    content[len(content) // 3] ^= 1
    weights.write_bytes(content)
    assert fingerprint("someone/wan") != fingerprint(str(saved))
    with pytest.raises(UserError, match="is not on this machine, and the hub could not be reached"):
        fingerprint("someone/other")


def in_index(**parts):
    def change(folder):
        index = folder / "model_index.json"
        index.write_text(json.dumps(json.loads(index.read_text()) | parts))

    return change


def with_vae_weights(alter):
    def change(folder):
        (file,) = folder.glob("vae/*.safetensors")
        weights = {name: tensor.clone() for name, tensor in load_file(file).items()}
        alter(weights, file)

    return change


def as_pickle(weights, file):
    torch.save(weights, file.with_suffix(".bin"))
    file.unlink()


def without_one(weights, file):
    save_file({name: each for name, each in weights.items() if name != "quant_conv.bias"}, file)


@pytest.mark.parametrize(
    ("change", "more", "message"),
    [
        (in_index(vae=["my_vae", "Vae"]), {}, "own code is not run"),
        (in_index(vae=["diffusers", "Future"]), {}, "pip install --upgrade diffusers"),
        (in_index(text_encoder=["transformers", "LlamaModel"]), {}, "T5 or UMT5"),
        (lambda folder: (folder / "model_index.json").unlink(), {}, "no readable model_index"),
        (lambda folder: (folder / "tokenizer/tokenizer.json").unlink(), {}, "no vocabulary"),
        (with_vae_weights(as_pickle), {}, "no vae/*.safetensors"),
        (with_vae_weights(without_one), {}, "lack quant_conv.bias"),
        (with_vae_weights(lambda _, file: file.write_text("version")), {}, "cannot be loaded"),
        (in_index(), {"num_frames": 8}, "Use 5 or 9"),
        (in_index(), {"max_width": 50}, "a multiple of 8"),
    ],
)
def test_an_unfit_pipeline_is_refused(tmp_path, saved, change, more, message):
    change(folder := shutil.copytree(saved, tmp_path / "model"))
    settings = VideoSource.Config(model_path=str(folder), **more)
    with pytest.raises(UserError, match=re.escape(message)):
        pipeline = VideoSource(settings).prepare(tmp_path, write=False).pipeline
        Encoders(pipeline, "cpu", "32-true")
