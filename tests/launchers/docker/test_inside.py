"""The container's main process tells a kill for memory from any other."""

import pytest

from trainshed.launchers.docker.inside import OUT_OF_MEMORY, relay
from trainshed.runs.events import MARK, split_line

LOST_PEER = MARK + '{"kind":"ended","state":"failed","exit_code":1,"error":"lost a peer"}'


@pytest.mark.parametrize("counter", ["memory.events", "memory/memory.oom_control"])
@pytest.mark.parametrize(
    ("kills", "ending", "code", "cause"),
    [
        (4, "kill -9 $$", 137, OUT_OF_MEMORY),
        (4, f"echo '{LOST_PEER}'; exit 1", 1, OUT_OF_MEMORY),
        (3, f"echo '{LOST_PEER}'; exit 1", 1, "lost a peer"),
        (3, "kill -9 $$", 137, None),
        (4, "exit 0", 0, None),  # a helper was killed, and the worker got over it
    ],
)
def test_the_first_cause(tmp_path, capfd, counter, kills, ending, code, cause):
    (tmp_path / "memory").mkdir()
    (tmp_path / counter).write_text("oom_kill_disable 0\noom_kill 3\n")
    script = f"echo hello; echo oom_kill {kills} > {tmp_path / counter}; {ending}"
    assert relay(["sh", "-c", script], tmp_path) == code
    lines = capfd.readouterr().out.split("\n")
    assert "hello" in lines
    assert next((event.error for _, event in map(split_line, lines) if event), None) == cause
