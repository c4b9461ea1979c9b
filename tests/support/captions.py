"""Small sets of captioned images, and a backbone with random weights."""

import csv
import io

import numpy as np
from PIL import Image

from trainshed.config.compose import Composer
from trainshed.runs.paths import cache_folder
from trainshed.workloads.captioning.source import CaptionSource

DEFAULTS = Composer().config(["model=caption"]).data.settings


def photo(seed, size=(64, 48)):
    """Smooth blotches: unlike noise, they survive resizing and JPEG."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def encoded(image, kind="JPEG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def write_photos(folder, names, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        photo(seed).save(folder / name)


def write_table(path, rows, header=("image", "caption")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def write_set(folder, count=12):
    """Returns the rows of its captions.csv."""
    rows = [(f"{number}.png", f"a photo of thing {number % 3}") for number in range(count)]
    write_photos(folder, [name for name, _ in rows])
    write_table(folder / "captions.csv", rows)
    return rows


def prepared(path, write=True, **settings):
    own = {"path": str(path), "min_count": 1}
    own |= {} if "features_path" in settings else {"backbone_path": "hog"}
    config = CaptionSource.Config.model_validate(DEFAULTS | own | settings)
    return CaptionSource(config).prepare(cache_folder(), write=write)


def names_in(data, split):
    return {data.entries[image].name for image in data.splits[split]}


def write_backbone(folder, seed=0, kind="vit"):
    import torch
    import transformers as hf

    torch.manual_seed(seed)
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    small |= {"intermediate_size": 16}
    vision = small | {"image_size": 32, "patch_size": 8}
    build = {
        "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(**vision)),
        "mae": lambda: hf.ViTMAEModel(hf.ViTMAEConfig(**vision)),
        "clip": lambda: hf.CLIPModel(hf.CLIPConfig(text_config=small, vision_config=vision)),
        "resnet": lambda: hf.ResNetModel(
            hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
        ),
    }
    build[kind]().save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}'
    )
    return str(folder)
