import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.support.captions import prepared, write_table
from trainshed.errors import UserError

ARRAYS = {f"{n}.jpg": np.arange(n, n + 24, dtype=np.float32).reshape(4, 6) for n in range(1, 7)}


@pytest.fixture
def captions(tmp_path):
    """There are no images."""
    write_table(path := tmp_path / "captions.csv", [(name, "a thing") for name in ARRAYS])
    return path


def by_stem(folder):
    np.savez(folder / "f.npz", **{name[:-4]: array[None] for name, array in ARRAYS.items()})


def stacked(folder):
    np.savez(folder / "f.npz", names=list(ARRAYS), features=np.stack(list(ARRAYS.values())))


def listed(folder):
    np.save(folder / "f.npy", np.stack(list(ARRAYS.values())).reshape(6, 2, 2, 6))
    (folder / "f.txt").write_text("\n".join(ARRAYS))


def one_each(folder):
    for name, array in ARRAYS.items():
        np.save(folder / f"{name}.npy", array.T.reshape(6, 2, 2))


def safetensors(folder):
    tensors = {name: torch.tensor(array).bfloat16() for name, array in ARRAYS.items()}
    save_file(tensors, folder / "f.safetensors")


@pytest.mark.parametrize("write", [by_stem, stacked, listed, one_each, safetensors])
def test_each_image_gets_its_own_array(tmp_path, captions, write):
    (folder := tmp_path / "features").mkdir()
    write(folder)
    data = prepared(captions, features_path=str(folder))
    expected = [ARRAYS[entry.name] for entry in data.entries]
    np.testing.assert_array_equal(data.features(np.arange(6)), expected)
    assert data.warnings == []


def test_missing_wild_and_repeated_arrays_are_reported(tmp_path, captions):
    arrays = ARRAYS | {"1.jpg": np.full((4, 6), np.nan), "3.jpg": ARRAYS["4.jpg"]}
    del arrays["2.jpg"]
    np.savez(path := tmp_path / "f.npz", **arrays)
    data = prepared(captions, features_path=str(path))
    assert len(data.entries) == 3
    for words in ("NaN or beyond 65,504: 1.jpg", "without features", "4.jpg with 3.jpg"):
        assert words in " ".join(data.warnings)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["f.pkl", "f.pt", "1.jpg.npy", "f.npz", "renamed.npz"])
def test_a_pickle_is_never_loaded(tmp_path, captions, name):
    path, trap = tmp_path / name, Trap(tmp_path / "ran")
    with path.open("wb") as file:
        if name.endswith(".npy"):
            np.save(file, np.array(trap))
        elif name == "f.npz":
            np.savez(file, **{"1.jpg": np.array(trap)})
        else:
            pickle.dump(trap, file)
    with pytest.raises(UserError, match=r"is a pickle.*numpy\.savez"):
        prepared(captions, features_path=str(path))
    assert not trap.path.exists()


def test_arrays_that_do_not_fit_are_refused(tmp_path, captions):
    np.savez(path := tmp_path / "f.npz", **ARRAYS | {"2.jpg": np.ones((3, 6))})
    with pytest.raises(UserError, match=r"2\.jpg have the shape \(3, 6\)"):
        prepared(captions, features_path=str(path))
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match="damaged or cut short"):
        prepared(captions, features_path=str(path))
    np.save(path := tmp_path / "stack.npy", np.stack(list(ARRAYS.values())))
    with pytest.raises(UserError, match=r"stack\.txt"):
        prepared(captions, features_path=str(path))
