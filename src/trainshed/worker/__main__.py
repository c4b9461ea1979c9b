"""`python -m trainshed.worker RUN_DIR`, or `--check` with a request on standard input."""

import os
import signal
import sys
from pathlib import Path

from trainshed.runs.collector import collect_seldom
from trainshed.runs.lifeline import die_with_supervisor


def main(words: list[str]) -> int:
    if len(words) != 1:
        sys.exit(__doc__)
    die_with_supervisor()
    # Outside a fit there is nothing to save and every write is atomic, so a signal just ends us.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    collect_seldom()

    # Only now, so that all of the above holds from the first moment.
    from trainshed.runs.directory import RunDir
    from trainshed.runs.events import emit_to_output
    from trainshed.runs.nodes import REGROUP
    from trainshed.runs.stopping import StopRequest
    from trainshed.worker.checks import check_request
    from trainshed.worker.outcome import outcome_of
    from trainshed.worker.sampler import start_pulse
    from trainshed.worker.work import work

    if words == ["--check"]:
        ended = outcome_of(lambda: check_request(sys.stdin.read()), emit_to_output)
    else:
        start_pulse()
        run = RunDir(Path(words[0]).absolute())
        ended = outcome_of(lambda: work(run, emit_to_output, StopRequest()), emit_to_output)
    if ended.exit_code == REGROUP:
        return REGROUP
    # torchrun kills the other ranks when one fails, and the head may still be saving.
    return 0 if ended.state == "stopped" and "LOCAL_RANK" in os.environ else ended.exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
