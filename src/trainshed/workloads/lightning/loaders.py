"""A training loader that continues within an epoch, where Lightning would start it again.

It notes the random states from which an epoch's order was drawn. A resumed run draws the same
order from them, and passes over the batches that are done.
"""

import copy
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from trainshed.runs.pulse import beat
from trainshed.workloads.lightning import randomness
from trainshed.workloads.lightning.randomness import States


@dataclass
class Pass:
    """How far one pass over a loader has come."""

    taken: int = 0
    # The global and the loader's own states. Workers draw the order as the iterator is made, and
    # a loader without them as the first batch is fetched.
    at_iter: list[States] = field(default_factory=list)
    at_first: list[States] = field(default_factory=list)
    loader_state: Any = None  # of a loader that has `state_dict`


class Cursor:
    def __init__(self, loader: Any, before_fetch: Callable[[], None], *, skips: bool) -> None:
        self.given, self._before_fetch = loader, before_fetch
        self.loader = _skipping_indices(loader) if skips else loader
        self.current = Pass()
        self.resume: tuple[Pass, Callable[[], None]] | None = None  # and what follows the skipping
        self.is_read_ahead = False  # Lightning stays one batch ahead of a loader without a length
        self._is_stateful = hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")

    def position(self) -> Pass:
        """After the last batch that was trained on."""
        now = self.current
        if self.is_read_ahead:
            return Pass(max(0, now.taken - 1), now.at_iter, now.at_first, now.loader_state)
        state = self.loader.state_dict() if self._is_stateful else None
        return Pass(now.taken, now.at_iter, now.at_first, state)

    def batches(self) -> Iterator[Any]:
        if self.resume:
            (self.current, arrive), self.resume = self.resume, None
            return self._fetched(self._rest(self.current, arrive))
        self.current = Pass(at_iter=self._states())
        return self._fetched(iter(self.loader))

    def _fetched(self, batches: Iterator[Any]) -> Iterator[Any]:
        now, end = self.current, object()
        while True:
            self._before_fetch()
            now.at_first = now.at_first or self._states()
            if self._is_stateful and self.is_read_ahead and now.taken:
                now.loader_state = self.loader.state_dict()
            if (batch := next(batches, end)) is end:
                return
            now.taken += 1
            yield batch

    def _rest(self, done: Pass, arrive: Callable[[], None]) -> Iterator[Any]:
        def skip(batches: Iterator[Any]) -> None:
            if not getattr(self.loader, "num_workers", 0):
                self._set_states(done.at_first)
            for _ in islice(batches, done.taken):
                beat("starting")
            arrive()

        self._set_states(done.at_iter)
        if done.loader_state is not None:
            self.loader.load_state_dict(done.loader_state)
            batches = iter(self.loader)
            arrive()
        elif isinstance(sampler := getattr(self.loader, "batch_sampler", None), _Skipping):
            sampler.skip = skip
            batches = iter(self.loader)
        else:
            skip(batches := iter(self.loader))
        return batches

    def _states(self) -> list[States]:
        return [randomness.global_states(), randomness.own_states(self.loader)]

    def _set_states(self, states: list[States]) -> None:
        randomness.set_global_states(states[0])
        randomness.set_own_states(self.loader, states[1])


def _skipping_indices(loader: Any) -> Any:
    """The loader, such that batches need not be loaded to be passed over, if it allows that."""
    if not (isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__):
        return loader
    if loader.batch_sampler is None or isinstance(loader.dataset, IterableDataset):
        return loader
    loader = copy.copy(loader)
    vars(loader)["batch_sampler"] = _Skipping(loader.batch_sampler)  # it refuses plain assignment
    return loader


@dataclass
class _Skipping:
    batch_sampler: Any
    skip: Callable[[Iterator[Any]], None] | None = None  # for the next pass alone

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[list[int]]:
        return self._after_skipping(iter(self.batch_sampler))  # which may draw its order at once

    def _after_skipping(self, batches: Iterator[list[int]]) -> Iterator[list[int]]:
        skip, self.skip = self.skip, None
        if skip:
            skip(batches)
        yield from batches

    def __getattr__(self, name: str) -> Any:
        return getattr(self.batch_sampler, name)  # Lightning tells its `sampler` the epoch


class ResumableLoader:
    """What Lightning iterates over. Every attribute is the loader's own."""

    _cursor: Cursor

    def __init__(self, cursor: Cursor) -> None:
        vars(self)["_cursor"] = cursor

    def __iter__(self) -> Iterator[Any]:
        """The user's own look at a batch is no part of the epoch."""
        caller = inspect.currentframe().f_back  # type: ignore[union-attr]
        is_lightnings = caller and caller.f_globals["__name__"].endswith(".combined_loader")
        return self._cursor.batches() if is_lightnings else iter(self._cursor.given)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._cursor.loader)  # for the user's `isinstance`

    def __len__(self) -> int:
        return len(self._cursor.loader)  # Lightning takes its TypeError for "no length"

    def __getattr__(self, name: str) -> Any:
        if name == "_cursor":  # it is being copied
            raise AttributeError(name)
        return getattr(self._cursor.loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._cursor.loader, name, value)


def unwrapped(loader: Any) -> Any:
    """Lightning puts the wrappers into a CombinedLoader, which the user may give it again."""
    return loader._cursor.given if type(loader) is ResumableLoader else loader
