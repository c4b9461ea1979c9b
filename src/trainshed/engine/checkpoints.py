"""Checkpoints: finding the newest that is whole, when to write one, and how a stop is honoured."""

import io
import logging
import pickle
import signal
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lightning
import torch
import xxhash
from lightning.pytorch import Trainer, callbacks
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import nn

from trainshed.engine.epoch_loop import ResumableTrainer
from trainshed.engine.state import State
from trainshed.engine.task import Task
from trainshed.errors import RunError, UserError
from trainshed.files.atomic import write_atomically
from trainshed.runs.directory import RunDir
from trainshed.runs.events import Checkpointed
from trainshed.runs.stopping import STOP_SIGNALS, Stopped

logger = logging.getLogger(__name__)

Checkpoint = dict[str, Any]
LAST, PREVIOUS, BEST = "last.ckpt", "previous.ckpt", "best.ckpt"
LOG_COLUMNS = ("epoch", "train_loss", "val_loss", "lr")
SEAL = b"xxh3 "
SEAL_BYTES = len(SEAL) + 16


class Damaged(Exception):
    """A file that is not a whole checkpoint of plain tensors."""


def read(path: Path) -> Checkpoint:
    try:
        content = path.read_bytes()
        body, seal = content[:-SEAL_BYTES], content[-SEAL_BYTES:]
        if seal.startswith(SEAL) and seal != _seal(body):
            raise ValueError("its checksum is wrong")
        checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise Damaged("it holds Python objects, which are never loaded") from None
    except Exception as error:  # damage can surface as almost any error
        raise Damaged(str(error).partition("\n")[0][:120] or type(error).__name__) from None
    if not isinstance(checkpoint, dict) or "state_dict" not in checkpoint:
        raise Damaged("it holds no state_dict")
    return checkpoint


def newest(run: RunDir) -> Checkpoint | None:
    """The checkpoint to continue from; None if training has not begun."""
    problems = []
    for path in (run.checkpoints / LAST, run.checkpoints / PREVIOUS):
        try:
            checkpoint = read(path)
            if "trainshed" not in checkpoint:
                raise Damaged("it holds no training state")
        except Damaged as damage:
            problems.append(
                f"{path.name} is {f'damaged ({damage})' if path.exists() else 'missing'}"
            )
            continue
        if problems:
            step = checkpoint["trainshed"]["step"]
            logger.warning("%s. Falling back to %s, from step %d.", problems[0], path.name, step)
            if (last := run.checkpoints / LAST).exists():  # or it would become the fallback
                last.replace(last.with_suffix(".damaged"))
        return checkpoint
    if not run.has_begun():
        return None
    raise UserError(
        f"This run cannot be resumed: {' and '.join(problems)}. Restore checkpoints/, or start a "
        "new run; init_from can take the weights of best.ckpt."
    )


def file_to_start_from(source: Path) -> Path:
    """The checkpoint that `init_from` means."""
    if (first := RunDir(source).fold(0)).exists():
        raise UserError(f"init_from={source} has weights for each fold. Name one: {first.path}")
    candidates = [source / "checkpoints" / name for name in (BEST, LAST)]
    return next((path for path in candidates if path.exists()), source)


def seen_by(checkpoint: Checkpoint) -> list[Any] | None:
    return checkpoint.get("trainshed", checkpoint).get("seen") or None


def warm_start(module: nn.Module, source: Path) -> Checkpoint:
    """Take the weights of another run. A few may not fit, such as those of other symbols."""
    if (path := file_to_start_from(source)).is_dir():
        raise UserError(
            f"init_from={source} holds no checkpoint: that run trained no weights. "
            "Name a run that did, or a .ckpt file."
        )
    try:
        checkpoint = read(path)
    except Damaged as damage:
        raise UserError(f"init_from={source} is no run or checkpoint to use: {damage}.") from None
    ours, theirs = module.state_dict(), checkpoint["state_dict"]
    fitting = {k: v for k, v in theirs.items() if k in ours and v.shape == ours[k].shape}
    left = [name for name in ours if name not in fitting]
    named = ", ".join(left[:3]) + (", ..." if len(left) > 3 else "")
    if 2 * sum(v.numel() for v in fitting.values()) < sum(v.numel() for v in ours.values()):
        raise UserError(
            f"init_from={source} is another network: {len(left)} of {len(ours)} tensors do not "
            f"fit ({named}). Use that run's model and sizes, which are in its config.yaml."
        )
    module.load_state_dict(fitting, strict=False)
    logger.info("Starting from the weights in %s.", path)
    if left:
        logger.warning("%d tensors have other shapes there and start afresh: %s.", len(left), named)
    return checkpoint


