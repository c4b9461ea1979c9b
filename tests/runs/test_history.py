import pytest

from trainshed.runs.metrics import History, Row

TRAIN, VAL, TREES, CPU = "train/loss", "val/loss", "xgb/val_loss", "system/cpu"
CASES = {
    "redone steps": (
        [(1, {TRAIN: 1}), (2, {TRAIN: 2}), (3, {TRAIN: 3, VAL: 3}), (2, {TRAIN: 4})],
        {TRAIN: {1: 1, 2: 4}, VAL: {}},
    ),
    "a validation that is done again": (
        [(1, {TRAIN: 1}), (1, {VAL: 2}), (1, {VAL: 3})],
        {TRAIN: {1: 1}, VAL: {1: 3}},
    ),
    "the result keeps the last validation": (
        [(1, {VAL: 2}), (1, {"objective": 1, VAL: 1})],
        {VAL: {1: 2}, "objective": {1: 1}},
    ),
    "a second result at one step": (
        [(1, {"objective": 1}), (1, {"objective": 2})],
        {"objective": {1: 2}},
    ),
    "trees outlive the result": (
        [(2, {TRAIN: 1}), (3, {TREES: 1}), (4, {TREES: 2}), (3, {TREES: 3}), (2, {"objective": 3})],
        {TRAIN: {2: 1}, TREES: {3: 3}, "objective": {2: 3}},
    ),
    "but not more training": (
        [(2, {TRAIN: 1}), (4, {TREES: 2}), (3, {TRAIN: 5})],
        {TRAIN: {2: 1, 3: 5}, TREES: {}},
    ),
    "system metrics count seconds": (
        [(60, {CPU: 1}), (1, {TRAIN: 1})],
        {CPU: {60: 1}, TRAIN: {1: 1}},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_only_the_values_of_the_kept_weights_remain(name):
    rows, expected = CASES[name]
    curves = History(Row(1, step, 0.0, values) for step, values in rows).curves
    assert {k: {step: p.value for step, p in v.items()} for k, v in curves.items()} == expected
