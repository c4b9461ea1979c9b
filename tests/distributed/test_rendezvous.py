"""What the agents keep in their store."""

import json
import pickle

import pytest
from torch.distributed import DistError, HashStore

from trainshed.distributed import rendezvous
from trainshed.distributed.rendezvous import Group, Rendezvous


def test_the_agents_keep_their_state_as_json():
    store, group = HashStore(), Group(number=3, processes={"a": 1, "b": 2})
    head, other = Rendezvous(store, "a"), Rendezvous(store, "b")
    assert other.group().number == 0
    head.publish(group)
    assert json.loads(store.get("group"))["number"] == 3
    assert other.group() == group

    store.set("group", pickle.dumps(group))
    with pytest.raises(DistError):
        other.group()


def test_a_node_is_alive_until_it_has_been_silent_for_the_timeout(monkeypatch):
    store, now = HashStore(), [0]
    monkeypatch.setattr(rendezvous.time, "monotonic", lambda: now[0])
    head, other = Rendezvous(store, "a"), Rendezvous(store, "b")
    for now[0], beats, alive in [(0, 0, ""), (5, 1, "b"), (14, 0, "b"), (15, 0, ""), (99, 1, "b")]:
        if beats:
            other.beat()
        assert head.alive(["b", "c"], timeout=10) == list(alive)


def test_a_request_to_join_is_for_one_group():
    store = HashStore()
    Rendezvous(store, "b").ask_to_join(2, processes=3)
    head = Rendezvous(store, "a")
    assert [head.joining(number, ["a", "b"]) for number in (2, 3)] == [{"b": 3}, {}]
