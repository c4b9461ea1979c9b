"""What the classes that a YAML names by `_target_` have in common.

Such a class has a `Config` attribute, a `Settings` subclass that validates the YAML's other keys.
"""

from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Base of every typed config: immutable, and unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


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
    """What a data YAML names. It is built from its `Config` alone."""

    def prepare(self, cache: Path, *, write: bool = True) -> Prepared:
        """Read and prepare the data, or find it under `cache`; `write=False` creates no file."""


@runtime_checkable
class Travelling(Protocol):
    """A source that may read files which its config does not name, as a list of images does."""

    def require_all_named(self) -> None:
        """Raise `UserError` if a machine that gets only the named files would lack some."""


@runtime_checkable
class Converting(Protocol):
    """A source whose preprocessing is a long job that writes into the run directory.

    Its `prepare` stays quick, since a dry run calls it.
    """

    def conversion(self, prepared: Any) -> Any:
        """The job that `trainshed preprocess` runs: an `engine.conversion.Conversion`."""
