"""Slurm's own commands. None of them needs the accounting database."""

import os
import subprocess
from typing import NamedTuple

from trainshed.errors import UserError
from trainshed.launchers.remote.job import Unreachable

SECONDS = 60
NO_ANSWER = ("Unable to contact", "Socket timed out", "Connection refused", "Zero Bytes")
FILTERS = ("SQUEUE_", "SCANCEL_", "SINFO_")  # a user's own defaults could hide our job
ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
)


class Entry(NamedTuple):
    id: str
    state: str
    reason: str


def call(*words: str, given: str = "") -> str:
    try:
        done = subprocess.run(
            words,
            input=given,
            env={name: text for name, text in os.environ.items() if not name.startswith(FILTERS)},
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=SECONDS,
            start_new_session=True,  # Ctrl-C must not cut a submission in half
            check=False,
        )
    except FileNotFoundError:
        raise Unreachable(
            f"There is no {words[0]} here. launcher=slurm is for a login node of the cluster."
        ) from None
    except subprocess.TimeoutExpired:
        raise Unreachable(f"Slurm does not answer: {words[0]} took over {SECONDS} s.") from None
    if done.returncode:
        reason = " ".join(done.stderr.split()).rstrip(".")
        if words[0] != "sbatch" or any(sign in reason for sign in NO_ANSWER):
            raise Unreachable(f"Slurm does not answer: {reason}.")
        raise UserError(
            f"Slurm refused the job: {reason}. Check launcher.partition, .account, .time, .memory "
            "and the hardware profile against `sinfo`; dry_run=true shows what is asked for."
        )
    return done.stdout


def find(name: str) -> Entry | None:
    """By its name, which is known before the submission and, unlike an id, is never reused."""
    lines = call("squeue", "-h", "--all", "--states=all", f"--name={name}", "--format=%i|%T|%r")
    return Entry(*lines.splitlines()[0].split("|", 2)) if lines.strip() else None
