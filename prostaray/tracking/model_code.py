"""The script that `mlflow.pyfunc.load_model` runs. MLflow stores a copy of it with each logged model."""

from collections.abc import Mapping
from typing import Any

import mlflow
import numpy as np
import SimpleITK as sitk
from mlflow.pyfunc import PythonModel
from mlflow.types.type_hints import TypeFromExample

import prostaray


class Ensemble(PythonModel):
    """A prostaray model as an MLflow pyfunc."""

    def load_context(self, context: Any) -> None:
        """Opens the model's files."""
        self._model = prostaray.load(context.artifacts["ensemble"])

    # MLflow warns of any other hint that it cannot turn into a schema, and of none.
    def predict(self, context: Any, model_input: TypeFromExample, params: Any = None) -> Any:
        """Segments a SimpleITK image, a dict of `voxels` and `spacing_mm`, or a list of those."""
        return self._segment(model_input)

    def _segment(self, given: Any) -> Any:
        if isinstance(given, sitk.Image):
            return self._model.segment(given)
        if isinstance(given, list):
            return [self._segment(each) for each in given]
        if isinstance(given, Mapping) and {"voxels", "spacing_mm"} <= given.keys():
            image = sitk.GetImageFromArray(np.asarray(given["voxels"], dtype=np.float32))
            image.SetSpacing(np.asarray(given["spacing_mm"], dtype=float).tolist())
            return sitk.GetArrayFromImage(self._model.segment(image))
        raise TypeError(
            "expected a SimpleITK image, a dict of `voxels` (slice, row, column) and `spacing_mm` (x, y, z), "
            f"or a list of those; got {type(given).__name__}"
        )


mlflow.models.set_model(Ensemble())
