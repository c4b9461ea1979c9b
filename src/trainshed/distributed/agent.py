"""`python -m trainshed.distributed.agent RUN_DIR`: the elastic agent of one node of a cluster.

It differs from the torchrun command where that would lose a run. Only the head ends the job;
torchrun lets any agent that fails close the rendezvous for all. A silent node is dropped when its
heartbeat stops, not when an exchange times out. A node that was cut off comes back. And a worker's
own failure is not retried.
"""

import logging
import math
import os
import signal
import socket
import sys
import time
import uuid
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

from torch.distributed import DistError, Store, TCPStore  # type: ignore[attr-defined]
from torch.distributed.elastic.agent.server.api import (
    RunResult,
    WorkerGroup,
    WorkerSpec,
    WorkerState,
)
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.rendezvous import RendezvousError
from torch.distributed.elastic.rendezvous.dynamic_rendezvous import (
    DynamicRendezvousHandler,
    RendezvousTimeout,
)

from trainshed.distributed.relay import Relay
from trainshed.distributed.rendezvous import JsonBackend
from trainshed.distributed.stores import GROUP, serve
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Ended, Said, emit_to_output
from trainshed.runs.lifeline import die_with_supervisor
from trainshed.runs.nodes import REGROUP, Meeting, Node, this_node
from trainshed.runs.pulse import RESTART_SIGNAL
from trainshed.runs.stopping import STOP_SIGNALS

HEARTBEATS = 6  # in each timeout
LAST_CALL = timedelta(seconds=5)  # for the other survivors to join a new group
FIRST_CALL_SECONDS = 120  # for all the nodes to start
CUT_OFF_SECONDS = 3600  # then a node stops trying to reach the head
STEADY_SECONDS = 600  # without a fault, after which the earlier ones no longer count
MOST_CRASHES = 3
MOST_GROUPS_IN_VAIN = 10
STOPPED = Ended("stopped", 128 + signal.SIGTERM)


class Over(BaseException):
    """This node's part has ended. Without `ended`, a worker has said how."""

    def __init__(self, ended: Ended | None = None) -> None:
        self.ended = ended


class Agent(LocalElasticAgent):
    def __init__(self, run: RunDir, node: Node, meeting: Meeting, store: TCPStore) -> None:
        self.node, self.meeting, self._run = node, meeting, run
        self.handler = DynamicRendezvousHandler.from_backend(
            "trainshed",
            store,
            JsonBackend(store, "trainshed"),
            min_nodes=1,
            max_nodes=len(meeting.names),
            local_addr=node.address,
            timeout=RendezvousTimeout(last_call=LAST_CALL),
            keep_alive_interval=meeting.timeout / HEARTBEATS,  # type: ignore[arg-type]
            keep_alive_max_attempt=HEARTBEATS,
        )
        spec = WorkerSpec(
            role="worker",
            local_world_size=node.processes,
            rdzv_handler=self.handler,
            entrypoint=sys.executable,
            args=("-P", "-m", "trainshed.worker", str(run.path)),
            max_restarts=sys.maxsize,
            monitor_interval=0.2,
        )
        super().__init__(spec, DefaultLogsSpecs(os.devnull))
        self._training = self._stopping = False
        self._relay: Relay | None = None
        self._stalled = False
        self._crashes = self._in_vain = 0
        self._saved_step: int | None = None
        self._crashed_at = 0.0

    def stop(self, *_: object) -> None:
        """The signal handler. The workers agree on a step, save and exit."""
        self._stopping = True
        if not (self._training and self._pcontext):
            raise Over(STOPPED)
        for pid in self._pcontext.pids().values():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    def note_stall(self, *_: object) -> None:
        """The handler of the signal by which the head's supervisor asks for new workers."""
        self._stalled = True

    def _start_workers(self, worker_group: WorkerGroup) -> dict[int, Any]:
        # The group's store is new with each group, and the first agent to get here names it.
        store = cast(Store, worker_group.store)
        os.environ[GROUP] = store.compare_set("name", "", uuid.uuid4().hex).decode()
        self._relay, self._stalled = Relay(store, head=self.node.head), False
        return super()._start_workers(worker_group)

    def _close_relay(self) -> None:
        if self._relay:
            self._relay.close()
        self._relay = None

    def _monitor_workers(self, worker_group: WorkerGroup) -> RunResult:
        result = super()._monitor_workers(worker_group)
        self._training = result.state == WorkerState.HEALTHY
        assert self._relay
        self._relay.carry()
        if self._stalled:
            self._relay.declare_stall()
        if self._training and (self._relay.is_stalled() or self._lost_a_node(worker_group)):
            self._shutdown(signal.SIGKILL)  # they wait in an exchange, and hear no other signal
            self._training, result = False, RunResult(WorkerState.FAILED)
        if self._stopping and not self._training:
            raise Over(STOPPED)
        if result.state == WorkerState.FAILED:
            self._judge({failure.exitcode for failure in result.failures.values()})
        elif result.state == WorkerState.SUCCEEDED:
            if self.node.head:
                raise Over
            # The head still evaluates, and would take a missing heartbeat for a loss.
            lost = self._lost_a_node(worker_group)
            return RunResult(WorkerState.FAILED if lost else WorkerState.HEALTHY)
        return result

    def _lost_a_node(self, worker_group: WorkerGroup) -> bool:
        present = self.handler._state_holder.state.participants
        return self.handler._this_node not in present or (
            len(present) != worker_group.group_world_size
        )

    def _judge(self, codes: set[int]) -> None:
        """Raise unless another start may help."""
        if codes & {1, 2}:
            raise Over
        if codes and not codes & {REGROUP, -signal.SIGTERM}:
            soon = time.monotonic() - self._crashed_at < STEADY_SECONDS
            self._crashes, self._crashed_at = soon * self._crashes + 1, time.monotonic()
            if self._crashes >= MOST_CRASHES:
                raise _failed(
                    f"The worker on {self.node.name} was killed {self._crashes} times (exit code "
                    f"{min(codes)}), perhaps for want of memory."
                )
        if self.node.head:
            self._count_group()
            emit_to_output(Said("The nodes regroup, and go on from the last checkpoint."))

    def _count_group(self) -> None:
        step = self._run.status().checkpoint_step
        self._in_vain = self._in_vain + 1 if step == self._saved_step else 0
        self._saved_step = step
        if self._in_vain >= MOST_GROUPS_IN_VAIN:
            raise _failed(
                f"The nodes regrouped {self._in_vain} times without reaching a checkpoint. Every "
                "node must reach every other on any TCP port; or leave the unsteady one out."
            )

    def _stop_workers(self, worker_group: WorkerGroup) -> None:
        """For a node that wants to join, the others first finish their round and save."""
        self._close_relay()
        if self._training and self.node.head:
            emit_to_output(Said("A node is joining. The others save, and go on with it."))
        self._shutdown(timeout=math.ceil(self.meeting.grace))
        self._training = False
        if self._stopping:
            raise Over(STOPPED)

    def work(self) -> None:
        for signum in STOP_SIGNALS:
            signal.signal(signum, self.stop)
        signal.signal(RESTART_SIGNAL, self.note_stall)
        try:
            self._invoke_run()
        finally:
            self._training = False
            self._shutdown(signal.SIGKILL)
            self._close_relay()
            self.handler._stop_heartbeats()


def _failed(error: str) -> Over:
    return Over(Ended("failed", 1, error))


def lead(run: RunDir, node: Node, meeting: Meeting) -> None:
    store = serve(node.address, meeting.port, timedelta(seconds=meeting.timeout))
    deadline = time.monotonic() + FIRST_CALL_SECONDS
    while late := [n for n in meeting.names if n != node.name and not store.check([f"here/{n}"])]:
        if time.monotonic() > deadline:
            where = f"{meeting.address}:{meeting.port}"
            text = f"Starting without {', '.join(late)}, which did not reach the head at {where}."
            emit_to_output(Said(text, warning=True))
            break
        time.sleep(0.2)
    store.set("open", "")
    in_vain = 0
    while in_vain < MOST_GROUPS_IN_VAIN:
        began = time.monotonic()
        with suppress(DistError, RendezvousError):  # a node vanished as the group was forming
            Agent(run, node, meeting, store).work()
        in_vain = in_vain + 1 if time.monotonic() - began < STEADY_SECONDS else 0
    raise _failed("The nodes cannot form a group: some keep vanishing as it forms.")


def follow(run: RunDir, node: Node, meeting: Meeting) -> None:
    has_met = False
    while True:
        _await_head(meeting, has_met)
        has_met = True
        with suppress(DistError, RendezvousError):
            timeout = timedelta(seconds=meeting.timeout)
            store = TCPStore(meeting.address, meeting.port, timeout=timeout)
            store.set(f"here/{node.name}", "")
            while not store.check(["open"]):
                time.sleep(0.2)
            Agent(run, node, meeting, store).work()


def _await_head(meeting: Meeting, has_met: bool) -> None:
    """A refusal means that the head's agent has ended. Silence means that the link is cut."""
    began = time.monotonic()
    while time.monotonic() - began < CUT_OFF_SECONDS:
        try:
            socket.create_connection((meeting.address, meeting.port), timeout=5).close()
            return
        except ConnectionRefusedError:
            if has_met:
                raise Over(Ended("finished", 0)) from None
            if time.monotonic() - began > FIRST_CALL_SECONDS:
                break  # a follower starts it again, if the head is only slow to start
        except OSError:
            pass
        time.sleep(1)
    raise Over(STOPPED)


def main(run: RunDir) -> int:
    node = this_node()
    assert node and node.meeting
    if node.head:
        die_with_supervisor()
    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"  # or no node can join a second time
    os.environ["TORCHELASTIC_SIGNALS_TO_HANDLE"] = "SIGQUIT"  # the others are ours
    try:
        (lead if node.head else follow)(run, node, node.meeting)
    except Over as over:
        if over.ended:
            emit_to_output(over.ended)
            return over.ended.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main(RunDir(Path(sys.argv[1]).absolute())))
