"""The states of random generators, as plain values that a checkpoint can hold.

The engine derives them from the step. A user's module must draw what it would under a plain
Trainer, so here they are saved and restored.
"""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

States = list[Any]
_KINDS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)
_PARTS = ("sampler", "batch_sampler", "dataset")


def global_states() -> States:
    states = [random.getstate(), _plain(np.random.get_state(legacy=False)), torch.get_rng_state()]
    return [*states, torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else states


def set_global_states(states: States) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])
    if len(states) > 3 and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(states[3])


def own_states(owner: object) -> States:
    """Of the generators that a loader, its samplers and its dataset hold as attributes."""
    return [_state_of(each) for each in _generators(owner)]


def set_own_states(owner: object, states: States) -> None:
    generators = list(_generators(owner))
    if len(generators) != len(states):  # on other ranks, a loader has another sampler
        return
    for generator, state in zip(generators, states, strict=True):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = state
        elif isinstance(generator, random.Random):
            generator.setstate(state)
        else:
            generator.set_state(state)


def _generators(owner: object) -> Iterator[Any]:
    for name, value in getattr(owner, "__dict__", {}).items():
        if isinstance(value, _KINDS) and not isinstance(value, random.SystemRandom):
            yield value
        elif name in _PARTS and value is not owner:
            yield from _generators(value)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return _plain(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return _plain(generator.get_state(legacy=False))
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state
