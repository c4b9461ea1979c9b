import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch

from tests.support.captions import photo, prepared, write_backbone, write_set
from trainshed.errors import UserError
from trainshed.workloads.captioning.backbones import open_backbone

PHOTOS = [photo(0), photo(1, (3, 3)), photo(2, (8, 1))]  # a side of 3 could pass for the channels


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("vit"))


def test_features_are_the_patches_averaged_to_the_grid(vit):
    from transformers import ViTModel

    pixels = torch.tensor(np.asarray(photo(0, (32, 32)))).permute(2, 0, 1) / 127.5 - 1
    patches = ViTModel.from_pretrained(vit)(pixels[None]).last_hidden_state[0, 1:].detach()
    expected = patches.view(2, 2, 2, 2, 16).mean(dim=(1, 3)).reshape(1, 4, 16)
    found = open_backbone(vit, grid=2).encode([photo(0, (32, 32))])
    np.testing.assert_allclose(found, expected, atol=2e-3)
    assert open_backbone(vit, grid=7).encode(PHOTOS).shape == (3, 16, 16)


@pytest.mark.parametrize("kind", ["clip", "resnet"])
def test_other_families(tmp_path, kind):
    features = open_backbone(write_backbone(tmp_path, kind=kind), grid=2).encode(PHOTOS)
    assert features.shape == (3, 4, 16)
    assert not np.allclose(features[0], features[1])


def test_the_fingerprint_follows_the_weights_and_not_their_place(tmp_path, vit):
    write_set(folder := tmp_path / "data")
    backbones = [vit, shutil.copytree(vit, tmp_path / "copy"), write_backbone(tmp_path / "b", 1)]
    first, copy, other = (prepared(folder, backbone_path=str(each)) for each in backbones)
    assert first.fingerprint == copy.fingerprint != other.fingerprint
    assert not np.allclose(first.features([0]), other.features([0]))


def pickled(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def own_code(folder):
    (folder / "code.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "code.Config", "AutoModel": "code.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "mine", "auto_map": classes}))


def more_layers(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (pickled, "lacks its weights as model.safetensors"),
        (own_code, "own code is never run"),
        (more_layers, "its weights lack 16 tensors"),
        (lambda f: (f / "preprocessor_config.json").unlink(), "has no preprocessor_config"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut"), "cannot be used"),
        (lambda f: write_backbone(f, kind="mae"), "differ from call to call"),
        (shutil.rmtree, "neither a folder nor a hub id"),
    ],
)
def test_an_unfit_backbone_is_refused(tmp_path, vit, spoil, message):
    spoil(folder := shutil.copytree(vit, tmp_path / "spoilt"))
    with pytest.raises(UserError, match=message):
        open_backbone(str(folder), grid=2).encode(PHOTOS)
    assert not (folder / "ran").exists()


@contextmanager
def hub_that_answers(status):
    """Without a status, it hangs up."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if status:
                self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "message"), [(404, "no such model.*HF_TOKEN"), (None, "could not be reached")]
)
def test_a_wrong_name_is_told_from_a_missing_network(tmp_path, monkeypatch, status, message):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with hub_that_answers(status) as url, pytest.raises(UserError, match=message):
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url)
        open_backbone("nobody/nothing", grid=2, download_to=tmp_path)