class Checkpointing(callbacks.Checkpoint):
    """Runs after every other callback, so that it saves what they have done."""

    def __init__(self, task: Task) -> None:
        self.job, self.state = task.job, task.state
        self._saved_at, self._saved_step = time.monotonic(), task.state.step
        self._best_step_on_disk: int | None = None

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        # This replaces Lightning's handler, which starts a collective in the middle of a step.
        # Lightning puts the earlier handlers back when the fit ends.
        if threading.current_thread() is threading.main_thread():
            for signum in STOP_SIGNALS:
                signal.signal(signum, self.job.stop.at_next_step)
        if self.state.step == 0:
            self._save(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._stop_if_asked(trainer)
        every = self.job.config.checkpoint.every_steps
        if self._overdue() or self.state.step // every > self._saved_step // every:
            self._save(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._stop_if_asked(trainer)

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        self._save(trainer)

    def _overdue(self) -> bool:
        return time.monotonic() - self._saved_at >= 60 * self.job.config.checkpoint.every_minutes

    def _stop_if_asked(self, trainer: Trainer) -> None:
        if self.job.ranks.sum(self.job.stop.signum)[0]:  # one rank's request stops all
            self._save(trainer)
            raise Stopped(self.job.stop.signum or signal.SIGTERM)

    def _save(self, trainer: Trainer) -> None:
        self._saved_at, self._saved_step = time.monotonic(), self.state.step
        if self.job.ranks.is_head:
            assert isinstance(trainer, ResumableTrainer)
            trainer.save_from_head(self.job.run.checkpoints / LAST)
            self.job.emit(Checkpointed(self.state.step))
            self.write_derived_files()

    def write_derived_files(self) -> None:
        """best.ckpt and training_log.csv follow from last.ckpt, so a resume can mend them."""
        if self.state.best_weights and self.state.best_step != self._best_step_on_disk:
            _write_best(self.job.run, self.state)
            self._best_step_on_disk = self.state.best_step
        _write_training_log(self.job.run, self.state)


class RunCheckpointIO(TorchCheckpointIO):
    """Lightning resumes from what the head has read, since other ranks may not see the files."""

    def __init__(self, run: RunDir, resumed: Checkpoint | None) -> None:
        super().__init__()
        self.run, self.resumed = run, resumed

    def load_checkpoint(self, *_: Any, **__: Any) -> Any:
        return self.resumed

    def save_checkpoint(
        self, checkpoint: Checkpoint, path: Any, storage_options: Any = None
    ) -> None:
        if path == self.run.checkpoints / LAST:
            _require_loadable(checkpoint["callbacks"])
            _write_last(self.run, checkpoint)
        else:  # for a user's ModelCheckpoint
            super().save_checkpoint(checkpoint, path, storage_options)


def _write_last(run: RunDir, checkpoint: Checkpoint) -> None:
    moments = [s.values() for o in checkpoint["optimizer_states"] for s in o["state"].values()]
    if not all(map(_is_finite, [checkpoint["state_dict"].values(), *moments])):
        raise RunError(
            f"The weights overflowed by step {checkpoint['trainshed']['step']}, so no checkpoint "
            "was written; the earlier ones are intact. Start a new run with a lower lr."
        )
    content = _serialise(checkpoint)
    write_atomically(run.checkpoints / LAST, content, keep_old_as=run.checkpoints / PREVIOUS)


def _require_loadable(callback_states: dict[str, Any]) -> None:
    """Find out at once, and not at a resume, that a callback's state cannot be read back."""
    for name, state in callback_states.items():
        try:
            torch.load(io.BytesIO(_serialise(state)), weights_only=True)
        except (pickle.PickleError, TypeError, AttributeError):
            raise RunError(
                f"The state_dict of the callback {name} holds objects that a checkpoint cannot. "
                "Return only tensors, numbers, text, and lists and dicts of them."
            ) from None


def _write_best(run: RunDir, state: State) -> None:
    checkpoint = {
        "state_dict": state.best_weights,
        "epoch": state.best_epoch - 1,
        "global_step": state.best_step,
        "val_loss": state.best_loss,
        "seen": state.seen,
        "pytorch-lightning_version": lightning.__version__,
    }
    write_atomically(run.checkpoints / BEST, _serialise(checkpoint))


def _write_training_log(run: RunDir, state: State) -> None:
    rows = [
        ["" if row[c] is None else f"{row[c]:.9g}" for c in LOG_COLUMNS] for row in state.history
    ]
    write_atomically(run.training_log, "".join(",".join(r) + "\n" for r in [LOG_COLUMNS, *rows]))


def _serialise(value: Any) -> bytes:
    buffer = io.BytesIO()  # torch.save to a file turns a full disk into an obscure RuntimeError
    torch.save(value, buffer)
    # torch.load checks nothing, so a digest goes into the zip archive's empty comment.
    buffer.seek(-2, io.SEEK_END)
    buffer.write(SEAL_BYTES.to_bytes(2, "little"))
    with buffer.getbuffer() as body:  # no copy: a checkpoint is several times the weights
        seal = _seal(body)
    buffer.write(seal)
    return buffer.getvalue()


def _seal(body: bytes | memoryview) -> bytes:
    return SEAL + xxhash.xxh3_64_hexdigest(body).encode()


def _is_finite(values: Iterable[Any]) -> bool:
    return all(value.isfinite().all() for value in values if torch.is_tensor(value))
