"""Which run in the store stands for a run directory. It is created the first time."""

import hashlib
from itertools import takewhile

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType

from trainshed.runs.directory import RunDir
from trainshed.runs.status import Parent, Status
from trainshed.tracking.client import ID_TAG, ensure_experiment, find_by_id, run_or_none
from trainshed.tracking.cursor import Cursor, folder_of
from trainshed.tracking.store import one_at_a_time

PARENT_TAG, ATTEMPTS_TAG = "mlflow.parentRunId", "trainshed.attempts"
_MOST_ATTEMPTS = 700  # that fit in a tag


def find_or_create(
    client: MlflowClient, run: RunDir, status: Status, *, resend: bool
) -> tuple[Run | None, Cursor]:
    """No run is returned for one that a person has deleted and MLflow has since collected."""
    cursor = Cursor.load(run)
    mirrored = run_or_none(client, cursor.run_id)
    if not mirrored and cursor.since and not resend and _is_as_old_as(client, cursor.since):
        return None, cursor
    if not mirrored:
        mirrored, cursor = _ensure(client, run, status, status.id), Cursor()
    # A copy on another machine cannot be told from a move until both have trained on.
    own = attempts_of(run)
    while (shared := _shared(own, mirrored)) < min(len(own), len(_attempts_in(mirrored))):
        branch = hashlib.sha256(f"{status.id} {own[: shared + 1]}".encode()).hexdigest()[:32]
        mirrored, cursor = _ensure(client, run, status, branch), Cursor()
        if _shared(own, mirrored) <= shared:
            break
    if not cursor.run_id:
        cursor.run_id = mirrored.info.run_id
        cursor.since = client.get_experiment(mirrored.info.experiment_id).creation_time
        cursor.folder = folder_of(run)
        cursor.save(run)
    return mirrored, cursor


def _is_as_old_as(client: MlflowClient, since: int) -> bool:
    """A store that has replaced the one which had the run is newer than anything in that one."""
    oldest = client.search_experiments(ViewType.ALL, 1, order_by=["creation_time ASC"])
    return bool(oldest) and (oldest[0].creation_time or 0) <= since


def _ensure(client: MlflowClient, run: RunDir, status: Status, identifier: str) -> Run:
    known = run_or_none(client, status.mlflow_run_id)  # even if its experiment has been renamed
    if known and known.data.tags.get(ID_TAG) == identifier:
        return known
    began = int(status.created.timestamp() * 1000)

    def ensure(experiment: str, identifier: str, name: str, tags: dict[str, str]) -> Run:
        found = find_by_id(client, experiment, identifier)
        return found or client.create_run(experiment, began, tags | {ID_TAG: identifier}, name)

    with one_at_a_time():
        tags, parent = {}, status.parent
        above = _known_parent(client, run, parent) if parent else None
        name = run.config().mlflow.experiment
        experiment = above.info.experiment_id if above else ensure_experiment(client, name)
        if parent:
            tags[PARENT_TAG] = (above or ensure(experiment, parent.id, parent.name, {})).info.run_id
        mirrored = ensure(experiment, identifier, status.name, tags)
        is_active = mirrored.info.lifecycle_stage == "active"
        if tags and is_active and PARENT_TAG not in mirrored.data.tags:  # its own fold created it
            client.set_tag(mirrored.info.run_id, PARENT_TAG, tags[PARENT_TAG])
    return mirrored


def _known_parent(client: MlflowClient, run: RunDir, parent: Parent) -> Run | None:
    """Through another trial or fold, since their experiment may have been renamed."""
    name = run.config().mlflow.experiment
    for other in map(RunDir, sorted(run.path.parent.glob("*/"))):
        if (sibling := run_or_none(client, Cursor.load(other).run_id)) and other != run:
            above = run_or_none(client, sibling.data.tags.get(PARENT_TAG))
            if not above or above.data.tags.get(ID_TAG) != parent.id:
                return None
            is_open = client.get_experiment(above.info.experiment_id).lifecycle_stage == "active"
            return above if is_open and other.config().mlflow.experiment == name else None
    return None


def attempts_of(run: RunDir) -> list[str]:
    starts = (str(each.started.timestamp()) for each in run.provenance().attempts[:_MOST_ATTEMPTS])
    return [hashlib.sha256(start.encode()).hexdigest()[:6] for start in starts]


def _attempts_in(mirrored: Run) -> list[str]:
    return mirrored.data.tags.get(ATTEMPTS_TAG, "").split()


def _shared(own: list[str], mirrored: Run) -> int:
    pairs = zip(own, _attempts_in(mirrored), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def is_outdated(run: RunDir, mirrored: Run) -> bool:
    """Whether the store has later attempts, from a folder that this one is an old copy of."""
    return 0 < len(attempts_of(run)) < len(_attempts_in(mirrored))


def note_attempts(client: MlflowClient, run: RunDir, mirrored: Run, trained: int) -> None:
    """Only those that have trained: any other may still be refused, and taken off the record."""
    if len(own := attempts_of(run)[:trained]) > len(_attempts_in(mirrored)):
        client.set_tag(mirrored.info.run_id, ATTEMPTS_TAG, " ".join(own))
