"""What a sweep's folder adds to its trials in MLflow, and the parent run that stands for it."""

import hashlib
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from mlflow import MlflowClient
from mlflow.entities import Metric, Run

from trainshed.runs.directory import RunDir
from trainshed.runs.status import Status
from trainshed.runs.sweep_record import SWEEP_FILE
from trainshed.tracking import facts
from trainshed.tracking.earlier import PRUNED, sweep_wrote
from trainshed.tracking.tags import send_tags

FILES = ("leaderboard.csv", "report.html")
DIGEST_TAG = "trainshed.digest"


@dataclass(frozen=True)
class Sweep:
    folder: Path
    record: dict[str, Any]  # see sweeps/record.py

    @classmethod
    def of(cls, run: RunDir, status: Status) -> Self | None:
        file = run.path.parent / SWEEP_FILE
        if status.parent is None or not file.is_file():
            return None
        record = json.loads(file.read_bytes())
        return cls(file.parent, record) if record["id"] == status.parent.id else None

    def _trial(self, folder: str | None) -> dict[str, Any]:
        return next((t for t in self.record.get("trials", []) if t["folder"] == folder), {})

    def params_of(self, run: RunDir) -> dict[str, str]:
        """Swept keys such as `experiment` or a callback's, which a plain run has no param for."""
        return facts.as_text(self._trial(run.path.name).get("values", {}))

    def tags_of(self, run: RunDir, status: Status) -> dict[str, str]:
        if self._trial(run.path.name).get("pruned") and status.state in ("stopped", "lost"):
            name = f"pruned: {status.name}"[:250]  # the list's icon is that of a failure
            return {"state": "pruned", "mlflow.runName": name, "mlflow.note.content": PRUNED}
        return {}

    @property
    def state(self) -> str:
        state = self.record.get("state", "finished")
        return "lost" if state == "running" and not RunDir(self.folder).is_live() else state

    def send(self, client: MlflowClient, parent: Run) -> None:
        if parent.info.lifecycle_stage != "active":
            return
        self._send_facts(client, parent)
        if (state := facts.STATES[self.state]) == "RUNNING":
            if parent.info.status != state:
                client.update_run(parent.info.run_id, state)
            return
        ended = int((self.folder / SWEEP_FILE).stat().st_mtime * 1000)
        if (parent.info.status, parent.info.end_time) != (state, ended):
            self._send_objective(client, parent, ended)
            client.set_terminated(parent.info.run_id, state, ended)
        self._send_files(client, parent)

    def _send_facts(self, client: MlflowClient, parent: Run) -> None:
        winner = self._trial(self.record.get("winner"))
        wanted = facts.as_text(
            {
                "mlflow.runName": self.record["name"],
                "mlflow.source.name": "trainshed",
                "mlflow.note.content": facts.literal(self.record.get("verdict")),
                "state": self.state,
                "swept": " ".join(self.record.get("keys", [])),
                "trials": len(self.record.get("trials", [])),
                "winner": winner.get("name", ""),
            }
        )
        was_ours = partial(sweep_wrote, client, parent.info.run_id)
        send_tags(client, parent, wanted, self.record["name"], was_ours)

    def _send_objective(self, client: MlflowClient, parent: Run, when: int) -> None:
        """Not as `objective`: the parent would stand among its trials in every ranking."""
        if (winner := self.record.get("winner")) and (
            result := RunDir(self.folder / winner).result()
        ):
            best = Metric("winner/objective", result["objective"], when, len(self.record["trials"]))
            client.log_batch(parent.info.run_id, metrics=[best])

    def _send_files(self, client: MlflowClient, parent: Run) -> None:
        files = [self.folder / name for name in FILES if (self.folder / name).is_file()]
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
        if files and parent.data.tags.get(DIGEST_TAG) != digest:
            for file in files:
                client.log_artifact(parent.info.run_id, str(file))
            client.set_tag(parent.info.run_id, DIGEST_TAG, digest)
