"""`python -m trainshed.worker RUN_DIR`; or `--check`, `--pack` or `--measure`, which read JSON."""

import json
import logging
import os
import signal
import sys
from pathlib import Path

from trainshed.runs.processes import collect_seldom, die_with_supervisor, shield_forks


def main(words: list[str]) -> int:
    if len(words) != 1:
        sys.exit(__doc__)
    die_with_supervisor()
    shield_forks()
    # Outside a fit there is nothing to save and every write is atomic, so a signal just ends us.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    collect_seldom()

    # Only now, so that all of the above holds from the first moment.
    from trainshed.runs.directory import RunDir
    from trainshed.runs.events import emit_to_output
    from trainshed.runs.nodes import REGROUP, this_node
    from trainshed.runs.stopping import StopRequest
    from trainshed.worker.monitor import start_pulse
    from trainshed.worker.outcome import outcome_of
    from trainshed.worker.work import work

    if words[0] in ("--check", "--pack", "--measure"):
        ended = outcome_of(lambda: _answer(words[0], sys.stdin.read()), emit_to_output)
    else:
        start_pulse(node.name if (node := this_node()) else None)
        run = RunDir(Path(words[0]).absolute())
        ended = outcome_of(lambda: work(run, emit_to_output, StopRequest()), emit_to_output)
    if ended.exit_code == REGROUP:
        return REGROUP
    # torchrun kills the other ranks when one fails, and the head may still be saving.
    return 0 if ended.state == "stopped" and "LOCAL_RANK" in os.environ else ended.exit_code


def _answer(flag: str, text: str) -> None:
    from trainshed.config.schema import RunConfig
    from trainshed.config.validation import validate
    from trainshed.contract.source import Packing
    from trainshed.hardware.choice import Choice
    from trainshed.runs.events import Answered, emit_to_output
    from trainshed.runs.paths import cache_folder
    from trainshed.worker.checks import check_request, load_parts

    if flag == "--check":
        check_request(text)
        return
    request = json.loads(text)
    config = validate(RunConfig, request["config"])
    if flag == "--measure":
        from trainshed.worker.measuring import measure

        logging.getLogger("trainshed.engine").setLevel(logging.WARNING)  # each fit would narrate
        for measurement in measure(config, Choice(**request["hardware"])):
            emit_to_output(Answered(measurement.model_dump()))
    elif isinstance(source := load_parts(config).source, Packing):
        emit_to_output(Answered(str(source.pack(cache_folder()))))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
