"""What the classes that a YAML names by `_target_` have in common.

Such a class has a `Config` attribute, a `Settings` subclass that validates the YAML's other keys.
"""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Base of every typed config: immutable, and unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )
