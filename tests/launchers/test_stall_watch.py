"""Hung or slow: first by made-up pulses and a made-up clock, then by real processes."""

import sys
import time
from contextlib import ExitStack

import pytest
from filelock import FileLock

from tests.support.training import wait_for
from trainshed.runs.events import split_line
from trainshed.runs.pulse import EVERY_RANK, Pulse
from trainshed.supervisor.process import ProcessTree
from trainshed.supervisor.stalls import StallWatch

IDLE, SPINNING, COMPUTING = {}, {"work": 20}, {"work": 20, "moved": True}
DAY = 86_400


class Clock:
    def __init__(self, ranks="a"):
        self.watch, self.now, self.beats, self.ranks = StallWatch(180), 0, 0, ranks

    def step(self, phase):
        self.beats, self.phase = self.beats + 1, phase
        for rank in self.ranks:
            self.watch.note_pulse(Pulse(rank, phase, self.beats, moved=True))
        return self

    def wait(self, seconds, *states):
        """The seconds until a stall, or None. A rank without a state is silent."""
        for second in range(1, seconds + 1):
            self.now += 1
            for rank, state in zip(self.ranks, states, strict=False):
                self.watch.note_pulse(Pulse(rank, self.phase, self.beats, **state))
            if self.watch.is_stalled_at(self.now):
                return second
        return None


@pytest.mark.parametrize(
    ("phase", "state", "expected"),
    [
        ("training", IDLE, 181),
        ("validating", IDLE, 181),
        ("training", {"work": 0.5, "moved": True}, 360),  # it polls for something
        ("training", SPINNING, 541),
        ("starting", SPINNING, 541),
        ("training", COMPUTING, None),
        ("training", {"work": 20, "bulk": 20}, None),  # one call that waits for a busy child
        ("preparing", IDLE, 541),
        ("preparing", SPINNING, None),
        ("finishing", IDLE, 541),
        ("finishing", SPINNING, None),
    ],
)
def test_the_limit_goes_by_the_phase_and_by_what_the_rank_does(phase, state, expected):
    assert Clock().step(phase).wait(DAY // 10, state) == expected


def test_one_rank_at_work_keeps_all_alive_and_silence_does_not():
    clock = Clock("ab").step("training")
    assert clock.wait(DAY // 10, IDLE, COMPUTING) is None
    assert clock.wait(DAY) == 180


def test_the_limits_grow_with_the_longest_pause_of_the_fit_alone():
    for phase, state, expected in [("starting", IDLE, 4001), ("training", SPINNING, 4001)]:
        clock = Clock().step(phase)
        assert clock.wait(400, state) is None
        assert clock.step("training").wait(DAY, state) == expected
    clock = Clock().step("preparing")
    clock.wait(400, IDLE)
    assert clock.step("training").wait(DAY, IDLE) == 181


def test_a_suspended_machine_has_not_stalled():
    clock = Clock().step("training")
    clock.now += DAY
    assert clock.wait(100) is None


def test_no_time_passes_before_the_first_pulse_or_between_a_clusters_groups():
    clock = Clock()
    assert clock.wait(1000) is None
    clock.step("training").watch.note_pulse(Pulse(EVERY_RANK, "ended"))
    assert clock.wait(1000) is None


def test_each_stall_in_a_row_doubles_the_wait_until_a_new_checkpoint():
    clock, waits = Clock(), []
    for saved in (10, 10, 10, 20):
        clock.watch.note_checkpoint(saved)
        waits.append(clock.step("training").wait(DAY, IDLE))
        clock.watch.count_stall()
    assert waits == [181, 361, 721, 181]


def test_a_long_computation_is_mentioned_once():
    clock, said = Clock().step("training"), []
    for _ in range(3):
        clock.wait(500, COMPUTING)
        said.append(clock.watch.has_become_slow())
    assert said == [False, True, False]


RANK = """
import ctypes, hashlib, os, signal, subprocess, sys, threading, time
from filelock import FileLock
from trainshed.runs.pulse import beat
from trainshed.worker.monitor import start_pulse

def planted():
    {}

beat(sys.argv[1])
start_pulse()
planted()
"""
HUNG = {
    "deadlock": "lock = threading.Lock(); lock.acquire(); lock.acquire()",
    "deadlock with the GIL": "while True: ctypes.PyDLL(None).pause()",
    "spin": "while True: pass",
    "poll": "while not os.path.exists('/absent'): time.sleep(0.2)",
}
LIVE = {
    "one line in a loop": ("training", "for n in range(10**9): hashlib.sha256(bytes(10**7))"),
    "one call with the GIL": ("preparing", "sum(range(10**12))"),
    "a child at work": ("training", "subprocess.run(['sha256sum', '/dev/zero'])"),
    "a slow download": (
        "preparing",
        "while open(os.devnull, 'wb').write(bytes(3000)): time.sleep(0.5)",
    ),
    "another run's lock": ("preparing", "FileLock(sys.argv[2]).acquire()"),
}


@pytest.mark.service  # it takes half a minute of real time
def test_real_hangs_are_found_with_their_stacks_and_real_work_is_left_alone(tmp_path):
    """Those at work have the lowest priority, so they starve as on a loaded machine."""
    cases = {name: ("training", code) for name, code in HUNG.items()}
    cases |= {name: (phase, f"os.nice(19)\n    {code}") for name, (phase, code) in LIVE.items()}
    watches, stalled = {name: StallWatch(3) for name in cases}, {}
    with ExitStack() as stack:
        stack.enter_context(FileLock(lock := tmp_path / "lock"))
        trees = {}
        for name, (phase, code) in cases.items():
            trees[name] = ProcessTree(
                [sys.executable, "-c", RANK.format(code), phase, str(lock)], {}
            )
            stack.callback(trees[name].close)

        def is_settled():
            for name, watch in watches.items():
                lines = trees[name].read_lines(0)
                assert trees[name].exit_code is None, lines
                for _, pulse in map(split_line, lines):
                    watch.note_pulse(pulse)
                if watch.is_stalled_at(time.monotonic()):
                    stalled[name] = watch.stacks()[0]
            is_late = all(watches[name].since_step > 20 for name in LIVE)
            return is_late and all("in planted" in stalled.get(name, "") for name in HUNG)

        wait_for(is_settled)
    assert set(stalled) == set(HUNG)
