"""What MLflow imports to open a model that a run logged. Models name this module."""

from typing import Any

import polars as pl
from mlflow.exceptions import MlflowException

from trainshed.contract.saved_model import SavedModel
from trainshed.errors import UserError
from trainshed.workloads.loading import load


class Served:
    def __init__(self, model: SavedModel) -> None:
        self.model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """pandas in and out. A LightningModule also takes arrays, and then gives arrays."""
        try:
            frame: Any = self.model.predict(model_input, **(params or {}))
        except UserError as error:  # the server hides the message of any other kind
            raise MlflowException.invalid_parameter_value(str(error)) from None
        if not isinstance(frame, pl.DataFrame):
            return frame
        # A plain float column would put NaN in the reply, which is not JSON.
        outputs = self.model.folder.manifest.outputs
        gaps = [each.name for each in outputs if each.type == "number" and not each.required]
        return frame.to_pandas().astype(dict.fromkeys(gaps, "Float64"))


def _load_pyfunc(path: str, model_config: dict[str, Any]) -> Served:
    """Any MLflow model names code to run, so this one's own code is trusted as well."""
    return Served(load(path, python_path=model_config["python_path"]))
