"""The built-in sample: synthetic pictures of two coloured shapes, each with two captions."""

import random

import numpy as np

from trainshed.workloads.captioning.images import CaptionedImage, CaptionSet, Picture

IMAGES, SIDE = 1000, 48
COLOURS = {
    "red": (220, 40, 40),
    "green": (30, 160, 60),
    "blue": (40, 80, 220),
    "yellow": (240, 200, 20),
    "black": (20, 20, 20),
}
SHAPES = {
    "circle": lambda x, y, r: x * x + y * y <= r * r,
    "square": lambda x, y, r: np.maximum(abs(x), abs(y)) < r,
    "diamond": lambda x, y, r: abs(x) + abs(y) <= r,
    "triangle": lambda x, y, r: (2 * abs(x) <= y + r) & (y < r),
}
_RELATIONS = (("left of", "right of"), ("above", "below"))


def shapes(count: int = IMAGES, seed: int = 0) -> CaptionSet:
    draws = random.Random(seed)
    entries = [_draw_image(f"synthetic-{number:04}.ppm", draws) for number in range(count)]
    return CaptionSet(entries, "synthetic shapes and colours", [])


def _draw_image(name: str, draws: random.Random) -> CaptionedImage:
    pixels = np.full((SIDE, SIDE, 3), draws.randint(225, 255), np.uint8)
    stacked, things = draws.randrange(2), []
    y, x = np.ogrid[:SIDE, :SIDE]
    for middle in (SIDE // 4, 3 * SIDE // 4):
        colour, shape = draws.choice(list(COLOURS)), draws.choice(list(SHAPES))
        along, across = middle + draws.randint(-2, 1), SIDE // 2 + draws.randint(-6, 6)
        left, top = (across, along) if stacked else (along, across)
        pixels[SHAPES[shape](x - left, y - top, draws.randint(7, 10))] = COLOURS[colour]
        things.append(f"a {colour} {shape}")
    (first, second), (before, after) = things, _RELATIONS[stacked]
    content = b"P6 %d %d 255\n" % (SIDE, SIDE) + pixels.tobytes()  # the same bytes everywhere
    captions = [f"{first} {before} {second}", f"{second} {after} {first}"]
    return CaptionedImage(name, captions, picture=Picture(name, lambda: content))
