"""What a data YAML names. The protocols after `Source` are optional abilities of one."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from trainshed.contract.result import Result
from trainshed.contract.workload import Job, Stage
from trainshed.runs.events import Emit
from trainshed.runs.provenance import Data


class Prepared(Protocol):
    """Data that is ready to train on."""

    @property
    def fingerprint(self) -> str:
        """A digest of the content. It does not depend on where the files lie."""

    @property
    def summary(self) -> dict[str, Any]:
        """A few flat facts for people; a refused resume shows those that changed."""

    @property
    def warnings(self) -> list[str]: ...


class Source(Protocol):
    """It is built from its `Config` alone."""

    def prepare(self, cache: Path, *, write: bool = True) -> Prepared:
        """Read and prepare the data, or find it under `cache`; `write=False` creates no file."""


@runtime_checkable
class Changing(Protocol):
    """The run may write among its files, so no one digest tells whether they are the same."""

    def describe(self, before: Data | None) -> Data:
        """What the run records. Raise `UserError` if the data is other than `before`."""

    def watching(self, data: Data, emit: Emit) -> AbstractContextManager[Emit]:
        """Around the head's work, which reports through it. It may emit `DataReady` again."""


@runtime_checkable
class Travelling(Protocol):
    """It may read files which its config does not name, as a list of images does."""

    def require_all_named(self) -> None:
        """Raise `UserError` if a machine that gets only the named files would lack some."""


@runtime_checkable
class Packing(Protocol):
    """Its data is best prepared once, and then sent to a cluster's nodes."""

    def pack(self, cache: Path) -> Path:
        """One flat folder that `data.path` can name on any machine."""


class Conversion(Stage, Protocol):
    """Preprocessing that is a long, resumable job, with files in the run directory as product."""

    def conclude(self, job: Job) -> Result:
        """Write the report's sections. Only the head calls it."""


@runtime_checkable
class Converting(Protocol):
    """`trainshed preprocess` runs its conversion. `prepare` stays quick: a dry run calls it."""

    def conversion(self, prepared: Any) -> Conversion: ...
