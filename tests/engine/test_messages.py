"""What travels between ranks is plain data, and no pickle."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from trainshed.engine.messages import decode, encode
from trainshed.errors import RunError


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 2**70, -0.0, float("inf"), "é\ud800", b"", b"\x80\x04", 1j, [], (), {}),
        ["tensor", "torch.float32", [1], 4],  # a list that looks like the wire's own
        {1: ("a", [2.5]), "1": {(1, 2): None}, "set": {3}},
        [Path("/a b"), torch.device("cpu"), torch.bfloat16, torch.Size([2]), Counter("aab")],
    ],
    ids=ascii,
)
def test_a_value_arrives_as_it_was_sent(value):
    assert repr(decode(encode(value))) == repr(value)


def test_tensors_keep_their_bits_shapes_and_types():
    grid = torch.randn(3, 4)
    tensors = [torch.tensor([True]), grid, grid.T, grid[:, 1], grid[0, :1].expand(3), grid[0, 0]]
    tensors += [grid.bfloat16(), grid.double(), grid[:0], torch.arange(3), grid.to_sparse()]
    tensors += [torch.tensor(torch.nan), np.arange(3)[::-1].copy()]
    padded = torch.cat([encode(tensors), torch.zeros(5, dtype=torch.uint8)])
    torch.testing.assert_close(decode(padded), tensors, rtol=0, atol=0, equal_nan=True)
    state = torch.nn.BatchNorm1d(2).state_dict()
    assert decode(encode(state))._metadata == state._metadata


def test_an_object_is_refused_with_what_to_send():
    with pytest.raises(RunError, match=r"A range cannot be sent.*tensors, numbers"):
        encode({"a": [range(3)]})
