"""The agents' shared state, kept in the store as JSON.

torch's own backend keeps a pickle there, so whoever could reach the store could run code on every
node. Here the only pickles are those that this process has just made.
"""

import pickle
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ValidationError
from torch.distributed.elastic.rendezvous import RendezvousStateError
from torch.distributed.elastic.rendezvous.c10d_rendezvous_backend import C10dRendezvousBackend
from torch.distributed.elastic.rendezvous.dynamic_rendezvous import _NodeDesc, _RendezvousState


class SharedState(BaseModel):
    """torch's `_RendezvousState`. Its dicts are lists of pairs, since their keys are no text."""

    round: int
    complete: bool
    deadline: datetime | None
    closed: bool
    participants: list[tuple[_NodeDesc, int]]
    wait_list: list[_NodeDesc]
    redundancy_list: list[_NodeDesc]
    last_heartbeats: list[tuple[_NodeDesc, datetime]]


class JsonBackend(C10dRendezvousBackend):
    def get_state(self) -> tuple[bytes, Any] | None:
        stored = super().get_state()
        return stored and (_to_pickle(stored[0]), stored[1])

    def set_state(self, state: bytes, token: Any = None) -> tuple[bytes, Any, bool] | None:
        stored = super().set_state(_to_json(state), token)
        return stored and (_to_pickle(stored[0]), stored[1], stored[2])


def _to_json(own: bytes) -> bytes:
    fields = vars(pickle.loads(own))
    plain = {k: list(v.items()) if isinstance(v, dict) else v for k, v in fields.items()}
    return SharedState(**plain).model_dump_json().encode()


def _to_pickle(text: bytes) -> bytes:
    try:
        shared = SharedState.model_validate_json(text)
    except ValidationError as error:
        raise RendezvousStateError("The store holds something that no agent wrote.") from error
    state = _RendezvousState()
    for name, value in shared:
        empty = getattr(state, name)
        setattr(state, name, type(empty)(value) if isinstance(empty, dict | set) else value)
    return pickle.dumps(state)
