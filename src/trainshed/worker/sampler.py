"""A thread in each rank that tells monitor.py where the main thread is."""

import faulthandler
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from types import FrameType

from trainshed.runs.nodes import this_node
from trainshed.runs.pulse import PULSE_SECONDS, heartbeat
from trainshed.worker import monitor
from trainshed.worker.monitor import DUMP_SIGNAL, Sample

PULSES = "TRAINSHED_PULSES"  # a pipe to write pulses to, in place of the output
EXCHANGES = {"trainshed.engine.ranks", "torch.distributed.distributed_c10d"}
# Reading a frame's variables keeps their values alive, so only a frame that stands still is read.
SAMPLES_BEFORE_VARIABLES = 3


def start_pulse() -> None:
    """Call it on the main thread."""
    read_end, write_end = os.pipe()
    faulthandler.register(DUMP_SIGNAL, write_end, all_threads=False)
    output = os.open(os.environ[PULSES], os.O_WRONLY) if PULSES in os.environ else os.dup(1)
    node = this_node()
    name = f"rank {os.environ.get('LOCAL_RANK', 0)}" + (f" on {node.name}" if node else "")

    def start_monitor() -> subprocess.Popen[bytes]:
        own = [name, str(os.getpid()), str(threading.get_native_id())]
        command = [sys.executable, "-P", "-m", monitor.__name__, *own]
        return subprocess.Popen(command, stdin=read_end, stdout=output)

    def send(sample: Sample) -> None:
        os.write(write_end, json.dumps(asdict(sample)).encode() + b"\n")

    def report() -> None:
        try:
            process = start_monitor()
        finally:
            has_started.set()
        for sample in samples(threading.main_thread()):
            if process.poll() is not None:  # its silence would pass for a hang
                with suppress(OSError):
                    process = start_monitor()
            send(sample)
            time.sleep(PULSE_SECONDS)

    heartbeat.flush = lambda: send(Sample(heartbeat.phase, heartbeat.beats))
    heartbeat.flush()
    has_started = threading.Event()
    threading.Thread(target=report, name="pulse", daemon=True).start()
    has_started.wait()  # or a call that holds the GIL could come first


def samples(main: threading.Thread) -> Iterator[Sample]:
    before: tuple[int, str] | None = None
    unchanged, variables = 0, None
    while True:
        beats, phase, frames = heartbeat.beats, heartbeat.phase, _frames(main)
        stack = _describe(frames)
        unchanged = unchanged + 1 if (beats, stack) == before else 0
        before, earlier = (beats, stack), variables
        variables = _fingerprint(frames) if unchanged >= SAMPLES_BEFORE_VARIABLES else None
        modules = [str(frame.f_globals.get("__name__")) for frame in frames]
        del frames
        yield Sample(
            phase=phase,
            beats=beats,
            moved=variables is None or variables != earlier,
            awaits_lock=any(name.partition(".")[0] == "filelock" for name in modules),
            exchanged=_bytes_sent() if unchanged and set(modules) & EXCHANGES else None,
            stack=stack + _other_threads(main),
        )


def _bytes_sent() -> int:
    from trainshed.engine.traffic import bytes_sent  # the engine is loaded by now

    return bytes_sent()


def _frames(thread: threading.Thread) -> list[FrameType]:
    """The innermost first."""
    frames, frame = [], sys._current_frames().get(thread.ident or 0)
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def _describe(frames: list[FrameType]) -> str:
    """As faulthandler does: without source lines, which may hold a secret."""
    return "".join(
        f'  File "{each.f_code.co_filename}", line {each.f_lineno} in {each.f_code.co_name}\n'
        for each in frames
    )


def _other_threads(main: threading.Thread) -> str:
    others = (t for t in threading.enumerate() if t not in (main, threading.current_thread()))
    stacks = {thread.name: _describe(_frames(thread)[:5]) for thread in others}
    return "".join(f"Thread {name}:\n{s}" for name, s in stacks.items() if "lifeline.py" not in s)


def _fingerprint(frames: list[FrameType]) -> int:
    """A loop that spends all its time on one line still changes its variables."""
    values = [value for frame in frames for value in list(frame.f_locals.values())]
    return hash(tuple(value if type(value) in (int, float) else id(value) for value in values))
