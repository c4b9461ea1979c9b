import functools
import os

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from torch import nn

from tests.support.lightning_project import train
from tests.support.training import weights
from trainshed.errors import UserError
from trainshed.workloads.lightning.warm_start import starting_weights


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def network(classes=2):
    return nn.Sequential(nn.Linear(9, 9), nn.BatchNorm1d(9), nn.Linear(9, classes))


def test_the_templates_checkpoint_gives_its_weights_and_nothing_in_it_runs(tmp_path):
    theirs, marker = network(), tmp_path / "ran"
    arguments = {
        "net": theirs,
        "optimizer": functools.partial(torch.optim.Adam, lr=1e-3),
        "sizes": OmegaConf.create({"a": [1, {"b": 2}]}),
        "others": [np.arange(3), {1, 2}, tmp_path, MakesFolder(marker)],
    }
    file = tmp_path / "epoch_009.ckpt"
    torch.save({"state_dict": theirs.state_dict(), "hyper_parameters": arguments}, file)
    found = starting_weights(network(), file)
    torch.testing.assert_close(found, dict(theirs.state_dict()), rtol=0, atol=0)
    assert not marker.exists()


def test_views_types_and_parameters_are_read_as_torch_reads_them(tmp_path):
    shared = torch.randn(6, 6)
    theirs = {"view": shared[2:, 1::2].T, "empty": torch.empty(0, 3), "kept": nn.Parameter(shared)}
    kinds = (torch.bfloat16, torch.float16, torch.float64, torch.int8, torch.uint8, torch.bool)
    theirs |= {f"type{index}": (9 * shared).to(kind) for index, kind in enumerate(kinds)}
    torch.save(theirs, tmp_path / "weights.pt")
    module = nn.Module()
    for name, tensor in theirs.items():
        module.register_buffer(name, torch.zeros(tensor.shape))
    found = starting_weights(module, tmp_path / "weights.pt")
    torch.testing.assert_close(found, theirs, rtol=0, atol=0)


def test_compiled_and_lazy_layers_fit_and_a_new_head_starts_afresh(tmp_path):
    saved = {f"_orig_mod.{name}": each for name, each in network().state_dict().items()}
    torch.save({"state_dict": saved}, tmp_path / "a.ckpt")
    ours = network(classes=3)
    ours[0] = nn.LazyLinear(9)
    missing = ours.load_state_dict(starting_weights(ours, tmp_path / "a.ckpt"), strict=False)
    assert missing.missing_keys == ["2.weight", "2.bias"]
    assert torch.equal(ours[0].weight, saved["_orig_mod.0.weight"])


def test_what_is_no_checkpoint_or_another_network_is_refused(tmp_path):
    torch.save(network().state_dict(), whole := tmp_path / "whole.pt")
    with pytest.raises(UserError, match="is another network"):
        starting_weights(nn.Linear(2, 2), whole)
    with pytest.raises(UserError, match="holds no checkpoint"):
        starting_weights(network(), tmp_path)
    torch.save(network(), pickled := tmp_path / "module.pt")
    ones = torch.ones(9).numpy().tobytes()
    for content in (b"text", pickled.read_bytes(), whole.read_bytes().replace(ones, bytes(36))):
        (tmp_path / "bad.ckpt").write_bytes(content)
        with pytest.raises(UserError, match=r"torch\.save\(module\.state_dict\(\)"):
            starting_weights(network(), tmp_path / "bad.ckpt")


def test_a_run_starts_from_the_best_weights_of_another(tmp_path):
    assert train(tmp_path / "a", "epochs=2") == 0
    frozen = ["epochs=1", "seed=5", "model.optimizer.lr=0"]
    assert train(tmp_path / "b", f"init_from={tmp_path / 'a'}", *frozen) == 0
    ours, theirs = weights(tmp_path / "b"), weights(tmp_path / "a", "best")
    assert torch.equal(ours["net.0.weight"], theirs["net.0.weight"])
