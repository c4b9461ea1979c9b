"""Images that are one picture resized or saved again, and so must share a split."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from trainshed.workloads.captioning.images import LOOK_SIDE

# The distance between two miniatures, as a share of their contrast. Among 412 photographs, copies
# at half the size lay within 0.14 of their originals, and no two others within 0.48.
NEAR = 0.15
_NEIGHBOURS, _BLOCKS, _CHUNK = 8, 4, 4096
_LEAST_CONTRAST = 100.0  # about 4 grey levels a pixel; the noise in a flat image is no pattern
_MOST_SHIFT = 4  # of the mean brightness, in grey levels


def groups_of(looks: NDArray[np.uint8]) -> NDArray[np.int64]:
    """A label for each image; copies share theirs."""
    count = len(looks)
    starts = range(0, count, _CHUNK)
    sketches = np.concatenate([_sketches(looks[start : start + _CHUNK]) for start in starts])
    # A sketch is a projection, so it never puts two images further apart than they are.
    _, near = KDTree(sketches).query(sketches, _NEIGHBOURS, distance_upper_bound=NEAR)
    first, second = np.arange(count).repeat(_NEIGHBOURS), np.ravel(near)
    pairs = np.stack([first, second], axis=1)[(second < count) & (first != second)]
    parts = np.array_split(pairs, len(pairs) // _CHUNK + 1)
    pairs = np.concatenate([part[_alike(looks[part[:, 0]], looks[part[:, 1]])] for part in parts])
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _patterns(looks: NDArray[np.uint8]) -> NDArray[np.float32]:
    centred = looks - looks.mean(axis=(1, 2, 3), keepdims=True, dtype=np.float32)
    contrast = np.sqrt(np.square(centred).sum(axis=(1, 2, 3), keepdims=True))
    return centred / np.maximum(contrast, _LEAST_CONTRAST)


def _sketches(looks: NDArray[np.uint8]) -> NDArray[np.float32]:
    side = LOOK_SIDE // _BLOCKS
    blocks = _patterns(looks).reshape(-1, _BLOCKS, side, _BLOCKS, side, 3).sum(axis=(2, 4, 5))
    return blocks.reshape(len(looks), -1) / np.sqrt(3 * side * side)


def _alike(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.bool_]:
    axes = (1, 2, 3)
    distance = np.sqrt(np.square(_patterns(first) - _patterns(second)).sum(axis=axes))
    return (distance <= NEAR) & (abs(first.mean(axis=axes) - second.mean(axis=axes)) <= _MOST_SHIFT)
